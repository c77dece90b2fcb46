"""liger-kernel. On the CPU, its kernels run in Triton's interpreter."""

from __future__ import annotations

import importlib.util

from ..library import Library
from . import adapters


def _variables(device: str) -> dict[str, str]:
    """torch imports Triton, which reads this only then. So it is set before any import."""
    is_interpreted = device == "cpu" and importlib.util.find_spec("liger_kernel")
    return {"TRITON_INTERPRET": "1"} if is_interpreted else {}


LIBRARY = Library(
    "liger-kernel",
    modules=("liger_kernel", "liger_kernel.transformers.functional"),
    after=("transformers",),
    variables=_variables,
    cpu_import_adapters=(adapters.no_amd_module,),
    cpu_adapters=(
        adapters.interpreted_libdevice,
        adapters.interpreted_floats,
        adapters.interpreted_memory,
        adapters.no_autotuning,
    ),
    # It patches these modules.
    state=r"liger_kernel\..*|transformers\.(models\..*\.modeling_.*|loss\..*)",
)
