"""The machine that results belong to."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .errors import MachineError, UsageError

# Variables that can change what these libraries compute, and so are part of a result's key.
_SETTINGS = re.compile(
    r"(ACCELERATE|ATEN|CUBLAS|CUDA|CUDNN|DS|DEEPSPEED|HF|MKL|NCCL|NVIDIA|OMP|ONEDNN|PYTORCH|TORCH"
    r"|TRANSFORMERS)_"
)


@dataclass(frozen=True)
class Hardware:
    device: str
    processor: str
    gpus: list[str]
    settings: dict[str, str]

    def __str__(self) -> str:
        if self.device == "cpu":
            return "CPU"
        return f"{len(self.gpus)} x {self.gpus[0].split(',')[0]}"


def detect(device: str | None) -> Hardware:
    """With no device chosen, take the GPUs if there are any."""
    gpus = [] if device == "cpu" else _gpus()
    if device == "cuda" and not gpus:
        raise UsageError(
            "--device cuda needs an NVIDIA GPU, and none is visible. Try --device cpu."
        )
    settings = {name: value for name, value in sorted(os.environ.items()) if _SETTINGS.match(name)}
    return Hardware("cuda" if gpus else "cpu", _processor(), gpus, settings)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return " ".join([platform.system(), platform.machine(), *names[:1]])


def _gpus() -> list[str]:
    """The name and driver of each GPU that CUDA_VISIBLE_DEVICES leaves."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode:
        problem = (answer.stdout + answer.stderr).strip()
        raise MachineError(f"nvidia-smi failed: {problem}\nTo do without a GPU, add --device cpu.")
    return answer.stdout.splitlines()[: len(visible.split(",")) if visible else None]
