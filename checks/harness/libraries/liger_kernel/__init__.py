"""liger-kernel. On the CPU, its kernels run in Triton's interpreter."""

from __future__ import annotations

import importlib.util

from ..library import Library
from . import adapters


def _variables(device: str) -> dict[str, str]:
    """torch imports Triton, which reads these only then. So they are set before any import."""
    if not importlib.util.find_spec("liger_kernel"):
        return {}
    # On a GPU, Triton multiplies float32 matrices in TF32 by default, and plain PyTorch does not.
    return {"TRITON_INTERPRET": "1"} if device == "cpu" else {"TRITON_F32_DEFAULT": "ieee"}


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
        adapters.one_processor,
    ),
    # It patches these modules.
    state=r"liger_kernel\..*|transformers\.(models\..*\.modeling_.*|loss\..*)",
)
