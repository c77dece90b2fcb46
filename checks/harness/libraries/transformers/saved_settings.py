"""Saves what stands beside a model's weights: its settings for generation, and its processor."""

from __future__ import annotations

import importlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ... import decoding, models
from ...cases import Skip
from ...stack import Tensor, torch, transformers
from . import tiny_models
from .saved_model import Loaded

PROCESSOR_FILE = "preprocessor_config.json"
_SAMPLED = {"do_sample": True, "temperature": 0.6}
# Spelled as in published generation_config.json files.
GENERATION: dict[str, dict[str, Any]] = {
    "sampling": {**_SAMPLED, "top_p": 0.9},  # top_k is left to its default
    "top_k": {**_SAMPLED, "top_k": 20, "repetition_penalty": 1.3},
    "min_p": {**_SAMPLED, "min_p": 0.1},
    "no_repeats": {"no_repeat_ngram_size": 1, "suppress_tokens": [5, 6], "min_new_tokens": 3},
    "beams": {"num_beams": 3, "length_penalty": 2.0, "early_stopping": True},
    "several_ends": {"eos_token_id": list(range(2, 40))},
}
# What a published preprocessor_config.json names. All else is left to its default.
PROCESSORS = {
    **{
        name.lower(): {"image_processor_type": f"{name}ImageProcessor"}
        for name in ("CLIP", "Siglip", "ViT", "LlavaNext", "Qwen2VL", "Gemma3")
    },
    **{
        name.lower(): {"feature_extractor_type": f"{name}FeatureExtractor"}
        for name in ("Whisper", "Wav2Vec2")
    },
}


def save_generation(folder: Path, name: str) -> None:
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": models.PAD}
    (folder / "generation_config.json").write_text(json.dumps({**tokens, **GENERATION[name]}))


def _generate(loaded: Loaded, device: str) -> Any:
    text = decoding.text(device, "left", new=0)
    tiny_models.start_afresh()
    options = {"max_new_tokens": 6, "output_scores": True, "return_dict_in_generate": True}
    return loaded.model.generate(input_ids=text.tokens, attention_mask=text.mask, **options)


def first_chances(loaded: Loaded, device: str) -> Tensor:
    """Return what the first token is drawn from, once every setting has acted."""
    return _generate(loaded, device).scores[0].softmax(-1)


def chosen_tokens(loaded: Loaded, device: str) -> Tensor:
    """Releases of torch draw other random numbers, so only a search has tokens to compare."""
    return (
        torch.zeros(1)
        if loaded.model.generation_config.do_sample
        else _generate(loaded, device).sequences
    )


OF_GENERATION: dict[str, Callable[[Any, Any], Any]] = {
    "chances": first_chances,
    "tokens": chosen_tokens,
}


def save_processor(folder: Path, name: str, model: str | None) -> None:
    """Write the file for one of PROCESSORS, or copy that of the user's model."""
    if not model:
        (folder / PROCESSOR_FILE).write_text(json.dumps(PROCESSORS[name]))
    elif Path(model, PROCESSOR_FILE).exists():
        shutil.copyfile(Path(model, PROCESSOR_FILE), folder / PROCESSOR_FILE)
    else:
        raise Skip("the model's folder has no processor")


def load_processor(folder: Path) -> Any:
    is_for_images = "image_processor_type" in json.loads((folder / PROCESSOR_FILE).read_bytes())
    auto = transformers.AutoImageProcessor if is_for_images else transformers.AutoFeatureExtractor
    return auto.from_pretrained(str(folder))


def processed(processor: Any, device: str) -> Any:
    """Return what the model would get for an image of odd sides, or for half a second of sound."""
    random = models.generator("processed")
    if hasattr(processor, "sampling_rate"):
        sound = random.standard_normal(processor.sampling_rate // 2).astype("float32")
        made = processor(sound, sampling_rate=processor.sampling_rate, return_tensors="pt")
    else:
        pixels = random.randint(0, 256, (97, 151, 3)).astype("uint8")
        image = importlib.import_module("PIL.Image").fromarray(pixels)
        made = processor(images=[image], return_tensors="pt")
    return made[processor.model_input_names[0]]
