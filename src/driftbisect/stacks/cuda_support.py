"""Whether this machine's driver and GPUs can run the CUDA build of torch that a stack holds."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from driftbisect.machine.hardware import Hardware
from driftbisect.model.stack import Stack
from driftbisect.util.errors import Unbuildable

# From this compute capability on, a GPU needs at least this CUDA.
_OLDEST = {8.0: (11, 0), 9.0: (11, 8), 10.0: (12, 8)}
# From this CUDA on, torch's builds have no code for GPUs before Turing.
_TURING, _TURING_FROM = 7.5, (12, 8)
# These releases alone still have code for Volta, in their builds for CUDA 12.
_VOLTA, _WITH_VOLTA = 7.0, SpecifierSet(">=2.8.dev0,<2.11.dev0")


class Misfit(Unbuildable):
    """The stack's torch is built for a CUDA that is too new or too old for this machine."""

    def __init__(self, torch: Version, cuda: tuple[int, ...], reason: str, too_new: bool) -> None:
        self.fact = f"torch {torch} is built for CUDA {cuda[0]}.{cuda[1]}, {reason}"
        self.too_new = too_new
        super().__init__(
            f"{self.fact}. That is this machine's limit, and no fault of the release. "
            "Hold another torch with --with, or use the machine's own with --host-torch."
        )


def require(stack: Stack, hardware: Hardware) -> None:
    """Refuse a torch that this machine cannot run. Its CUDA is that of the stack's runtime."""
    runtimes = [stack.version(n) for n in stack.versions if n.startswith("nvidia-cuda-runtime")]
    torch = stack.version("torch")
    if not (torch and runtimes and runtimes[0]):
        return
    cuda = runtimes[0].major, runtimes[0].minor
    oldest_gpu = _VOLTA if cuda[0] == 12 and torch in _WITH_VOLTA else _TURING
    if hardware.driver_cuda and cuda[0] > hardware.driver_cuda:
        raise Misfit(torch, cuda, f"and the driver runs only {hardware.driver_cuda}.x", True)
    for gpu in hardware.gpus:
        if any(gpu.capability >= least and cuda < oldest for least, oldest in _OLDEST.items()):
            raise Misfit(torch, cuda, f"which is too old for the {gpu.name}", False)
        if cuda >= _TURING_FROM and gpu.capability < oldest_gpu:
            raise Misfit(torch, cuda, f"which has dropped the {gpu.name}", True)
