"""Hugging Face transformers. Checks never download anything, so the hub is switched off."""

from ..library import Library

LIBRARY = Library(
    "transformers",
    modules=("transformers.modeling_utils", "transformers.models.llama.modeling_llama"),
    variables=lambda device: {"HF_HUB_OFFLINE": "1"},
)
