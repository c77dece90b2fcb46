"""Finds the model that --model names, and downloads it if it is on the Hugging Face hub.

It is downloaded here and not in the stack, because old hub clients fail against today's hub.
"""

import contextlib
import hashlib
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driftbisect.machine import memory
from driftbisect.util import files
from driftbisect.util.errors import MachineError, UsageError

# The memory that a check takes for each byte of weights: a float64 reference with its gradients and
# optimizer state, beside the ranks' own copies.
MEMORY_PER_BYTE = 16
# A larger file takes too long to read on each run, and is known by its size and time.
LARGEST_READ = 256 << 20
_CONFIG_AND_TOKENIZER = [
    "config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
    "tokenizer*.model",
    "spiece.model",
    "sentencepiece*.model",
    "*.tiktoken",
]
# The formats of weights, the preferred one first.
_WEIGHTS = (["model*.safetensors*"], ["pytorch_model*.bin*"])


def locate(model: str, shrunk: bool, memory_bytes: int | None = None) -> Path:
    """Return the folder with the model's config, its tokenizer and, unless shrunk, its weights.

    `memory_bytes` is what the checks may use, if they run on another machine.
    """
    local = Path(model).expanduser()
    if local.exists():
        folder, from_the_hub = local.resolve(), False
    else:
        folder, from_the_hub = _config_and_tokenizer(model)
    _require_config(model, folder / "config.json")
    if shrunk:
        return folder

    for patterns in _WEIGHTS:
        sizes = _sizes_on_the_hub(model, patterns) if from_the_hub else _sizes_in(folder, patterns)
        if sizes:
            _require_room(model, sum(sizes), memory_bytes or memory.total())
            return _download(model, [*_CONFIG_AND_TOKENIZER, *patterns]) if from_the_hub else folder
    if not local.exists() and not from_the_hub:
        raise MachineError(
            f"The hub cannot be reached, and the weights of {model} are not all in its cache. "
            "To use its config alone, add --layers 2."
        )
    raise UsageError(
        f"--model {model} has no weights, or not all of them. "
        "To use its config alone, add --layers 2."
    )


def identity(folder: Path) -> dict[str, str]:
    """Return what changes when one of the model's files does, and not with a new checkout."""
    return {file.name: _version(file) for file in sorted(folder.iterdir()) if file.is_file()}


def _version(file: Path) -> str:
    real = file.resolve()
    if real.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{40,64}", real.name):
        return real.name  # the hub's cache names each file by its hash
    if real.stat().st_size > LARGEST_READ:
        return files.stamp(str(real))
    return hashlib.sha256(real.read_bytes()).hexdigest()


def _require_config(model: str, file: Path) -> None:
    try:
        json.loads(file.read_bytes())["model_type"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(
            f"--model {model} is no transformers model: it has no config.json with a model_type."
        ) from None


def _require_room(model: str, size: int, memory_bytes: int) -> None:
    if size * MEMORY_PER_BYTE > memory_bytes:
        raise UsageError(
            f"--model {model} has {size / 1e9:.1f} GB of weights, and checking it in float64 takes "
            f"about {MEMORY_PER_BYTE} times that. Add --layers 2 for two layers of the same "
            "architecture."
        )


def _sizes_in(folder: Path, patterns: list[str]) -> list[int]:
    """Return the sizes of the weight files in the folder, or nothing if a shard is missing."""
    found = [file for pattern in patterns for file in folder.glob(pattern) if file.is_file()]
    weights = [file for file in found if file.suffix != ".json"]
    for file in weights:
        # As in model-00001-of-00004.safetensors.
        shards = re.search(r"-of-(\d+)\.", file.name)
        if shards and len(weights) < int(shards[1]):
            return []
    return [file.stat().st_size for file in weights]


def _config_and_tokenizer(model: str) -> tuple[Path, bool]:
    """Return the model's folder in the hub's cache, and whether the hub answered."""
    try:
        # A download would hide a hub that is down, by returning what is cached. A dry run does not.
        _sizes_on_the_hub(model, ["config.json"])
    except MachineError:
        with _hub(model) as hub:
            cached = hub.try_to_load_from_cache(model, "config.json")
        if not isinstance(cached, str):
            raise
        return Path(cached).parent, False
    return _download(model, _CONFIG_AND_TOKENIZER), True


def _sizes_on_the_hub(model: str, patterns: list[str]) -> list[int]:
    with _hub(model) as hub:
        listed = hub.snapshot_download(model, allow_patterns=patterns, dry_run=True)
    return [file.file_size for file in listed]


def _download(model: str, patterns: list[str]) -> Path:
    with _hub(model) as hub:
        return Path(hub.snapshot_download(model, allow_patterns=patterns))


@contextlib.contextmanager
def _hub(model: str) -> Iterator[Any]:
    """Yield the hub's client, which prints nothing and whose errors become ours."""
    # Imported here, because that takes longer than giving a stored answer does.
    import huggingface_hub
    from huggingface_hub import errors
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield huggingface_hub
    except Exception as error:  # not all of its network errors are OSErrors
        reason = error.__cause__ if isinstance(error, errors.DryRunError) else error
        if isinstance(reason, errors.GatedRepoError):
            raise UsageError(
                f"--model {model} is gated. Accept its terms on the hub, and set HF_TOKEN."
            ) from None
        if isinstance(reason, errors.RepositoryNotFoundError | errors.HFValidationError):
            raise UsageError(
                f"--model {model} is neither a folder nor a model on the hub that you may read. "
                "A private one needs HF_TOKEN."
            ) from None
        raise MachineError(f"Cannot download {model}: {reason or error}") from error
