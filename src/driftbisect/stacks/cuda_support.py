"""Whether this machine's driver and GPUs can run the CUDA build of torch that a stack holds."""

from collections.abc import Mapping

from packaging.version import Version

from driftbisect.machine.hardware import Hardware
from driftbisect.util.errors import Unbuildable

# From this compute capability on, a GPU needs at least this CUDA.
_OLDEST = {8.0: (11, 0), 9.0: (11, 8), 10.0: (12, 8)}
# Below this compute capability, torch's builds for this CUDA and later have no code.
_DROPPED = {7.0: (12, 8), 7.5: (13, 0)}


class Misfit(Unbuildable):
    """The stack's torch is built for a CUDA that is too new or too old for this machine."""

    def __init__(self, torch: str, cuda: tuple[int, ...], reason: str, too_new: bool) -> None:
        self.fact = f"torch {torch} is built for CUDA {cuda[0]}.{cuda[1]}, {reason}"
        self.too_new = too_new
        super().__init__(
            f"{self.fact}. That is this machine's limit, and no fault of the release. "
            "Hold another torch with --with, or use the machine's own with --host-torch."
        )


def require(versions: Mapping[str, str], hardware: Hardware) -> None:
    """Refuse a torch that this machine cannot run. Its CUDA is that of the stack's runtime."""
    runtimes = [v for name, v in versions.items() if name.startswith("nvidia-cuda-runtime")]
    if not runtimes or "torch" not in versions:
        return
    torch, cuda = versions["torch"], (*Version(runtimes[0]).release, 0)[:2]
    if hardware.driver_cuda and cuda[0] > hardware.driver_cuda:
        raise Misfit(torch, cuda, f"and the driver runs only {hardware.driver_cuda}.x", True)
    for gpu in hardware.gpus:
        if any(gpu.capability >= least and cuda < oldest for least, oldest in _OLDEST.items()):
            raise Misfit(torch, cuda, f"which is too old for the {gpu.name}", False)
        if any(gpu.capability < least and cuda >= first for least, first in _DROPPED.items()):
            raise Misfit(torch, cuda, f"which has dropped the {gpu.name}", True)
