"""Lists the changed functions that two runs called, the nearest to their divergence first."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from driftbisect.model.finding import ChangedFunction
from driftbisect.workloads.command.tracing import function_sources, gaps
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key

MOST_FUNCTIONS = 30
# A function by its file, from the folder of packages on, and its name.
Function = tuple[str, str]


@dataclass(frozen=True)
class _Call:
    # Counted in records of the trace, from the one that differs.
    start: int
    end: float
    # The class of the module that was being built or run.
    module: str
    result: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class WatchedRun:
    trace: JobTrace
    # The file that `environments/startup/tracing/function_calls.py` wrote.
    calls: Path
    # The package's files of code, by their paths from the folder of packages on.
    files: Mapping[str, Path]


def rank(runs: Sequence[WatchedRun], place: Key | None) -> list[ChangedFunction]:
    """`place` is the first record that differs between the old run and the new one."""
    calls = [dict(_calls(run, place)) for run in runs]
    module = _class_at(runs[-1].trace, place)
    limit = max(gaps.FLOOR, gaps.coarsest(*(run.trace for run in runs)))
    ranked = []
    for file, name in sorted(calls[0].keys() | calls[1].keys()):
        if diff := function_sources.diff(name, *(run.files.get(file) for run in runs)):
            own = [one.get((file, name), []) for one in calls]
            changed = ChangedFunction(file=file, function=name, diff=diff)
            ranked.append((_remoteness(own, module, limit), changed))
    return [changed for _, changed in sorted(ranked, key=lambda one: one[0])][:MOST_FUNCTIONS]


def _remoteness(calls: Sequence[list[_Call]], module: str, limit: float) -> tuple[float, ...]:
    """Return what to sort by. A likely cause ran in time, returned something else, and ran near."""
    earlier = [call for own in calls for call in own if call.start <= 0]
    if not earlier:
        return (math.inf,)
    differing = [
        call
        for old, new in zip(*calls, strict=False)
        if old.start <= 0 and _returns_differ(old, new, limit)
        for call in (old, new)
    ]
    # A function that only one release calls can return nothing else, and may still be the cause.
    evidence = 0 if differing else 2 if all(calls) else 1
    return min(
        (evidence, not module or call.module != module, max(-call.start, call.end), call.end)
        for call in differing or earlier
    )


def _returns_differ(old: _Call, new: _Call, limit: float) -> bool:
    return any(
        not math.isclose(value, new.result[name], rel_tol=limit)
        for name, value in old.result.items()
        if name in new.result and not math.isnan(value)
    )


def _calls(run: WatchedRun, place: Key | None) -> Iterator[tuple[Function, list[_Call]]]:
    now = _position(run.trace, place)
    names = {str(path): file for file, path in run.files.items()}
    returned, unfinished = defaultdict(list), dict[Function, list[_Call]]()
    # A process that was killed may have left half a line.
    for line in run.calls.read_bytes().split(b"\n")[:-1] if run.calls.exists() else ():
        call = json.loads(line)
        file = names.get(call["file"])
        if file and (name := function_sources.name_at(run.files[file], call["line"])):
            start, end = call["start"] - now, call.get("end", math.inf) - now
            found = _Call(start, end, call["module"], call.get("result", {}))
            if "end" in call:
                returned[file, name].append(found)
            else:
                unfinished.setdefault((file, name), [found])
    yield from (unfinished | returned).items()


def _position(trace: JobTrace, place: Key | None) -> int:
    """Return the record's position or, if only the other run has it, the end of its step."""
    if place is None:
        return len(trace.records)
    if place.kind == "settings":
        own = [r for key, r in trace.of_kind("settings") if key[:2] == place[:2]]
        return own[0].position if own else len(trace.records)
    if place in trace.records:
        return trace.records[place].position
    earlier = (
        r for k, r in trace.records.items() if k.process == place.process and k.step <= place.step
    )
    return max((record.position for record in earlier), default=0)


def _class_at(trace: JobTrace, place: Key | None) -> str:
    if place is None or place.plain_kind not in ("output", "gradient", "weight"):
        return ""
    name = place.module or ""
    classes = (record.facts["classes"] for _, record in trace.of_kind("model"))
    return next((str(own[name]) for own in classes if name in own), "")
