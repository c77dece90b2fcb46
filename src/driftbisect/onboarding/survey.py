"""Finds the lock file, and the DeepSpeed and accelerate files, among a repository's files."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from driftbisect.packages import lockfiles, pythons
from driftbisect.util.errors import UsageError
from driftbisect.util.text import some
from driftbisect.workloads.checks import library_configs

# The names of lock files, from the most exact kind to the least.
_LOCK_FILES = (
    "uv.lock",
    "poetry.lock",
    "pylock.toml",
    "pylock.*.toml",
    "requirements.txt",
    "*requirements*.lock",
    "*requirements*.txt",
    "requirements/*.txt",
)
_CHECKED_LIBRARY = re.compile(
    r'^(name = ")?(accelerate|datasets|deepspeed|peft|torch|transformers|trl)(?![\w.-])',
    re.MULTILINE | re.IGNORECASE,
)
# Keys that only DeepSpeed's files have. Trainer's files have train_batch_size and fp16 too.
_DEEPSPEED_KEYS = {"hybrid_engine", "train_micro_batch_size_per_gpu", "zero_optimization"}
_DEEPSPEED_SECTIONS = ("bf16", "fp16", "optimizer")
_MAY_BE_DEEPSPEED = re.compile(
    rf"{'|'.join(_DEEPSPEED_KEYS)}|train_batch_size|(bf16|bfloat16|fp16)\W?\s*:\s*\{{"
)
# The key is at the top level: at the start of a line in YAML, and quoted in JSON.
_IS_ACCELERATE = re.compile(r'^distributed_type\s*:|"distributed_type"\s*:', re.MULTILINE)


@dataclass
class Survey:
    lock_file: Path
    ds_configs: list[Path] = field(default_factory=list)
    accelerate_configs: list[Path] = field(default_factory=list)
    # What the user should know: which files were left out, and why.
    remarks: list[str] = field(default_factory=list)


def survey(all_files: Sequence[Path]) -> Survey:
    """Look through these files, whose paths are relative to the current folder."""
    files = _outside_environments(all_files)
    found = _with_lock_file(files)
    json_files = [file for file in files if file.suffix.lower() in (".json", ".hjson", ".jsonc")]
    yaml_files = [file for file in files if file.suffix.lower() in (".yaml", ".yml", ".json")]
    found.ds_configs = _usable(json_files, _is_deepspeed_file, found.remarks)
    found.accelerate_configs = _usable(yaml_files, _is_accelerate_file, found.remarks)
    return found


def _outside_environments(files: Sequence[Path]) -> list[Path]:
    """Drop the files of virtual and conda environments, which are not always ignored."""
    environments = {file.parent for file in files if file.name == "pyvenv.cfg"}
    environments |= {file.parent.parent for file in files if file.parent.name == "conda-meta"}
    environments.discard(Path())
    return [
        file
        for file in files
        if environments.isdisjoint(file.parents)
        and {"site-packages", "node_modules"}.isdisjoint(file.parts)
    ]


def _with_lock_file(files: Sequence[Path]) -> Survey:
    """Choose the lock file: one with a checked library, nearest the top, of the most exact kind."""
    ranks = {}
    for file in files:
        kinds = [number for number, name in enumerate(_LOCK_FILES) if file.match(name)]
        if kinds and file.is_file():
            has_library = _CHECKED_LIBRARY.search(_start_of(file, lockfiles.MOST_BYTES))
            ranks[file] = (not has_library, len(file.parts), kinds[0])

    candidates, remarks = sorted(ranks, key=ranks.__getitem__), []
    for position, file in enumerate(candidates):
        try:
            lockfiles.read(file, pythons.RUNNING)
        except UsageError as error:
            remarks.append(f"Left out {file}: {_reason(error, file)}")
            continue
        if others := [str(other) for other in candidates[position + 1 :]]:
            remarks.append(f"To gate {some(others)} as well, add a cell for each.")
        if not _CHECKED_LIBRARY.search(_start_of(file, lockfiles.MOST_BYTES)):
            remarks.append(
                f"{file} names no library that the bundled checks cover. "
                "Give the cell your own command in `run`."
            )
        return Survey(file, remarks=remarks)
    problem = (
        "Found no lock file to compare: a uv.lock, poetry.lock, pylock.toml or requirements file "
        "that git does not ignore. Create one, for instance with `uv lock`."
    )
    raise UsageError("\n".join([problem, *remarks]))


def _usable(
    files: Iterable[Path], is_config: Callable[[Path], bool], remarks: list[str]
) -> list[Path]:
    """Return the config files that the checks accept, and add a remark for each that they don't."""
    by_label: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: len(file.parts)):
        try:
            if not file.is_file() or not is_config(file):
                continue
        except UsageError as error:
            remarks.append(f"Left out {file}: {_reason(error, file)}")
            continue
        (label,) = library_configs.by_label([file])
        if label in by_label:
            remarks.append(
                f"Left out {file}: cases are named after their file, and {by_label[label]} has "
                "the same name. Rename one of them, or give it a cell of its own."
            )
        else:
            by_label[label] = file
    return sorted(by_label.values())


def _is_deepspeed_file(file: Path) -> bool:
    """Raise an error for a file that looks like DeepSpeed's, but that the checks would refuse."""
    text = _start_of(file, library_configs.MOST_BYTES)
    if not _MAY_BE_DEEPSPEED.search(text):
        return False
    try:
        config = library_configs.deepspeed(file)
    except UsageError:
        if any(key in text for key in _DEEPSPEED_KEYS):
            raise
        return False
    has_section = any(isinstance(config.get(key), dict) for key in _DEEPSPEED_SECTIONS)
    return has_section or not _DEEPSPEED_KEYS.isdisjoint(config)


def _is_accelerate_file(file: Path) -> bool:
    """Raise an error for a file of accelerate's that the checks would refuse, or always skip."""
    if not _IS_ACCELERATE.search(_start_of(file, library_configs.MOST_BYTES)):
        return False
    if settings := library_configs.accelerate(file).get("not_applied"):
        raise UsageError(f"the checks cannot apply {', '.join(settings)}.")
    return True


def _start_of(file: Path, most_bytes: int) -> str:
    if not os.access(file, os.R_OK):
        return ""
    with file.open("rb") as stream:
        data = stream.read(most_bytes)
    return data.decode(json.detect_encoding(data), "replace")


def _reason(error: UsageError, file: Path) -> str:
    return str(error).removeprefix(f"{file}: ")
