"""Saves a LoRA adapter for a saved model, loads it, and computes what it means."""

from __future__ import annotations

import copy
import json
from pathlib import Path
from typing import Any

from ...stack import Tensor, peft
from ..transformers import saved_model, tiny_models
from ..transformers.saved_model import Loaded

# The arguments of LoraConfig that change arithmetic.
OPTIONS: dict[str, dict[str, Any]] = {
    "default_targets": {"target_modules": None},
    "rslora": {"use_rslora": True},
    "dora": {"use_dora": True},
    "patterns": {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 32}},
    "one_layer": {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [1]},
    "embedding": {"target_modules": ["embed_tokens", "q_proj"]},
    "saved_head": {"modules_to_save": ["lm_head"]},
}


def save(folder: Path, base: Path, option: str) -> None:
    """Save an adapter whose every trainable weight has moved from where it started."""
    arguments = {"target_modules": "all-linear", **OPTIONS.get(option, {})}
    config = peft.LoraConfig(r=4, lora_alpha=8, task_type="CAUSAL_LM", **arguments)
    model = peft.get_peft_model(saved_model.from_pretrained(base, "cpu"), config)
    tiny_models.fill({name: w for name, w in model.named_parameters() if w.requires_grad})
    model.save_pretrained(str(folder))

    # The base's path, and the order of a set, would make the files of two runs differ.
    (folder / "README.md").unlink(missing_ok=True)
    file = folder / "adapter_config.json"
    fields: dict[str, Any] = {**json.loads(file.read_bytes()), "base_model_name_or_path": None}
    for name in ("target_modules", "target_parameters"):
        if isinstance(fields.get(name), list):
            fields[name].sort()
    file.write_text(json.dumps(fields, indent=2))


def load(folder: Path, base: Path, device: str) -> Loaded:
    model = saved_model.from_pretrained(base, device)
    model = peft.PeftModel.from_pretrained(model, str(folder), is_trainable=True).eval()
    return Loaded(model, model)


def merged_logits(loaded: Loaded, device: str) -> Tensor:
    """Return the logits after the adapter is merged into a copy of the model."""
    return saved_model.padded_logits(copy.deepcopy(loaded.model).merge_and_unload(), device)


QUANTITIES = {
    "logits": saved_model.logits,
    "merged logits": merged_logits,
    "gradients": saved_model.gradients,
    "decoding": saved_model.decoded,
}
