"""Saves a tiny encoder, encoder-decoder or vision-language model, and computes what it means."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ... import models
from ...cases import Skip
from ...stack import Model, Tensor, torch
from . import heads, saved_model, tiny_models
from .heads import HEADS, Batch, Head
from .tasks import IGNORED
from .tiny_models import IMAGE_TOKENS

NEW_TOKENS = 5


@dataclass
class Loaded:
    model: Model
    head: Head

    def batch(self) -> Batch:
        inputs, labels = self.head.batch(self.model)
        return {**inputs, **labels}


def save(folder: Path, architecture: str, head: str) -> None:
    saved_model.write(folder, HEADS[head].build(architecture, "cpu"))


def load(folder: Path, head: str, device: str) -> Loaded:
    architecture = json.loads((folder / "config.json").read_bytes())["model_type"]
    kind = tiny_models.class_for(architecture, HEADS[head].mappings)
    tiny_models.start_afresh()
    return Loaded(kind.from_pretrained(str(folder)).to(device).eval(), HEADS[head])


def _logits(model: Model, batch: Batch) -> Tensor:
    """Return the logits without those at the padding, which mean nothing."""
    with torch.no_grad():
        logits = heads.call(model, batch).logits
    if logits.ndim != 3:
        return logits
    if model.config.is_encoder_decoder:
        return logits[batch["labels"] != IGNORED]
    return logits[batch["attention_mask"] == 1]


def logits(loaded: Loaded, device: str) -> Tensor:
    return _logits(loaded.model, loaded.batch())


def loss(loaded: Loaded, device: str) -> Tensor:
    with torch.no_grad():
        return heads.call(loaded.model, loaded.batch()).loss


def gradient_norm(loaded: Loaded, device: str) -> Tensor:
    value = heads.call(loaded.model, loaded.batch()).loss
    found = torch.autograd.grad(value, list(loaded.model.parameters()), allow_unused=True)
    return torch.stack([part.double().norm() for part in found if part is not None]).norm()


def logits_with_images(loaded: Loaded, device: str) -> Tensor:
    """Each row gets one image, whose patches take the place of some tokens."""
    batch, config = loaded.batch(), loaded.model.config
    if "input_ids" not in batch:
        raise Skip("it reads nothing else")
    token = getattr(config, "image_token_id", None) or config.image_token_index
    batch["input_ids"][:, 1 : 1 + IMAGE_TOKENS] = token
    if "token_type_ids" in inspect.signature(loaded.model.forward).parameters:
        batch["token_type_ids"] = (batch["input_ids"] == token).long()
    images = heads.images(config).to(device)
    seen, others = (_logits(loaded.model, {**batch, "pixel_values": x}) for x in (images, -images))
    if torch.equal(seen, others):
        raise Skip("it takes its images under another name")
    return seen


def decoded(loaded: Loaded, device: str) -> Tensor:
    """Return the logits of each step of an encoder-decoder model's generate()."""
    if not loaded.model.config.is_encoder_decoder:
        raise Skip("it has no encoder and decoder")
    inputs, _ = loaded.head.batch(loaded.model)
    options = {"max_new_tokens": NEW_TOKENS, "num_beams": 1, "pad_token_id": models.PAD}
    generated = loaded.model.generate(
        **inputs, **options, output_logits=True, return_dict_in_generate=True
    )
    return torch.stack(generated.logits)


def quantities(head: str) -> dict[str, Callable[[Loaded, str], Tensor]]:
    usual: dict[str, Callable[[Loaded, str], Tensor]]
    usual = {"logits": logits, "loss": loss, "gradient norm": gradient_norm}
    if head in ("seq2seq", "image_to_text"):
        usual["decoding"] = decoded
    if head == "image_to_text":
        usual["logits with images"] = logits_with_images
    return usual
