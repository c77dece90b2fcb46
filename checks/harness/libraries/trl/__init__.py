"""Hugging Face trl. Its package imports each trainer only when that is first used."""

from __future__ import annotations

from ...stack import transformers, trl
from ..configs import option_names, options_of
from ..library import Library


def _own_options() -> dict[str, list[str]]:
    """Return the options of each config, without those that it inherits from transformers."""
    inherited = option_names(transformers.TrainingArguments)
    configs = options_of(trl, "SFTConfig", "DPOConfig", "GRPOConfig")
    return {kind: [n for n in names if n not in inherited] for kind, names in configs.items()}


LIBRARY = Library(
    "trl",
    modules=("trl", *(f"trl.trainer.{name}_trainer" for name in ("sft", "dpo", "grpo"))),
    after=("datasets",),
    state=r"trl\..*",
    options=_own_options,
)
