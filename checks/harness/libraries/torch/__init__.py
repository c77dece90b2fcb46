"""PyTorch. The runner itself gives each rank a device and a process group."""

from ...stack import torch
from ..library import Library


def _compiled_settings() -> tuple[object, ...]:
    return (
        torch.get_default_dtype(),
        torch.empty(0).device,
        torch.is_grad_enabled(),
        torch.is_autocast_enabled(),
        torch.is_anomaly_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_float32_matmul_precision(),
        torch.backends.cudnn.allow_tf32,
        torch.get_num_threads(),
    )


LIBRARY = Library(
    "torch",
    modules=("torch", "torch._dynamo", "torch.utils.cpp_extension"),
    after=("numpy",),
    seed=lambda seed: torch.manual_seed(seed),
    # The modules that other libraries and adapters patch.
    state=r"torch|torch\.(distributed|nn(\..*)?|optim(\..*)?|utils\.(checkpoint|cpp_extension))",
    compiled_settings=_compiled_settings,
)
