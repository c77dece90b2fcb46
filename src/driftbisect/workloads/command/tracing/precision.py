"""Measures each stack's own rounding error, as its distance from its rerun in float32.

A rerun in float32 hides a release that rounds something which it should not. That shows in the
first tensor that differs between the stacks, whose inputs are still equal: its error grows.
"""

import math
from dataclasses import replace

from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.gaps import Gap, Noise

# One error may be this many times the other, which is the rule of FlashAttention's tests.
ERROR_RATIO = 2.0
# An error counts as at least this share of the epsilon, which is a little less than one rounding.
LEAST_ERROR = 1 / 6
# With a larger error, the two runs have drawn other random numbers.
MOST_ERROR = 0.08
# The error of a tensor with fewer values is mostly chance.
FEWEST_VALUES = 64
_COMPUTED = ("output", "gradient", "total gradient")


def own_errors(half: TracePair, wide: TracePair) -> Noise:
    """Return the error of each tensor on the old stack."""
    errors = gaps.measure(half.old, wide.old, {})
    return {gap.key: gap.size for gap in errors if gap.size < MOST_ERROR}


def changed_error(half: TracePair, wide: TracePair) -> tuple[Gap, bool] | None:
    """Return the first module's gap if its error has changed, and whether that has grown."""
    differing = [
        gap
        for gap in half.gaps
        if gap.key.plain_kind in _COMPUTED
        and gap.size > gaps.FLOOR
        and half.old.records[gap.key].count >= FEWEST_VALUES
    ]
    least = LEAST_ERROR * gaps.coarsest(half.old, half.new)
    for gap in differing:
        if gap.key._replace(part="") != differing[0].key._replace(part=""):
            break
        pairs = (half.old, wide.old), (half.new, wide.new)
        records = [(one.records[gap.key], other.records.get(gap.key)) for one, other in pairs]
        errors = [gaps.relative(a, b) for a, b in records if b and a.count == b.count]
        if len(errors) == 2 and math.isfinite(max(errors)):
            limit = ERROR_RATIO * max(min(errors), least)
            if max(errors) > limit:
                what = f"{gap.key.kind} {gap.key.part}" if gap.key.part else gap.key.kind
                detail = f"rounding error of {what}, {errors[0]:.1e} -> {errors[1]:.1e}"
                return replace(gap, size=max(errors), limit=limit, detail=detail), errors[
                    1
                ] > errors[0]
    return None
