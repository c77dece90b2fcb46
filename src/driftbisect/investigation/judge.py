"""Decides whether two results of one case are the same, different, or not judged.

They differ if only one fails, if they fail in two ways, or if their values have moved. Values have
moved if they are further apart than rounding explains, and than repeated runs of either stack are.
That needs no reference, so it also holds where both runs pass and where both fail.
"""

from collections import defaultdict

from driftbisect.investigation.cost_judge import CostJudge
from driftbisect.model import cost, failure
from driftbisect.model.failure import same_failure
from driftbisect.model.judgement import Different, Distance, Judgement, NotJudged, Same
from driftbisect.model.result import UNLIKE_THE_BASELINE, Result
from driftbisect.model.variant import Variant
from driftbisect.probes.baseline import Baseline
from driftbisect.probes.turns import Subject
from driftbisect.search.bisection import State

# A move must be this many times the distance between repeated runs of one stack.
NOISE_FACTOR = 3.0

NOISY = NotJudged("computed something else in each run of one stack, which hides a change")
NOTHING_COMPUTED = NotJudged("failed alike on both stacks, with no values to compare")


class Judge:
    """Sees every result of a search, and so knows how much the runs of one stack vary."""

    def __init__(self, baseline: Baseline, costs: CostJudge) -> None:
        self._baseline = baseline
        self.costs = costs
        # By case, the first result of each state.
        self._firsts: dict[str, list[Result]] = defaultdict(list)
        # The runs of a case that ended alike on one variant.
        self._repeats: dict[tuple[object, ...], list[Result]] = defaultdict(list)
        # By the id of a result: its state, and the list of repeats that holds it.
        self._seen: dict[int, tuple[State, list[Result]]] = {}

    def add(self, name: str, variant: Variant, result: Result) -> None:
        """Take in a result. Repeats share a state: what differs between them is noise."""
        if not result.tested or id(result) in self._seen:
            return
        if result.case in cost.CASES:
            self.costs.add(Subject(name, variant), result)
            return
        stack = variant.stack
        ending = result.case, result.outcome, failure.kind(result.signature)
        repeats = self._repeats[stack.python, stack.pins, variant.changes, ending]
        state = self._seen[id(repeats[0])][0] if repeats else self._classify(result)
        repeats.append(result)
        self._seen[id(result)] = state, repeats

    def state(self, result: Result) -> State | None:
        """Return what a search compares, or None for a skip."""
        if not result.tested:
            return None
        return self.costs.state(result) if result.case in cost.CASES else self._seen[id(result)][0]

    def compare(self, old: Result, new: Result) -> Judgement:
        if skip := next((result for result in (new, old) if not result.tested), None):
            where = "one stack" if old.tested or new.tested else "both stacks"
            return NotJudged(f"skipped on {where} ({skip.message})")
        if new.case in cost.CASES:
            return self.costs.compare(old, new)
        agree = self.state(old) == self.state(new)
        if not (agree or _only_values_differ(old, new)):
            return NOISY if self._only_the_wording_varies(old, new) else Different()

        distance = self._baseline.distance(old, new)
        if isinstance(distance, NotJudged):
            if old.failed and new.failed:
                return NOTHING_COMPUTED
            # Unless a job's values were asked for, passing on both stacks is evidence enough.
            return distance if self._baseline.command else Same()
        if agree or distance.ratio <= 1:
            return Same()
        noise = max(self._noise(old), self._noise(new))
        return Different(distance) if distance.ratio > NOISE_FACTOR * noise else NOISY

    def _classify(self, result: Result) -> State:
        """Return the state of the nearest earlier result that is within rounding, or a new one."""
        firsts = self._firsts[result.case]
        alike = [first for first in firsts if _ends_alike(first, result)]
        ratios = self._ratios(result, alike)
        # Metrics that pass are as good as their baseline. What cannot be compared has not moved.
        if alike and (not ratios or (result.metrics.series and not result.failed)):
            return self._seen[id(alike[0])][0]
        if ratios and min(ratios.values()) <= 1:
            return self._seen[min(ratios, key=ratios.__getitem__)][0]
        firsts.append(result)
        return State(passed=not result.failed, number=len(firsts))

    def _noise(self, result: Result) -> float:
        """Return how far the result's repeats are from it, in multiples of the limit."""
        return max(self._ratios(result, self._seen[id(result)][1]).values(), default=0.0)

    def _ratios(self, result: Result, others: list[Result]) -> dict[int, float]:
        """Return the distance from each other result that can be compared, by its id."""
        distances = {id(other): self._baseline.distance(other, result) for other in others}
        return {key: found.ratio for key, found in distances.items() if isinstance(found, Distance)}

    def _only_the_wording_varies(self, old: Result, new: Result) -> bool:
        """Return whether two failures differ in a message that also differs between repeats."""
        if failure.kind(old.signature) != failure.kind(new.signature):
            return False
        return any(
            not same_failure(repeat, result.signature)
            for result in (old, new)
            for repeat in self._seen[id(result)][1]
        )


def _ends_alike(one: Result, other: Result) -> bool:
    return same_failure(other, one.signature) if one.failed else not other.failed


def _only_values_differ(old: Result, new: Result) -> bool:
    """Return whether the results differ in no verdict that a reference or an exit code gave."""
    by_values = all(
        result.signature in UNLIKE_THE_BASELINE or result.violations or not result.failed
        for result in (old, new)
    )
    return by_values or _ends_alike(old, new)
