"""Tells which packages a machine without a GPU cannot compile or run."""

import re
import tarfile
from pathlib import Path, PurePosixPath

# An index does not say that a wheel needs a GPU, so the common ones are known by name.
NAMES = (
    "causal-conv1d",
    "flash-attn",
    "flash-attn-3",
    "flash-attn-4",
    "flashinfer-cubin",
    "flashinfer-jit-cache",
    "flashinfer-python",
    "mamba-ssm",
    "sgl-kernel",
    "sglang",
    "tensorrt-llm",
    "transformer-engine",
    "vllm",
    "vllm-flash-attn",
    "xformers",
)
_EXTENSION = re.compile(rb"cpp_extension|CUDAExtension|\bnvcc\b")
_CUDA_LIBRARY = re.compile(r"nvidia-(cu(?!tlass)|nccl|nv)|cuda-toolkit")


def by_name(name: str) -> bool:
    """Return whether the package, or the repository of that name, is known to need a GPU."""
    return re.sub("-attention$", "-attn", name) in NAMES


def by_source(archive: Path) -> bool:
    """Return whether a source release has code to compile for CUDA, or against torch."""
    if not tarfile.is_tarfile(archive):
        return False
    with tarfile.open(archive) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            path = PurePosixPath(member.name)
            script = files.extractfile(member) if path.parts[1:] == ("setup.py",) else None
            if path.suffix == ".cu" or (script and _EXTENSION.search(script.read())):
                return True
    return False


def is_a_cuda_library(name: str) -> bool:
    """Return whether it is one of those that torch's CUDA builds load."""
    return bool(_CUDA_LIBRARY.match(name))
