"""One value of a metric, with all that its source says about it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from driftbisect.workloads.command.metrics.numbers import Number

OUTPUT = "the output"
EVALUATION = r"eval|evaluation|evaluating|val|valid|validation|validating|test|testing"
STEP_NAMES = ("global_step", "step", "_step", "current_steps", "iteration", "iter", "batch")
_PHASE_KEYS = ("split", "phase", "mode", "stage", "event", "type")


class Source(IntEnum):
    """Where a value comes from. Of two sources that have a metric, the earlier one is used."""

    PRINTED_DICT = 1
    TRAINER_STATE = 2
    FILE = 3
    TEXT = 4
    FILE_WITHOUT_STEPS = 5
    PROGRESS_BAR = 6


@dataclass(frozen=True, slots=True)
class Place:
    """A kind of line, or a key in a file. The readings of one place form one series."""

    source: Source
    # For messages: "the output", or a file's name.
    where: str
    # The words that lead up to the value, which tell this kind of line from others.
    words: str = ""
    has_steps: bool = False
    is_evaluation: bool = False
    # Whether the metric's name is only the end of the name here, as `loss` is of `aux loss`.
    is_partial: bool = False


@dataclass(frozen=True, slots=True)
class Reading:
    name: str
    number: Number
    place: Place
    # The text that the value was read from.
    line: str
    step: int | None = None
    epoch: float | None = None
    rank: int | None = None
    # The length of the progress bar that showed the value.
    total: int | None = None


def of_record(
    record: Mapping[str, Any], source: Source, where: str, line: str
) -> Iterator[Reading]:
    """Yield the numbers in a JSON object. A nested key is named by its path, as in eval/loss."""
    numbers = dict(_numbers(record))
    by_last_part = {key.rpartition("/")[2]: value for key, value in numbers.items()}
    step = next((by_last_part[name] for name in STEP_NAMES if name in by_last_part), None)
    if step is not None and not step.is_integer():
        step = None
    if step is None and source is Source.FILE:
        source = Source.FILE_WITHOUT_STEPS
    rank = by_last_part.get("rank")
    phase = " ".join(record[key] for key in _PHASE_KEYS if isinstance(record.get(key), str))
    # TensorBoard names a run by its folder. Other files are named for what they hold.
    label = "" if where == OUTPUT else where.rpartition("/")[2]

    # In the output, the first key tells a log from other objects. Ranks' files count as one.
    first_key = next(iter(record), "") if where == OUTPUT else ""
    where = re.sub(r"(rank[-_]?)\d+", r"\1*", where)

    for key, value in numbers.items():
        *sections, last = key.split("/")
        words = re.findall("[a-z]+", f"{label} {phase} {' '.join(sections)}".lower())
        for name in dict.fromkeys([key, re.sub("[/ ]", "_", key), last]):
            place = Place(
                source,
                where,
                words=f"{first_key} {phase} {key}",
                has_steps=step is not None,
                is_evaluation=any(re.fullmatch(EVALUATION, word) for word in words),
                is_partial=name == last and sections not in ([], ["train"]),
            )
            yield Reading(
                name,
                Number(value),
                place,
                line or f"{key} = {value:g}",
                step=None if step is None else int(step),
                epoch=by_last_part.get("epoch"),
                rank=int(rank) if rank is not None and rank.is_integer() else None,
            )


def _numbers(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, int | float | str) and not isinstance(value, bool):
            try:
                yield prefix + key, float(value)
            except (ValueError, OverflowError):
                continue
