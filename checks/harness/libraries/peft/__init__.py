"""Hugging Face peft, which needs no adapter."""

from ..library import Library

LIBRARY = Library("peft", modules=("peft",), after=("transformers",), state=r"peft(\..*)?")
