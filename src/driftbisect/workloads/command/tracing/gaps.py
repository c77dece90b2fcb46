"""Measures how far apart each tensor is in two traces, and how much of that has an innocent cause.

Rounding starts small and grows from one module to the next, while a fault makes a sudden jump. So
a tensor's limit follows the gaps that came before it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key, Record

# The relative distance between neighbouring numbers in each type that is coarser than float32.
EPSILON = {"float16": 2.0**-10, "tfloat32": 2.0**-10, "bfloat16": 2.0**-7}
EPSILON_OF_FLOAT32 = 2.0**-23
# No limit is below this, or below twice the epsilon of the coarsest type that the job computes in.
FLOOR = 1e-5
# A tensor may be this many times further off than any before it,
JUMP = 10.0
# or this many times where the job is only followed, and most tensors before it are not seen,
JUMP_WHILE_FOLLOWED = 100.0
# and this many times further than in repeated runs of one stack,
NOISE_FACTOR = 3.0
# but a gap that has grown to this is no rounding.
WIDEST_LIMIT = 0.25
# A weight or gradient that is almost zero is measured against this share of all of its kind.
TENSOR_SHARE = 0.05
# Adam moves a weight by the sign of its gradient. Where gradients are off by d, a share of about d
# changes sign, and the update is off by 2 * sqrt(d). Twice that is allowed.
SIGN_FLIPS = 4.0
UNLIKELY = 1e-4
# Another layout or another scale, which a later module may undo, makes at least this gap.
SMALLEST_CONVENTION = 0.05

UPDATES = ("update", "buffer update", "frozen update")
# These serve the rules of training and reruns, and may differ without any effect.
_NOT_COMPARED = ("sample", "loss weight", "replaced weight")

Noise = Mapping[Key, float]


@dataclass(frozen=True)
class Gap:
    key: Key
    position: int
    # The distance relative to the tensor's size. It is infinite if whole numbers differ, if only
    # one of the tensors is finite, or if something else differs that must be exactly equal.
    size: float
    limit: float
    is_scalar: bool = False
    is_followed: bool = False
    # What differs, where that is not a tensor's values.
    detail: str = ""

    @property
    def is_over(self) -> bool:
        return self.size > self.limit

    @property
    def is_a_small_jump(self) -> bool:
        return self.is_over and not self.is_scalar and self.size < SMALLEST_CONVENTION

    @property
    def moment(self) -> tuple[int, int, int]:
        """Ranks run side by side, so the same position on two ranks is about the same moment."""
        return self.key.program, self.key.step, self.position


def coarsest(*traces: JobTrace) -> float:
    """Return the epsilon of the coarsest type that the runs compute in, or 0 for float32."""
    computed = ("output", "eval output", "generation output", "gradient")
    dtypes = {record.dtype for trace in traces for _, record in trace.of_kind(*computed)}
    return max((EPSILON.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def tensors(trace: JobTrace) -> set[Key]:
    """Return the records that are there to be compared by their values."""
    return {
        k for k, record in trace.records.items() if record.dtype and k.kind not in _NOT_COMPARED
    }


def comparable(old: JobTrace, new: JobTrace) -> list[Key]:
    """Return the tensors that both traces have in the same size, in the order of execution."""
    keys = [k for k in tensors(old) if k in new.records and _can_be_compared(old, new, k)]
    # A flat tensor of other initial values may merely hold the same weights in another order.
    reordered = {
        (key.process, key.name)
        for key in keys
        if key.kind == "shard" and relative(old.records[key], new.records[key]) > FLOOR
    }
    keys = [key for key in keys if (key.process, key.name) not in reordered]
    return sorted(keys, key=lambda key: (key.program, key.step, old.records[key].position, key))


def _can_be_compared(old: JobTrace, new: JobTrace, key: Key) -> bool:
    """Two tensors that have both overflowed may hide any difference."""
    before, after = old.records[key], new.records[key]
    return before.count == after.count and (before.is_finite or after.is_finite)


def measure(old: JobTrace, new: JobTrace, noise: Noise, floor: float = FLOOR) -> Iterator[Gap]:
    """Yield the gap of each comparable tensor. `noise` has those between runs of one stack."""
    keys = comparable(old, new)
    totals = _total_sizes(old, keys)
    floor = max(floor, 2 * coarsest(old, new))
    # The largest innocent gap so far, and the largest of each tensor's gradient.
    inherited, of_gradient = 0.0, defaultdict[tuple[str, str], float](float)
    has_jumped = False

    for key in keys:
        before, after = old.records[key], new.records[key]
        is_update, is_followed = key.kind in UPDATES, before.is_followed
        scale = max(_size(key, before), _size(key, after), TENSOR_SHARE * totals[_group(key)])
        size = distance(before, after) / (scale or 1.0)
        limit = max(floor, min(JUMP * inherited, WIDEST_LIMIT))
        if is_followed and key.plain_kind != "input":
            limit = max(floor, JUMP_WHILE_FOLLOWED * inherited)
        if key.kind == "saved":
            limit = max(limit, 2 * EPSILON.get(before.dtype, 0.0))
        if key.kind == "total gradient":
            own = key.process, key.name
            of_gradient[own] = max(of_gradient[own], relative(before, after))
        if is_update:
            # Weights are rounded after each update, which hides a small one or doubles it.
            rounding = EPSILON.get(before.dtype, EPSILON_OF_FLOAT32) * before.norm / (scale or 1.0)
            flips = _flips(of_gradient.get((key.process, key.name), inherited), before.count)
            limit = max(limit, rounding, flips)
        limit = max(limit, NOISE_FACTOR * noise.get(key, 0.0))

        gap = Gap(key, before.position, size, limit, before.count == 1, is_followed)
        # A small fault fades on its way, and must not then pass for rounding that grows.
        has_jumped |= gap.is_a_small_jump
        is_innocent = not gap.is_over and math.isfinite(size)
        if is_innocent and (is_followed or not (gap.is_scalar or has_jumped)):
            # What later tensors inherit from an update is its effect on the weight.
            inherited = max(
                inherited, size * scale / max(before.norm, scale, 1e-30) if is_update else size
            )
        yield gap


def _flips(of_gradient: float, count: int) -> float:
    """Return how far changes of sign may carry an update. In few values, a single one is much."""
    may_flip = of_gradient * count > UNLIKELY
    return SIGN_FLIPS * math.sqrt(of_gradient + may_flip / count)


def distance(old: Record, new: Record) -> float:
    if old.checksum is not None or new.checksum is not None:
        return 0.0 if old.checksum == new.checksum else math.inf
    return math.dist(old.sketch, new.sketch) if old.is_finite and new.is_finite else math.inf


def relative(old: Record, new: Record) -> float:
    scale = max(old.norm, new.norm)
    return distance(old, new) / (scale if 0 < scale < math.inf else 1.0)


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
    size = max(math.hypot(*record.sketch), 0.0 if key.kind in UPDATES else record.norm)
    return size if math.isfinite(size) else 0.0
