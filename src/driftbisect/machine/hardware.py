"""The machine that results belong to."""

import functools
import os
import platform
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from driftbisect.machine import gpus
from driftbisect.machine.gpus import Gpu
from driftbisect.util.errors import MachineError, UsageError

# A container may see every core of its host, and be allowed only a few.
MOST_JOBS = 4
# Variables that can change what these libraries compute, and so are part of a result's key.
_SETTINGS = re.compile(
    r"(ACCELERATE|ATEN|CUBLAS|CUDA|CUDNN|DS|DEEPSPEED|HF|MKL|NCCL|NVIDIA|OMP|ONEDNN|PYTORCH|TORCH"
    r"|TRANSFORMERS)_(?!VISIBLE_DEVICES)"
)
# Where torch looks for the two, in its order.
_COMPILERS = """${CXX:-c++} --version
"${CUDA_HOME:-$CUDA_PATH}/bin/nvcc" --version || nvcc --version || /usr/local/cuda/bin/nvcc -V"""


@dataclass(frozen=True)
class Hardware:
    device: str
    processor: str
    settings: dict[str, str]
    # Those that are visible and not busy.
    gpus: list[Gpu] = field(default_factory=list)
    driver_cuda: int | None = None
    compilers: str = ""
    # What "many ranks" means here. It counts busy GPUs too, so that case ids stay the same.
    ranks: int = field(default=2, repr=False)

    @property
    def jobs(self) -> int:
        """Ranks mostly wait for each other, so it takes a case for each core to keep them busy."""
        cores = len(psutil.Process().cpu_affinity() or [])
        return 1 if self.gpus else max(1, min(cores, MOST_JOBS))

    @property
    def description(self) -> str:
        return f"{self}, {self.processor}" if self.gpus else f"{self.processor}, no GPU"

    def __str__(self) -> str:
        return f"{len(self.gpus)} x {self.gpus[0].name}" if self.gpus else "CPU"


@functools.cache
def detect(device: str | None) -> Hardware:
    """With no device chosen, take the GPUs if there are any."""
    visible = [] if device == "cpu" else gpus.visible(os.environ.get("CUDA_VISIBLE_DEVICES"))
    settings = {name: value for name, value in sorted(os.environ.items()) if _SETTINGS.match(name)}
    if not visible and device == "cuda":
        raise UsageError(
            "--device cuda needs an NVIDIA GPU, and none is visible. Try --device cpu."
        )
    if not visible:
        return Hardware("cpu", _processor(), settings)

    free = [gpu for gpu in visible if not gpu.busy]
    if not free:
        raise MachineError(
            f"Every visible GPU is busy, with under {gpus.LEAST_FREE_MIB} MiB free. "
            "Try later, or add --device cpu."
        )
    compilers = subprocess.run(_COMPILERS, shell=True, capture_output=True, text=True).stdout
    ranks = many_ranks(len(visible))
    return Hardware("cuda", _processor(), settings, free, gpus.driver_cuda(), compilers, ranks)


def many_ranks(gpu_count: int) -> int:
    return max(ranks for ranks in (2, 4, 8) if ranks <= max(gpu_count, 2))


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return " ".join([platform.system(), platform.machine(), *names[:1]])
