"""Reads DeepSpeed's JSON files and accelerate's YAML files, before any release can be blamed."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ValidationError

from driftbisect.util.errors import UsageError
from driftbisect.util.validation import first_problem

MOST_BYTES = 1_000_000
Contents = dict[str, Any]
_LAUNCHES = ("NO", "MULTI_CPU", "MULTI_GPU", "DEEPSPEED")


class _Switch(BaseModel, strict=True):
    enabled: bool | Literal["auto"] = False


class _Zero(BaseModel, strict=True):
    stage: Literal[0, 1, 2, 3] = 0
    offload_optimizer: Contents | None = None


class _DeepSpeed(BaseModel, strict=True):
    """The parts that the checks read. DeepSpeed judges the rest."""

    zero_optimization: _Zero = _Zero()
    bf16: _Switch = _Switch()
    fp16: _Switch = _Switch()
    hybrid_engine: _Switch = _Switch()


def by_label(files: Iterable[Path]) -> dict[str, Path]:
    """A file's name is its label in case ids. Of two with one name, the later counts."""
    return {re.sub(r"[^\w.-]", "_", file.name): file for file in files}


def deepspeed(file: Path) -> Contents:
    try:
        contents = json.loads(_read(file), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON: {error}.") from None
    return _validated(file, contents)


def accelerate(file: Path) -> Contents:
    """With the contents of the DeepSpeed file that it names, in place of that name."""
    try:
        contents = yaml.safe_load(_read(file))
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(contents, dict) or "distributed_type" not in contents:
        raise UsageError(f"{file} has no distributed_type, so it is not from `accelerate config`.")
    launch = str(contents["distributed_type"] or "NO").upper()  # YAML reads a bare NO as false
    if launch not in _LAUNCHES:
        raise UsageError(f"{file}: the checks cover {', '.join(_LAUNCHES)}, and not {launch}.")

    section = contents.get("deepspeed_config") if launch == "DEEPSPEED" else {}
    if not isinstance(section, dict) or (launch == "DEEPSPEED" and not section):
        raise UsageError(f"{file} asks for DeepSpeed, but has no deepspeed_config section.")
    if name := section.get("deepspeed_config_file"):
        # accelerate looks in the current folder.
        named = Path(str(name)) if Path(str(name)).exists() else file.parent / str(name)
        section = {"deepspeed_config_file": deepspeed(named)}
    kept = {key: value for key, value in section.items() if isinstance(value, str | int | dict)}
    return {"mixed_precision": str(contents.get("mixed_precision")), "deepspeed_config": kept}


def _read(file: Path) -> bytes:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is over 1 MB, too large for a config file.")
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Contents:
    if repeated := [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]:
        raise ValueError(f"the key '{repeated[0]}' comes twice")
    return dict(pairs)


def _validated(file: Path, contents: Any) -> Contents:
    if not isinstance(contents, dict):
        raise UsageError(f"{file} is not a DeepSpeed config: it must hold one JSON object.")
    if "bfloat16" in contents:  # the section's older name
        contents.setdefault("bf16", contents.pop("bfloat16"))
    try:
        _DeepSpeed.model_validate(contents)
    except ValidationError as error:
        raise UsageError(f"{file}: {first_problem(error)}") from None
    return contents
