"""A trace as the rules read it: the ranks that train together, and their whole tensors."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key, Record

Sketch = tuple[float, ...]


class Broken(NamedTuple):
    step: int
    message: str


class DoesNotApply(Exception):
    """The rule cannot be judged for this job. The text says why."""


class Training:
    def __init__(self, trace: JobTrace, processes: Sequence[str], ranks: int) -> None:
        """The `processes` are in the order of their ranks, of which there should be `ranks`."""
        self.trace, self.processes, self._ranks = trace, processes, ranks

    @classmethod
    def all_of(cls, trace: JobTrace) -> list["Training"]:
        """A process in no process group trains alone."""
        groups = defaultdict(list)
        for key, record in sorted(trace.of_kind("process"), key=lambda item: item[0].rank):
            ranks = record.facts["ranks"]
            groups[key.program if ranks > 1 else key.process, ranks].append(key.process)
        stepping = {key.process for key, _ in trace.of_kind("settings")}
        return [cls(trace, own, n) for (_, n), own in groups.items() if stepping.intersection(own)]

    def records(self, *kinds: str) -> list[tuple[Key, Record]]:
        """Return the records of these kinds from the steps that were traced in full."""
        found = self.trace.of_kind(*kinds)
        return [(k, r) for k, r in found if k.process in self.processes and not r.is_followed]

    def listed(self, fact: str) -> list[Any]:
        """Return what the models list under this name, such as their "frozen" parameters."""
        return [one for _, record in self.records("model") for one in record.facts[fact]]

    def settings(self, key: Key, group: str) -> Any:
        """Return the facts about an optimizer's group, in the process and the step of the key."""
        return self.trace.records[key._replace(kind="settings", name=group, repeat=0)].facts

    @functools.cached_property
    def steps(self) -> list[int]:
        """The traced steps that every process has finished."""
        finished = defaultdict(set)
        for key, _ in self.records("update"):
            finished[key.step].add(key.process)
        return sorted(step for step, own in finished.items() if len(own) == len(self.processes))

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        """The number of values of each whole parameter, which is that of its gradient."""
        return {key.name: record.count for key, record in self.records("gradient")}

    def copies(self, kind: str, step: int, name: str) -> list[Sketch]:
        """Return the sketch of each whole copy of a parameter's tensor that the ranks hold.

        Shards follow each other in the order of the ranks. If they do not add up, there is none.
        """
        keys = [Key(process, step, kind, name, "", 0) for process in self.processes]
        parts = [self.trace.records[key] for key in keys if key in self.trace.records]
        copies, shards, start = [], list[Sketch](), 0
        for part in parts:
            # The shard's first value belongs to the sum that its place in the whole gives.
            turn = -start % len(part.sketch) if part.sketch else 0
            shards.append(part.sketch[turn:] + part.sketch[:turn])
            start += part.count
            if start == self.sizes.get(name):
                copies.append(total(shards))
                shards, start = [], 0
        return [] if shards else copies

    @functools.cached_property
    def replicated(self) -> list[str]:
        """The parameters that are the same on every rank, or should be. Experts are not."""
        if len(self.processes) != self._ranks:
            raise DoesNotApply(f"only {len(self.processes)} of {self._ranks} ranks were traced")
        experts = set(self.listed("experts"))
        names = [name for name in self.sizes if name not in experts]
        if self._ranks > 1 and self._is_model_parallel(names):
            raise DoesNotApply("the ranks hold different parts of the model")
        return names

    def initial_copies(self, name: str) -> list[Sketch]:
        return next(filter(None, (self.copies("weight", step, name) for step in self.steps)), [])

    def _is_model_parallel(self, names: Sequence[str]) -> bool:
        if any(record.facts.get("is_sliced") for _, record in self.records("model", "gradient")):
            return True
        trained = defaultdict(set)
        for key, record in self.records("model"):
            trained[key.process].update(record.facts["trained"])
        if any(own != trained[self.processes[0]] for own in trained.values()):
            return True
        # Copies that start apart are slices, unless the ranks give them all the same gradient.
        return any(
            len(set(self.initial_copies(name))) > 1
            and any(len(set(self.copies("total gradient", s, name))) > 1 for s in self.steps)
            for name in names
        )


def total(sketches: Iterable[Sketch]) -> Sketch:
    return tuple(map(sum, zip(*sketches, strict=True)))


def apart(sketches: Sequence[Sketch]) -> float:
    """Return how far the furthest is from the first, relative to the longest."""
    longest = max(math.hypot(*sketch) for sketch in sketches)
    return max(math.dist(sketches[0], sketch) for sketch in sketches) / (longest or 1.0)
