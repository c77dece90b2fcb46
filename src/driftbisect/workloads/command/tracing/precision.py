"""Measures each stack's own rounding error, as its distance from its rerun in float32.

A rerun in float32 hides a release that rounds something which it should not. That shows in the
first tensor that differs between the stacks, whose inputs are still equal: its error grows.
"""

import math
from dataclasses import replace

from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.gaps import Gap, Noise
from driftbisect.workloads.command.tracing.job_trace import JobTrace
from driftbisect.workloads.command.tracing.rules import gradient
from driftbisect.workloads.command.tracing.rules.training import DoesNotApply, Training

# One error may be this many times the other, which is the rule of FlashAttention's tests.
ERROR_RATIO = 2.0
# The error of rounding a tensor once, as a share of the epsilon.
ONE_ROUNDING = 0.25
# With a larger error, the two runs have drawn other random numbers.
MOST_ERROR = 0.08
# The error of a tensor with fewer values is mostly chance.
FEWEST_VALUES = 64
_COMPUTED = ("output", "gradient", "total gradient", "saved")


def own_errors(half: TracePair, wide: TracePair) -> Noise:
    """Return the error of each tensor on the old stack."""
    errors = gaps.measure(half.old, wide.old, {})
    return {gap.key: gap.size for gap in errors if gap.size < MOST_ERROR}


def changed_error(half: TracePair, wide: TracePair) -> Gap | None:
    """Return the gap of the first module that differs, if its error has changed."""
    differing = [
        gap
        for gap in half.gaps
        if gap.key.plain_kind in _COMPUTED
        and gap.size > gaps.FLOOR
        and half.old.records[gap.key].count >= FEWEST_VALUES
    ]
    for gap in differing:
        if gap.key._replace(part="") != differing[0].key._replace(part=""):
            break
        errors = _errors(half, wide, gap)
        # A module may hand on in half precision what the next would have rounded anyway.
        dtypes = {trace.records[gap.key].dtype for trace in (half.old, half.new)}
        rounding = max(gaps.EPSILON.get(dtype, 0.0) for dtype in dtypes) * ONE_ROUNDING
        limit = ERROR_RATIO * max(min(errors), rounding * (len(dtypes) > 1), gaps.FLOOR)
        if limit < max(errors) < math.inf:
            what = f"{gap.key.kind} {gap.key.part or gap.key.name}"
            detail = f"rounding error of {what}, {errors[0]:.1e} -> {errors[1]:.1e}"
            return replace(gap, size=max(errors), limit=limit, detail=detail)
    return None


def has_only_improved(half: TracePair, wide: TracePair, changed: Gap) -> bool:
    """Return whether the changed error has fallen, and nothing else has got worse."""
    if any(gap.size == math.inf and half.matters(gap) for gap in half.gaps):
        return False
    over = [gap for gap in half.gaps if gap.is_over and gap.key[:2] == changed.key[:2]]
    errors = [_errors(half, wide, gap) for gap in over if gap.key.plain_kind in _COMPUTED]
    old, new = _errors(half, wide, changed)
    return new < old and all(after <= before for before, after in errors)


def _errors(half: TracePair, wide: TracePair, gap: Gap) -> list[float]:
    """Return the error of the gap's tensor on each stack, which is infinite if it is not known."""
    key, runs = gap.key, (half.old, half.new)
    if key.kind == "saved" and not any(g.size for g in half.gaps if g.moment < gap.moment):
        return [0.0, gap.size]  # the weights that it was made from are equal
    if key.kind == "total gradient":
        return [_error_of_the_sum(run, key.step) for run in runs]
    records = [run.records[key] for run in runs]
    references = [run.records.get(key) for run in (wide.old, wide.new)]
    return [
        gaps.relative(record, reference)
        if reference and reference.count == record.count
        else math.inf
        for record, reference in zip(records, references, strict=True)
    ]


def _error_of_the_sum(run: JobTrace, step: int) -> float:
    """The optimizer's gradient has an exact reference: the sum of the gradients before it."""
    try:
        fits = [fit for training in Training.all_of(run) for fit in gradient.fits(training)]
    except DoesNotApply:
        return math.inf
    return max((fit.error for fit in fits if fit.step == step), default=math.inf)
