"""Tells initial weights that are only drawn in another order from those that have changed."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.gaps import Gap
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key, Record

# Two draws from one distribution differ by this many standard errors once in 500 million times.
STANDARD_ERRORS = 6.0
# A norm is not summed more exactly than this.
LEAST_CHANGE = 0.01
# By rank and by name: the seed, the mean and the deviation to draw a weight with.
Redraws = dict[int, dict[str, tuple[int, float, float]]]


def differing(old: JobTrace, new: JobTrace) -> list[Key]:
    """Return the weights that differ by more than their rounding, before anything is trained."""
    return [
        key
        for key, before in old.of_kind("weight")
        if (key.program, key.step) == (0, 1)
        and (after := new.records.get(key))
        and before.count == after.count
        and all(one.values and one.is_finite and "float" in one.dtype for one in (before, after))
        and gaps.relative(before, after)
        > max(gaps.FLOOR, *(gaps.EPSILON.get(one.dtype, 0.0) for one in (before, after)))
    ]


def redraws(old: JobTrace, keys: Sequence[Key]) -> Redraws:
    """Say how to draw these weights on both stacks. Those that were equal on two ranks stay so."""
    by_rank: Redraws = defaultdict(dict)
    for key in keys:
        record = old.records[key]
        seed = zlib.crc32(repr(record.values).encode())
        by_rank[key.rank][key.name] = seed, *_distribution(record)
    return by_rank


def changes(
    runs: Sequence[JobTrace], reruns: Sequence[JobTrace], keys: Sequence[Key]
) -> Iterator[Gap]:
    """Yield the weights that are not drawn from one distribution on both stacks.

    In the `reruns` models draw other numbers, so a weight that is the same there is not random.
    """
    for key in keys:
        before, after = records = [run.records[key] for run in runs]
        again = [run.records.get(key._replace(kind="replaced weight")) for run in reruns]
        are_drawn = [
            b and gaps.relative(a, b) > LEAST_CHANGE for a, b in zip(records, again, strict=True)
        ]
        detail = ""
        if not _of_one_distribution(before, after):
            old, new = ("{:.2g} ± {:.2g}".format(*_distribution(one)) for one in records)
            detail = f"distribution of {key.name}, {old} -> {new}"
        if detail or not all(are_drawn):
            yield Gap(key, before.position, gaps.relative(before, after), gaps.FLOOR, detail=detail)


def _distribution(record: Record) -> tuple[float, float]:
    mean = sum(record.sketch) / record.count
    return mean, math.sqrt(max(0.0, record.norm**2 / record.count - mean**2))


def _of_one_distribution(one: Record, other: Record) -> bool:
    (mean, deviation), (other_mean, other_deviation) = map(_distribution, (one, other))
    error = STANDARD_ERRORS / math.sqrt(one.count)
    # The mean square holds both. Unlike a deviation, it is not near zero by chance in few values.
    size = max(one.norm, other.norm) / math.sqrt(one.count)
    widest = max(deviation, other_deviation) if one.count > 2 else size
    limit = max(error * widest, LEAST_CHANGE * size)
    return (
        abs(mean - other_mean) <= math.sqrt(2) * limit and abs(deviation - other_deviation) <= limit
    )
