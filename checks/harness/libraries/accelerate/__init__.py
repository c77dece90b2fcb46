"""Hugging Face accelerate."""

from ..library import Library
from .adapters import accelerate_on_cpu

LIBRARY = Library("accelerate", modules=("accelerate",), cpu_adapters=(accelerate_on_cpu,))
