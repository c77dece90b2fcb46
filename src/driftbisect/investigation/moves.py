"""Decides whether what a case computed has moved from one stack to another.

There is one rule: two runs have moved if they are further apart than rounding explains, and than
repeated runs of either stack are. It needs no reference, so it also holds where both runs pass and
where both fail.
"""

from collections import defaultdict

from driftbisect.model.judgement import Distance
from driftbisect.model.result import Result
from driftbisect.model.variant import Variant
from driftbisect.probes.baseline import Baseline

# A move must be this many times the distance between repeated runs of one stack.
NOISE_FACTOR = 3.0


class Moves:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        # The first result of each group, by case and signature.
        self._groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
        # Every run of a case that ended with one signature on one stack.
        self._runs: dict[tuple[object, ...], list[Result]] = defaultdict(list)

    def grouped(self, variant: Variant, result: Result) -> Result:
        """Return the result with its `group`: results that computed the same share a number.

        A search can then treat a move as it treats any other change of state. Repeated runs of one
        stack always share a group. If they are far apart, that is noise: see `between`.
        """
        runs = self._runs[_key(variant, result)]
        result = result.model_copy(update={"group": runs[0].group if runs else self._group(result)})
        runs.append(result)
        return result

    def between(self, old: tuple[Variant, Result], new: tuple[Variant, Result]) -> Distance | None:
        """Return the distance between the two results if they have moved, and otherwise None."""
        distance = self._baseline.distance(old[1], new[1])
        noise = max(self._noise(*old), self._noise(*new))
        return distance if distance and distance.ratio > max(1.0, NOISE_FACTOR * noise) else None

    def _group(self, result: Result) -> int:
        """Return the number of the nearest group within rounding, or of a new one."""
        if result.outcome == "skip" or (self._baseline.command and not result.failed):
            return 0  # runs that pass are all as good as the baseline's own
        firsts = self._groups[result.case, result.signature]
        distances = [self._baseline.distance(first, result) for first in firsts]
        ratios = {number: found.ratio for number, found in enumerate(distances) if found}
        if ratios and min(ratios.values()) <= 1:
            return min(ratios, key=ratios.__getitem__)
        if firsts and not ratios:
            return 0  # what cannot be compared has not been seen to move
        firsts.append(result)
        return len(firsts) - 1

    def _noise(self, variant: Variant, result: Result) -> float:
        """Return how far the stack's other runs are from this one, in multiples of the limit."""
        distances = [
            self._baseline.distance(result, run) for run in self._runs[_key(variant, result)]
        ]
        return max((found.ratio for found in distances if found), default=0.0)


def _key(variant: Variant, result: Result) -> tuple[object, ...]:
    stack = variant.stack
    return stack.python, stack.pins, variant.changes, result.case, result.outcome, result.signature
