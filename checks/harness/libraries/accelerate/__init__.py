"""Hugging Face accelerate."""

from ...stack import accelerate
from ..configs import options_of
from ..library import Library
from . import config_file
from .adapters import accelerate_on_cpu

LIBRARY = Library(
    "accelerate",
    modules=("accelerate",),
    after=("deepspeed",),
    cpu_adapters=(accelerate_on_cpu,),
    state=r"accelerate(\..*)?",
    options=lambda: options_of(accelerate, "Accelerator", "DataLoaderConfiguration"),
    read_config=config_file.read,
    traits=config_file.traits,
)
