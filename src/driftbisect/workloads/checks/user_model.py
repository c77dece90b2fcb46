"""Finds the user's model. It is downloaded here, since old hub clients fail against today's hub."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from driftbisect.util.errors import MachineError, UsageError

# A float64 reference with its gradients and optimizer state, beside the ranks' own copies.
MEMORY_PER_BYTE = 16
_SMALL_FILES = ["config.json", "token*", "special_tokens_map.json", "vocab.*", "merges.txt"]
_WEIGHTS = (["model*.safetensors*"], ["pytorch_model*.bin*"])


def locate(model: str, shrunk: bool) -> Path:
    """The folder with its config and, unless it is to be shrunk, its weights."""
    local = Path(model).expanduser()
    folder = local.resolve() if local.exists() else _download(model, ["config.json"])
    _require_config(model, folder / "config.json")
    if shrunk:
        return folder
    for patterns in _WEIGHTS:
        sizes = _sizes(model, patterns) if not local.exists() else _local_sizes(folder, patterns)
        if sizes:
            _require_room(model, sum(sizes))
            return folder if local.exists() else _download(model, [*_SMALL_FILES, *patterns])
    raise UsageError(f"--model {model} has no weights. To use its config alone, add --layers 2.")


def identity(folder: Path) -> list[tuple[str, int, int]]:
    files = [file for file in sorted(folder.iterdir()) if file.is_file()]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _require_config(model: str, file: Path) -> None:
    try:
        json.loads(file.read_bytes())["model_type"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(
            f"--model {model} is no transformers model: it has no config.json with a model_type."
        ) from None


def _require_room(model: str, size: int) -> None:
    if size * MEMORY_PER_BYTE > psutil.virtual_memory().total:
        raise UsageError(
            f"--model {model} has {size / 1e9:.1f} GB of weights, and checking it in float64 takes "
            f"about {MEMORY_PER_BYTE} times that. Add --layers 2 for two layers of the same "
            "architecture."
        )


def _local_sizes(folder: Path, patterns: list[str]) -> list[int]:
    return [file.stat().st_size for pattern in patterns for file in folder.glob(pattern)]


def _sizes(model: str, patterns: list[str]) -> list[int]:
    with _asking(model) as hub:
        if hub.constants.HF_HUB_OFFLINE:
            return _local_sizes(_download(model, patterns), patterns)
        files = hub.snapshot_download(model, allow_patterns=patterns, dry_run=True)
        return [file.file_size for file in files]


def _download(model: str, patterns: list[str]) -> Path:
    with _asking(model) as hub:
        return Path(hub.snapshot_download(model, allow_patterns=patterns))


@contextlib.contextmanager
def _asking(model: str) -> Iterator[Any]:
    # These take longer to import than a stored answer takes to give.
    import huggingface_hub
    from huggingface_hub import errors

    try:
        yield huggingface_hub
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UsageError(
            f"--model {model} is neither a folder nor a model on the hub that you may read."
        ) from None
    except OSError as error:
        raise MachineError(f"cannot download {model}: {error}") from error
