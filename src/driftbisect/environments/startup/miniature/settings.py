"""Cuts the job's settings: its batches, lengths, steps and intervals.

The rules go by the names of settings, which scripts share. `setting_sources.py` applies them.
"""

from __future__ import annotations

import os
import re
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from ..guard import stopping, users_files
from . import ranks, sizes
from .reporting import altered

Settings = MutableMapping[str, Any]

_ACCUMULATION = re.compile(
    r"(grad(ient)?_)?acc(um|umulation)?_steps|gradient_accumulation|grad_accum"
)
_MICRO_BATCH = re.compile(
    r"\w*(per_(device|gpu)|micro)_\w*batch_size\w*|\w*batch_size_per_(device|gpu)"
)
_GLOBAL_BATCH = re.compile(r"((global|total|effective)_)?(train_)?batch_size")
_STEPS = re.compile(r"(max|total|num)_(train(ing)?_|num_)?(steps|iters)|train_(steps|iters)")
_LENGTH = re.compile(
    r"(model_)?max_(seq(uence)?_)?len(gth)?|(cutoff|seq|sequence|context)_len(gth)?|block_size"
)
_EPOCHS = re.compile(r"((num|n|max)_)?(train_)?epochs")
_INTERVAL = re.compile(r"(eval|save|checkpoint(ing)?)_(steps|interval|every|freq)")
# The largest value of each setting that decides what training computes.
_LIMITS = {
    _ACCUMULATION: sizes.ACCUMULATION,
    _MICRO_BATCH: sizes.BATCH,
    _STEPS: sizes.STEPS,
    _EPOCHS: sizes.EPOCHS,
    r"(num_|lr_)?warmup_(num_)?(steps|iters)": sizes.WARM_UP,
    r"max_(completion_length|new_tokens)|gen(erate|eration)?_max_len(gth)?|response_length": (
        sizes.GENERATED_TOKENS
    ),
    r"(max_(prompt|source|target)|(prompt|source|target)_max)_len(gth)?": sizes.LENGTH // 2,
    _LENGTH: sizes.LENGTH,
    r"num_generations|n_samples_per_prompt|steps_per_generation": 2,
    r"generation_batch_size": sizes.BATCH * sizes.ACCUMULATION * sizes.RANKS,
    r"\w*(parallel_size|_[tscp]p_size|dp_shard_size)|[tscp]p_size|(auto|ds_)tp_size"
    r"|zero_hpz_partition_size|mics_shard_size": sizes.RANKS,
    # FSDP shards a module by itself only if it has this many.
    r"(fsdp_)?min_num_params": 1000,
}
# The same for those that decide only how it is watched, or how fast it goes.
_OTHER_LIMITS = {
    r"log(ging)?_(steps|interval|every)": 1,
    r"eval_delay": 0,
    r"(dataloader_)?num_workers": 1,
}
_FOLDER = re.compile(r"(output|out|save|logging|log)_(dir|path)")
# The number of batches in a step, once some setting has told it.
accumulation: int | None = None
# The lengths of rows that the settings have asked for, before they were cut.
lengths: set[int] = set()


def cut(settings: Settings) -> None:
    """Cut, in place, every setting that has a known name. Doing that twice changes nothing more."""
    global accumulation
    _cut_dotted_names(settings)
    _cut_global_batch(settings)
    lengths.update(_numbers(settings, _LENGTH).values())
    for name, value in settings.items():
        if _is_a_number(value):
            _limit(settings, name, _LIMITS, "training")
            _limit(settings, name, _OTHER_LIMITS, "output")
            accumulation = settings[name] if _ACCUMULATION.fullmatch(name) else accumulation
        elif value and isinstance(value, (str, Path)) and _FOLDER.fullmatch(name):
            _set(settings, name, type(value)(_elsewhere(name, str(value))))
    _cut_intervals(settings)


def _cut_dotted_names(settings: Settings) -> None:
    """Flags such as --train.batch_size form sections."""
    for prefix in {name.rpartition(".")[0] + "." for name in settings if "." in name}:
        section = {n.removeprefix(prefix): v for n, v in settings.items() if n.startswith(prefix)}
        cut(section)
        settings.update({prefix + name: value for name, value in section.items()})


def _limit(settings: Settings, name: str, limits: dict[Any, int], kind: str) -> None:
    limit = next((most for names, most in limits.items() if re.fullmatch(names, name)), None)
    if limit is not None and settings[name] > limit:
        _set(settings, name, type(settings[name])(limit), kind)


def _set(settings: Settings, name: str, value: Any, kind: str = "") -> None:
    if kind:
        altered(kind, name, settings[name], value)
    settings[name] = value


def _numbers(settings: Settings, names: re.Pattern[str]) -> dict[str, Any]:
    return {n: v for n, v in settings.items() if names.fullmatch(n) and _is_a_number(v) and v > 0}


def _is_a_number(value: Any) -> bool:
    return type(value) in (int, float)


def _cut_global_batch(settings: Settings) -> None:
    """Beside a micro batch size, a plain one is that of a whole step on all ranks."""
    micro = _numbers(settings, _MICRO_BATCH)
    micro = {name: size for name, size in micro.items() if "train" in name} or micro
    batches = _numbers(settings, _ACCUMULATION)
    for name, size in _numbers(settings, _GLOBAL_BATCH).items():
        is_global = micro or name.startswith(("global", "total", "effective"))
        if not is_global:
            _set(settings, name, min(size, sizes.BATCH), "training")
            continue
        rows = min(micro.values(), default=sizes.BATCH)
        count = min(batches.values(), default=max(1, size // (rows * ranks.asked())))
        here = min(rows, sizes.BATCH) * int(os.environ.get("WORLD_SIZE", 1))
        # A size that was cut before is meant for the ranks here, and not for those asked for.
        if rows > sizes.BATCH or size not in (here, here * sizes.ACCUMULATION) or batches:
            _set(settings, name, here * min(count, sizes.ACCUMULATION), "training")


def _cut_intervals(settings: Settings) -> None:
    """Have the job evaluate and save once, with a step after that."""
    epochs, steps = _numbers(settings, _EPOCHS), _numbers(settings, _STEPS)
    for name in [name for name, value in epochs.items() if value < 1]:
        _set(settings, name, 1.0, "training")
    has_one_epoch = epochs and not steps and max(epochs.values()) < sizes.EPOCHS
    last = min(steps.values(), default=sizes.STEPS_OF_AN_EPOCH if has_one_epoch else sizes.STEPS)
    interval = max(1, last * 2 // 3)
    for name, value in settings.items():
        is_a_count = _is_a_number(value) or (isinstance(value, str) and value.isdigit())
        if _INTERVAL.fullmatch(name) and is_a_count and float(value) > interval:
            _set(settings, name, type(value)(interval), "output")


def _elsewhere(name: str, folder: str) -> str:
    """Return a scratch folder in place of one that is outside the job's copy of its own."""
    path = os.path.realpath(Path(folder).expanduser())
    if "://" not in folder and users_files.is_free(path):
        return folder
    altered("output", name, folder, "a scratch folder")
    scratch = stopping.folder() / "outputs" / path.lstrip("/")
    scratch.parent.mkdir(parents=True, exist_ok=True)
    if Path(path).is_dir():
        scratch.mkdir(exist_ok=True)
    return str(scratch)
