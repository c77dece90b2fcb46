"""Compares two runs of a job as sharply as it takes, with reruns where their traces are too blunt.

1. If their initial weights differ, both are run again from equal ones.
2. If they then differ in half precision, both are run again in float32. There, rounding is far
   smaller than any fault, and each stack's own rounding error can be measured too.
3. The rules of training say which side is right, if they can.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from driftbisect.model.judgement import Distance, NotJudged
from driftbisect.util.text import count
from driftbisect.workloads.command.tracing import (
    description,
    exact,
    gaps,
    initial_weights,
    job_trace,
    precision,
    sides,
)
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.gaps import Gap, Noise
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key
from driftbisect.workloads.command.tracing.rerun import Rerun, Rerunner
from driftbisect.workloads.command.tracing.sides import Side


class _RerunFailed(Exception):
    pass


def noise_between(pairs: Iterable[tuple[JobTrace, JobTrace]]) -> dict[Key, float]:
    """Return, for each tensor, the widest gap between the two runs of any of these pairs."""
    noise = defaultdict[Key, float](float)
    for one, other in pairs:
        for gap in [*exact.differences(one, other), *gaps.measure(one, other, {})]:
            noise[gap.key] = max(noise[gap.key], gap.size)
    return dict(noise)


class RunComparison:
    def __init__(
        self, traces: tuple[str, str], noise: Noise, rerun: Rerunner, tolerance: float | None
    ) -> None:
        """`noise` is that between runs of one stack. A `tolerance` is a share that never counts."""
        self._traces, self._rerun = traces, rerun
        self._floor = max(gaps.FLOOR, tolerance or 0.0)
        self.notes: list[str] = []
        # The way of running that shows the difference best, and where it shows.
        self.shown_by = Rerun()
        self.first: Gap | None = None
        self._doubt = ""

        runs = [job_trace.stored(name) for name in traces]
        runs, changed_weights = self._from_equal_weights(runs)
        pairs = [TracePair(runs[0], runs[1], noise, self._floor)]
        is_blunt = self._floor < 2 * gaps.coarsest(*runs)
        is_open = not (pairs[0].is_identical or _is_settled(pairs[0]))
        if is_blunt and is_open and (wide := self._in_float32(must_be_sure=not pairs[0].first)):
            errors = precision.own_errors(pairs[0], wide)
            both = {
                key: max(noise.get(key, 0.0), errors.get(key, 0.0)) for key in {*noise, *errors}
            }
            pairs = [TracePair(runs[0], runs[1], both, self._floor), wide]
        self.notes += description.notes(pairs[-1])
        self.distance = self._judge(pairs, changed_weights)

    def _judge(self, pairs: list[TracePair], changed_weights: list[Gap]) -> Distance | NotJudged:
        side = sides.decide(pairs)
        # Within one step, float32 shows the place better.
        firsts = [(pair, pair.first) for pair in reversed(pairs) if pair.first]
        found = min(firsts, key=lambda one: one[1].moment[:2], default=None)
        only_in_half = len(pairs) == 2 and not pairs[1].first and not (found and found[1].detail)
        if only_in_half and (change := precision.changed_error(*pairs)):
            found = pairs[0], change
            if not side.reason and precision.has_only_improved(pairs[0], pairs[1], change):
                side = Side("new", "the later run rounds less, and is the same in float32")
        for gap in changed_weights[:1]:
            side = side if side.right == "old" else Side(None, side.reason)
            if found:
                self.notes.append(f"The initial weights differ too: {gap.detail or gap.key.name}.")
            found = found or (pairs[0], gap)

        if side.right == "new" and self._doubt:
            # Half precision could hide a second change behind the fix.
            return NotJudged(self._doubt)
        if found:
            pair, self.first = found
            self.shown_by = replace(self.shown_by, float32=pair is not pairs[0])
            distance = description.distance_at(pair, self.first)
            distance.message = ". ".join(filter(None, [distance.message, _sentence(side.reason)]))
            distance.right_side = side.right
            return distance
        if side.right == "old":
            return Distance(size=None, limit=self._floor, message=side.reason, right_side="old")
        return self._agreement(pairs[0], pairs[-1], side)

    def _agreement(self, runs: TracePair, pair: TracePair, side: Side) -> Distance | NotJudged:
        """Judge `runs` in which no gap matters. The `pair` is the sharpest that there is."""
        if self._doubt:
            return NotJudged(self._doubt)
        if pair.sampled_apart and not pair.sampled_apart.is_followed:
            return NotJudged("generated other tokens on each stack, which rounding may explain")
        if job_trace.STALLED in runs.new.notes and _gets_further(runs.old, runs.new):
            return NotJudged(
                f"stood still after step {runs.new.steps}, where the earlier run went on. It may "
                "hang. To give it more time, add --follow"
            )
        if not pair.compares_a_model:
            return NotJudged("left no tensor that can be compared")
        if side.reason:
            return Distance(
                size=None, limit=self._floor, message=side.reason, right_side=side.right
            )
        return description.distance(pair)

    def _from_equal_weights(self, runs: list[JobTrace]) -> tuple[list[JobTrace], list[Gap]]:
        """Return runs that start alike, and the initial weights that have really changed."""
        keys = initial_weights.differing(*runs)
        if not keys:
            return runs, []
        how = Rerun(redraws=initial_weights.redraws(runs[0], keys))
        try:
            reruns = self._reruns(how)
        except _RerunFailed as failure:
            self.notes.append(f"The job could not be run from equal weights: {failure}.")
            return runs, []
        self.shown_by = how
        changed = list(initial_weights.changes(runs, reruns, keys))
        if reordered := len({key.name for key in keys} - {gap.key.name for gap in changed}):
            self.notes.append(
                f"{count(reordered, 'initial weight')} got other random numbers from the same "
                "distribution. So both stacks were run again from equal weights."
            )
        return reruns, changed

    def _in_float32(self, must_be_sure: bool) -> TracePair | None:
        """If they `must_be_sure`, reruns that differ are repeated, which shows their own noise."""
        how = replace(self.shown_by, float32=True)
        try:
            old, new = self._reruns(how)
            if gaps.coarsest(old, new):
                raise _RerunFailed("some of it still computes in half precision")
            pair = TracePair(old, new, {}, self._floor)
            if pair.first and must_be_sure:
                noise = noise_between(zip((old, new), self._reruns(how, 2), strict=True))
                pair = TracePair(old, new, noise, self._floor)
        except _RerunFailed as failure:
            self._doubt = (
                f"cannot be run in float32 ({failure}), and half precision may hide a fault. To "
                "accept gaps of its size, add --tolerance 2%"
            )
            return None
        note = "The runs differ in half precision, so both were run again in float32"
        # In the same time, those may come less far.
        reach = "" if old.exited and new.exited else f", up to step {min(old.steps, new.steps)}"
        self.notes.append(f"{note}{reach}.")
        return pair

    def _reruns(self, how: Rerun, attempt: int = 1) -> list[JobTrace]:
        traces = []
        for name in self._traces:
            result = self._rerun(name, how, attempt)
            if not result.trace:
                raise _RerunFailed(result.message)
            traces.append(job_trace.stored(result.trace))
        return traces


def _is_settled(pair: TracePair) -> bool:
    """Return whether the runs are equal bit for bit up to a difference that no fix explains."""
    first = pair.first
    if not first or any(gap.size for gap in pair.gaps if gap.moment < first.moment):
        return False
    return first.size == math.inf and sides.decide([pair]).right != "new"


def _gets_further(one: JobTrace, other: JobTrace) -> bool:
    went_on = one.steps > other.steps or len(one.exited) > len(other.exited)
    return went_on and job_trace.STALLED not in one.notes


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
