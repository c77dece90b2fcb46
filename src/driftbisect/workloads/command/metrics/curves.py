"""Turns the readings of one place into one value for each step."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from driftbisect.util.redact import clean
from driftbisect.workloads.command.metrics.reading import Reading, Source

LONGEST_QUOTE = 100
FROM_A_PROGRESS_BAR = "read from a progress bar"
Readings = Sequence[Reading]


@dataclass(frozen=True)
class Curve:
    # None stands for NaN and infinity.
    values: list[float | None]
    # Empty if the source has no steps.
    steps: list[int] = field(default_factory=list)
    # How the values were combined, if they were.
    note: str = ""


class Ambiguous(Exception):
    """The readings allow more than one answer. The message shows the lines."""

    def __init__(self, problem: str, *examples: Reading) -> None:
        lines = [f"  {quoted(reading)} in {reading.place.where}" for reading in examples]
        super().__init__("\n".join([f"{examples[0].name} {problem}:", *lines]))


def quoted(reading: Reading) -> str:
    """Quote the reading's line. Of a long line, quote the part around the metric's name."""
    line = " ".join(clean(reading.line).split())
    start = max(line.find(reading.name) - LONGEST_QUOTE // 2, 0) if len(line) > LONGEST_QUOTE else 0
    shown = line[start : start + LONGEST_QUOTE]
    return f'"{"..." if start else ""}{shown}{"" if line.endswith(shown) else "..."}"'


def curve_of(readings: Readings) -> Curve:
    """Return the values in the order of their steps. Raise Ambiguous if they cannot be trusted."""
    finite = [r for r in readings if r.number.value is None or math.isfinite(r.number.value)]
    for reading in finite:
        if reading.number.value is None:
            raise Ambiguous("is not a plain number here", reading)
        if reading.number.unit != finite[0].number.unit:
            raise Ambiguous("changes its unit", finite[0], reading)

    if readings[0].place.source is Source.PROGRESS_BAR:
        return _of_a_progress_bar(readings)
    steps = _steps(readings)
    if steps is None:
        return _by_position(readings)
    at_step = defaultdict(list)
    for step, reading in zip(steps, readings, strict=True):
        at_step[step].append(reading)
    groups = [at_step[step] for step in sorted(at_step)]

    note = ""
    if differing := [group for group in groups if len({_mean([r]) for r in group}) > 1]:
        if len({len(group) for group in groups}) == 1 or len(_ranks(readings)) > 1:
            note = f"each the mean of {max(map(len, groups))} at its step"
        elif all(step != following for step, following in pairwise(steps)):
            return _by_position(readings)  # the count starts again, with no epoch to tell by
        else:
            raise Ambiguous("has several values at some steps only", *differing[0][:2])
    return Curve([_mean(group) for group in groups], sorted(at_step), note)


def _steps(readings: Readings) -> list[int] | None:
    """Return each reading's step, counted through all epochs, or None if there are no steps."""
    steps = [reading.step for reading in readings if reading.step is not None]
    never_moves = len(set(steps)) == 1 and len({_mean([reading]) for reading in readings}) > 1
    epochs = [reading.epoch or 0 for reading in readings]
    if len(steps) < len(readings) or (never_moves and len(set(epochs)) == 1):
        return None
    in_order = [step for _, step in sorted(set(zip(epochs, steps, strict=True)))]
    if all(step < following for step, following in pairwise(in_order)):
        return steps
    number_of = {epoch: number for number, epoch in enumerate(sorted(set(epochs)))}
    length = max(steps) + (1 if min(steps) == 0 else 0)
    return [number_of[epoch] * length + step for epoch, step in zip(epochs, steps, strict=True)]


def _by_position(readings: Readings) -> Curve:
    """Without steps, the first value of each rank belongs with the first of the others."""
    ranks = _ranks(readings)
    by_rank = [[reading for reading in readings if reading.rank == rank] for rank in ranks]
    values = [_mean(group) for group in zip(*by_rank, strict=False)]
    return Curve(values, note=f"each the mean of {len(ranks)} ranks" if len(ranks) > 1 else "")


def _of_a_progress_bar(readings: Readings) -> Curve:
    """Read a bar, which is redrawn by the clock: any number of times for one count, or never.

    In `for batch in tqdm(...)` the count also stands still between those redraws, while
    `set_postfix` shows each new value. The last of them then belongs just before the next count.
    """
    counts = [(step or 0, list(draws)) for step, draws in groupby(readings, lambda r: r.step)]
    by_step: dict[int, float | None] = {}
    offset = 0
    for position, (step, draws) in enumerate(counts):
        next_step, next_draws = counts[position + 1] if position + 1 < len(counts) else (None, [])
        if next_step is None or next_step <= step + 1:
            by_step[offset + step] = _mean(draws[-1:])
        elif len(draws) > 1 and _mean(draws[-1:]) == _mean(next_draws[:1]):
            by_step[offset + next_step - 1] = _mean(draws[-1:])
        else:
            by_step[offset + step] = _mean(draws[:1])

        if next_step is not None and next_step < step:
            same_epoch = draws[-1].epoch == next_draws[0].epoch
            if same_epoch and 2 * next_step > step:
                raise Ambiguous("is in several progress bars at once", draws[-1], next_draws[0])
            offset += (draws[-1].total or step) + 1
    return Curve(list(by_step.values()), list(by_step), FROM_A_PROGRESS_BAR)


def _ranks(readings: Readings) -> set[int | None]:
    return {reading.rank for reading in readings}


def _mean(readings: Readings) -> float | None:
    """Return the mean, whatever the order of the readings, or None if one is not finite."""
    values = [reading.number.value for reading in readings]
    finite = [value for value in values if value is not None and math.isfinite(value)]
    if len(finite) < len(values):
        return None
    return finite[0] if len(set(finite)) == 1 else math.fsum(v / len(finite) for v in finite)
