"""Caches the C++ and CUDA ops that a library compiles, keyed by their sources and the toolchain.

Releases with the same sources share a build, and no others do.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib
import importlib.util
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import libraries, settings
from ..cases import Unfit
from ..stack import torch

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)', re.M)
_BUILDING = "building-an-op-"


def use_cache() -> None:
    """Send every just-in-time build of this process through the cache."""
    torch.utils.cpp_extension.load = partial(_load, torch.utils.cpp_extension.load, Path.cwd())


def building(folder: Path) -> bool:
    """Return whether a rank of the case in that folder is compiling, or waiting for a build."""
    return any(folder.glob(f"{_BUILDING}*"))


def require_nvcc() -> None:
    """Raise `Unfit` unless nvcc has the same major version as torch's CUDA."""
    wanted = torch.version.cuda.split(".")[0]
    found = re.search(r"release ((\d+)\.\d+)", _version(_nvcc()))
    if not found or found[2] != wanted:
        has = f"nvcc {found[1]}" if found else "no nvcc"
        raise Unfit(
            f"this machine has {has}, and kernels for torch {torch.__version__} need CUDA "
            f"{wanted}.x. Install that toolkit and set CUDA_HOME, or use --host-torch"
        )


def sources_digest(sources: Iterable[str], include_paths: Iterable[str]) -> str:
    """Return a hash of the sources' names and contents, and of the headers that they include.

    Folders are left out, so the same sources in two environments give the same hash.
    """
    files = [Path(source).resolve() for source in sources]
    folders = [Path(folder) for folder in include_paths]
    digest = hashlib.sha256()
    for file in files:  # the list grows as headers are found
        content = file.read_bytes()
        digest.update(repr((file.name, content)).encode())
        for name in map(os.fsdecode, _INCLUDE.findall(content)):
            for header in ((folder / name).resolve() for folder in [file.parent, *folders]):
                if header.is_file() and header not in files:
                    files.append(header)
    return digest.hexdigest()


def _load(build: Any, case_folder: Path, name: str, sources: list[str], **options: Any) -> Any:
    """Import the op from the cache, after calling torch's `build` if it is not there yet."""
    for flags in options.keys() & {"extra_cflags", "extra_cuda_cflags"}:
        options[flags] = libraries.compiler_flags(options[flags])
    folder = Path(settings.OPS, f"{name}-{_key(sources, options)}")
    started = time.monotonic()
    with _locked(folder, case_folder):
        cached = (folder / "ready").exists()
        if cached:
            module = _import(name, folder / f"{name}.so")
        else:
            (folder / "lock").unlink(missing_ok=True)  # torch leaves it after a killed build
            module = build(name, sources, **{**options, "build_directory": str(folder)})
            (folder / "ready").touch()
    how = "from the cache" if cached else "built"
    print(f"driftbisect: {folder.name} {how} in {time.monotonic() - started:.1f} s")
    return module


def _key(sources: list[str], options: dict[str, Any]) -> str:
    """Return a hash of everything that can change the compiled op."""
    parts = [
        sources_digest(sources, options.get("extra_include_paths") or []),
        sorted((k, v) for k, v in options.items() if k not in ("extra_include_paths", "verbose")),
        [sys.version, torch.__version__, torch.version.git_version, torch.version.cuda],
        [_version(os.environ.get("CXX", "c++")), _version(_nvcc())],
        [os.environ.get(name) for name in ("CC", "TORCH_CUDA_ARCH_LIST")],
        torch.cuda.get_device_capability() if torch.cuda.is_available() else None,
        # CPU ops are built with -march=native, and a cache may be shared between machines.
        re.findall(r"(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text())[:1],
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@contextlib.contextmanager
def _locked(folder: Path, case_folder: Path) -> Iterator[None]:
    """Lock an op's folder. A marker in the case's folder pauses its time limit meanwhile."""
    folder.mkdir(parents=True, exist_ok=True)
    marker = case_folder / f"{_BUILDING}{os.getpid()}"
    marker.touch()
    try:
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    finally:
        marker.unlink()


def _import(name: str, file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _nvcc() -> str:
    return f"{torch.utils.cpp_extension.CUDA_HOME}/bin/nvcc"


def _version(program: str) -> str:
    try:
        return subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return ""
