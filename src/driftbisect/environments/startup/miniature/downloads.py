"""Keeps the job from downloading weights, or a whole data set, from the hub."""

from __future__ import annotations

import fnmatch
from typing import Any

from ..patching import Function, wrap_on_import
from .reporting import altered, refuse

_WEIGHTS = [
    "*.safetensors",
    "*.bin",
    "*.pt",
    "*.pth",
    "*.ckpt",
    "*.gguf",
    "*.h5",
    "*.msgpack",
    "*.onnx*",
    "*.ot",
    "*.tflite",
]


def install() -> None:
    wrap_on_import("huggingface_hub.file_download", "hf_hub_download", _one_file)
    wrap_on_import("huggingface_hub._snapshot_download", "snapshot_download", _all_files)


def _one_file(usual: Function, repo_id: str, filename: str, **options: Any) -> Any:
    if any(fnmatch.fnmatch(filename, pattern) for pattern in _WEIGHTS):
        refuse(f"it downloads {filename} of {repo_id} itself, and not through transformers")
    return usual(repo_id, filename, **options)


def _all_files(usual: Function, repo_id: str, **options: Any) -> Any:
    if options.get("repo_type") == "dataset":
        refuse(f"it downloads all of the data set {repo_id}, and not through `load_dataset`")
    ignored = options.pop("ignore_patterns", None) or []
    if not options.get("allow_patterns"):
        altered("model", f"the download of {repo_id}", "with weights", "without")
    return usual(
        repo_id,
        ignore_patterns=[*([ignored] if isinstance(ignored, str) else ignored), *_WEIGHTS],
        **options,
    )
