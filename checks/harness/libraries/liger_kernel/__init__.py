"""liger-kernel. On the CPU, its kernels run in Triton's interpreter."""

from __future__ import annotations

from ..library import Library
from . import adapters


def _variables(device: str) -> dict[str, str]:
    """torch imports Triton, which reads these only then. So they are set before any import."""
    if device == "cpu":
        return {"TRITON_INTERPRET": "1"}
    return {
        "TRITON_F32_DEFAULT": "ieee",  # Triton's default is TF32, and plain PyTorch's is not
        "LIGER_FUSED_MOE_AUTOTUNE": "0",  # which would compile for minutes, and look like a hang
    }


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
