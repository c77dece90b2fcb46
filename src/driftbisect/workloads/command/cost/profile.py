"""Reads the samples of `startup/usage/sampler.py`, and charges time and memory to their stacks."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from driftbisect.environments.environment import HOOK, Environment
from driftbisect.model.cost import GPU_ALLOCATED, GPU_RESERVED, MEMORY, TIME
from driftbisect.workloads.command.cost.measures import FEWEST_STEPS
from driftbisect.workloads.command.cost.usage import Usage
from driftbisect.workloads.command.tracing import function_sources


class Function(NamedTuple):
    # From the folder of packages on, or from the job's own folder.
    file: str
    # As in "Class.method".
    name: str


# The running functions, the innermost first. It is empty during an import or a compilation.
Stack = tuple[Function, ...]
Charges = dict[Stack, float]


@dataclass(frozen=True)
class Profile:
    # By case: the seconds of a step or of the whole work, or the bytes that are held at the peak.
    charges: dict[str, Charges] = field(default_factory=lambda: defaultdict(dict))
    # Where the files of its functions lie.
    folders: Sequence[Path] = ()

    def source(self, file: str) -> Path | None:
        return next((top / file for top in self.folders if (top / file).is_file()), None)


class _Sample(NamedTuple):
    time: float
    stack: Stack
    held: float
    gpu: float


def read(folder: Path, usage: Usage, environment: Environment, current: Path) -> Profile | None:
    """Return None unless the run was profiled. It ran in `current`, which is temporary."""
    files = list(folder.glob("*.samples"))
    if not files:
        return None
    commit, packages = environment.variant.commit, environment.package_folders()
    profile = Profile(
        folders=[*packages, commit.checkout / commit.folder if commit else Path.cwd()]
    )

    @functools.cache
    def function(file: str, line: int, name: str) -> Function | None:
        path = current / file
        if path.is_relative_to(HOOK.parents[1]) or file.startswith("<"):
            return None
        top = next((top for top in [*packages, current] if path.is_relative_to(top)), path.parent)
        return Function(str(path.relative_to(top)), function_sources.name_at(path, line) or name)

    def charge(case: str, amounts: Iterator[tuple[Stack, float]]) -> None:
        for stack, amount in amounts:
            if stack:
                profile.charges[case][stack] = profile.charges[case].get(stack, 0.0) + amount

    steps = usage.steps if len(usage.steps) >= FEWEST_STEPS else []
    for file in files:
        samples = list(_samples(file, function))
        # Of a job with steps: the one rank that was timed, with its workers.
        own = [step.span for step in steps if str(step.process) in file.stem.split("-")]
        if own or not steps:
            start, end = (own[0][0], own[-1][1]) if own else (0, float("inf"))
            timed = ((a, b) for a, b in pairwise(samples) if start < b.time <= end)
            charge(TIME, ((b.stack, (b.time - a.time) / (len(steps) or 1)) for a, b in timed))
        charge(MEMORY, _at_the_peak([(sample.stack, sample.held) for sample in samples]))
        for case in (GPU_ALLOCATED, GPU_RESERVED):
            charge(case, _at_the_peak([(sample.stack, sample.gpu) for sample in samples]))
    return profile


def _samples(file: Path, function: Callable[..., Function | None]) -> Iterator[_Sample]:
    stacks: list[Stack] = []
    # A process that was killed may have left half a line.
    for sample in map(json.loads, file.read_bytes().split(b"\n")[:-1]):
        if "frames" in sample:
            stacks.append(tuple(filter(None, (function(*frame) for frame in sample["frames"]))))
        yield _Sample(sample["time"], stacks[sample["stack"]], sample["held"], sample["gpu"])


def _at_the_peak(samples: Sequence[tuple[Stack, float]]) -> Iterator[tuple[Stack, float]]:
    """Yield who has allocated what is held at the peak, if the newest memory is freed first."""
    peak = max(range(len(samples)), key=lambda position: samples[position][1], default=0)
    # Going back from the peak, all that lies above the lowest point so far has been freed since.
    lowest = samples[peak][1] if samples else 0.0
    for (stack, _), (_, before) in pairwise(reversed(samples[: peak + 1])):
        if before < lowest:
            yield stack, lowest - before
            lowest = before
