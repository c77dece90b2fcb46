"""Measures how far apart each tensor is in two traces, and how much of that has an innocent cause.

Rounding starts small and grows from one module to the next, while a fault makes a sudden jump. So
a tensor's limit follows the gaps that came before it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key, Record

# The relative error of one rounding in each half-precision type.
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
EPSILON_OF_FLOAT32 = 2.0**-23
# No limit is below this, or below twice the epsilon of the coarsest type that the job computes in.
FLOOR = 1e-4
# A tensor may be this many times further off than any before it,
JUMP = 10.0
# and this many times further than in repeated runs of one stack,
NOISE_FACTOR = 3.0
# but a gap that has grown to this is no rounding.
WIDEST_LIMIT = 0.25
# A weight or gradient that is almost zero is measured against this share of all of its kind.
TENSOR_SHARE = 0.05
# Adam moves a weight by the sign of its gradient. Where gradients are off by d, a share of about d
# changes sign, and the update is off by 2 * sqrt(d). Twice that is allowed.
SIGN_FLIPS = 4.0


@dataclass(frozen=True)
class Gap:
    key: Key
    position: int
    # The distance relative to the tensor's size. It is infinite if whole numbers differ, or if only
    # one of the tensors is finite.
    size: float
    limit: float
    is_scalar: bool

    @property
    def is_over(self) -> bool:
        return self.size > self.limit


def comparable(old: JobTrace, new: JobTrace) -> list[Key]:
    """Return the tensors that both traces have in the same shape, in the order of execution."""
    keys = [
        k for k, r in old.records.items() if k in new.records and new.records[k].count == r.count
    ]
    # A flat tensor of other initial values may merely hold the same weights in another order.
    reordered = {
        (key.process, key.name)
        for key in keys
        if key.kind == "shard" and _relative(old.records[key], new.records[key]) > FLOOR
    }
    keys = [key for key in keys if (key.process, key.name) not in reordered]
    # Ranks run side by side, so the same position on two ranks is about the same moment.
    return sorted(keys, key=lambda key: (_program(key), key.step, old.records[key].position))


def measure(old: JobTrace, new: JobTrace, noise: Mapping[Key, float]) -> Iterator[Gap]:
    """Yield the gap of each comparable tensor. `noise` has those between runs of one stack."""
    keys = comparable(old, new)
    totals = _total_sizes(old, keys)
    coarsest = max(EPSILON.get(r.dtype, 0.0) for t in (old, new) for r in t.records.values())
    # The largest innocent gap so far, and the largest of each tensor's gradient.
    inherited, of_gradient = 0.0, defaultdict[tuple[str, str], float](float)

    for key in keys:
        before, after = old.records[key], new.records[key]
        is_update = key.kind == "update"
        scale = max(_size(key, before), _size(key, after), TENSOR_SHARE * totals[_group(key)])
        size = _distance(before, after) / (scale or 1.0)
        limit = max(FLOOR, 2 * coarsest, min(JUMP * inherited, WIDEST_LIMIT))
        if key.kind == "total gradient":
            own = key.process, key.name
            of_gradient[own] = max(of_gradient[own], _relative(before, after))
        if is_update:
            # Weights are rounded after each update, which hides a small one or doubles it.
            rounding = EPSILON.get(before.dtype, EPSILON_OF_FLOAT32) * before.norm / (scale or 1.0)
            flips = SIGN_FLIPS * math.sqrt(of_gradient.get((key.process, key.name), inherited))
            limit = max(limit, rounding, flips)
        limit = max(limit, NOISE_FACTOR * noise.get(key, 0.0))

        gap = Gap(key, before.position, size, limit, is_scalar=before.count == 1)
        if not gap.is_over and not gap.is_scalar:
            # What later tensors inherit from an update is its effect on the weight.
            inherited = max(
                inherited, size * scale / max(before.norm, scale, 1e-30) if is_update else size
            )
        yield gap


def _program(key: Key) -> int:
    return int(key.process.partition("-")[0])


def _group(key: Key) -> tuple[object, ...] | None:
    """Return what a tensor has in common with those that it is measured against, if any."""
    return None if key.part else (key.process, key.step, key.kind, key.repeat)


def _total_sizes(trace: JobTrace, keys: list[Key]) -> dict[tuple[object, ...] | None, float]:
    totals = defaultdict[tuple[object, ...] | None, float](float)
    for key in filter(_group, keys):
        totals[_group(key)] = math.hypot(totals[_group(key)], _size(key, trace.records[key]))
    return totals


def _size(key: Key, record: Record) -> float:
    """Return the length of the tensor. An update's norm is its weight's, and so is left out."""
    size = max(math.hypot(*record.sketch), 0.0 if key.kind == "update" else record.norm)
    return size if math.isfinite(size) else 0.0


def _distance(old: Record, new: Record) -> float:
    if old.checksum is not None or new.checksum is not None:
        return 0.0 if old.checksum == new.checksum else math.inf
    is_finite = [all(map(math.isfinite, record.sketch)) for record in (old, new)]
    if not all(is_finite):
        return math.inf if any(is_finite) else 0.0
    return math.dist(old.sketch, new.sketch)


def _relative(old: Record, new: Record) -> float:
    scale = max(old.norm, new.norm)
    return _distance(old, new) / (scale if 0 < scale < math.inf else 1.0)
