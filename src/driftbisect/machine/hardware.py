"""Describes the machine that probes run on. A stored result holds only for such a machine."""

import functools
import os
import platform
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from driftbisect.machine import gpus, memory, variables
from driftbisect.machine.gpus import Gpu
from driftbisect.util import paths
from driftbisect.util.errors import MachineError, UsageError

# A container may see every core of its host, and be allowed only a few.
MOST_JOBS = 8
# Processes take turns on a GPU, and with more cases than this it is never idle.
MOST_JOBS_ON_A_GPU = 6
# What a case with a tiny model may take: on each of its GPUs, and of the host's memory for each.
GPU_MIB_PER_JOB, HOST_BYTES_PER_JOB = 6000, 4 << 30
# And what it may take where it runs on the CPU.
CPU_BYTES_PER_JOB = 1 << 30
# Prints the versions of the C++ compiler and of nvcc, looking for them where torch does.
_COMPILERS = """${CXX:-c++} --version
"${CUDA_HOME:-$CUDA_PATH}/bin/nvcc" --version || nvcc --version || /usr/local/cuda/bin/nvcc -V"""


@dataclass(frozen=True)
class Peer:
    """Another node of the same Slurm job."""

    address: str
    # Put before a command, this starts it there.
    launcher: list[str]


@dataclass(frozen=True)
class Hardware:
    device: str
    processor: str
    # A digest of the environment variables that can change a result.
    settings: str
    # The GPUs that are visible and not busy.
    gpus: list[Gpu] = field(default_factory=list)
    driver_cuda: int | None = None
    compilers: str = ""
    # The number of processes for multi-rank cases. Busy GPUs count, so that case ids stay the same.
    ranks: int = field(default=2, repr=False)
    peers: tuple[Peer, ...] = field(default=(), repr=False)
    memory_bytes: int = field(default_factory=memory.total, repr=False)

    @property
    def exclusive(self) -> bool:
        """Whether some GPU takes only one process at a time."""
        return any(gpu.exclusive for gpu in self.gpus)

    @property
    def jobs(self) -> int:
        """How many tiny cases run at once on each GPU, or else on the CPU.

        Ranks on the CPU mostly wait, so each core takes a case. On a GPU, each keeps a core busy.
        """
        if self.exclusive:
            return 1
        cores = len(psutil.Process().cpu_affinity() or [])
        limits = [MOST_JOBS, cores, self.memory_bytes // CPU_BYTES_PER_JOB]
        if self.gpus:
            processes = max(len(self.gpus), 2)
            host = memory.available() // (HOST_BYTES_PER_JOB * processes // 2)
            free = min(gpu.free_mib or 0 for gpu in self.gpus)
            limits += [MOST_JOBS_ON_A_GPU, cores // processes, host, free // GPU_MIB_PER_JOB]
        return max(1, min(limits))

    def gpu_variables(self) -> dict[str, str]:
        """Return the variables that make a process see exactly these GPUs."""
        return {
            "CUDA_VISIBLE_DEVICES": ",".join(gpu.address for gpu in self.gpus),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # nvidia-smi's, from which the numbers come
            **({"DRIFTBISECT_EXCLUSIVE_GPUS": "1"} if self.exclusive else {}),
        }

    @property
    def description(self) -> str:
        return f"{self}, {self.processor}" if self.gpus else f"{self.processor}, no GPU"

    def __str__(self) -> str:
        return f"{len(self.gpus)} x {self.gpus[0].name}" if self.gpus else "CPU"


@functools.cache
def detect(device: str | None) -> Hardware:
    """Describe this machine. With no device chosen, use the GPUs if there are any."""
    visible = [] if device == "cpu" else gpus.visible(os.environ.get("CUDA_VISIBLE_DEVICES"))
    settings = paths.digest(variables.lasting())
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
    """Return the number of processes for multi-rank cases: 2, 4 or 8, as the GPUs allow."""
    return max(ranks for ranks in (2, 4, 8) if ranks <= max(gpu_count, 2))


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return " ".join([platform.system(), platform.machine(), *names[:1]])
