"""Finds the functions that a traced job ran, and that differ between two releases."""

from dataclasses import replace
from pathlib import Path

from driftbisect.cache import traces
from driftbisect.environments.contents import Contents
from driftbisect.environments.environment import Environment
from driftbisect.model.finding import Change, ChangedFunction
from driftbisect.model.stack import Pair
from driftbisect.probes.baseline import Baseline
from driftbisect.probes.prober import Prober
from driftbisect.workloads.command.tracing import changed_code, job_trace
from driftbisect.workloads.command.tracing.baseline import TraceBaseline
from driftbisect.workloads.command.tracing.changed_code import WatchedRun


def changed_functions(
    prober: Prober, baseline: Baseline, package: str, change: Change, pair: Pair
) -> list[ChangedFunction]:
    """Run the job once more on each of the two stacks, to see which functions it calls."""
    old, new = change.before.trace, change.after.trace
    if not (isinstance(baseline.command, TraceBaseline) and old and new):
        return []
    comparison, runs = baseline.command.compare(old, new), []
    place = comparison.first.key if comparison.first else None
    for stack in pair:
        environment = prober.environment_of(stack)
        files = _python_files(environment, package)
        watched = tuple(sorted({str(path.parent) for path in files.values()}))
        how = replace(comparison.shown_by, watched=watched, last_step=place.step if place else 1)
        result = prober.reruns.on(f"{package} {stack.version_of(package)}", environment, how)
        if not result.trace:
            return []
        calls = job_trace.calls_file(traces.location(result.trace), place.rank if place else 0)
        runs.append(WatchedRun(job_trace.stored(result.trace), calls, files))
    return changed_code.rank(runs, place)


def _python_files(environment: Environment, name: str) -> dict[str, Path]:
    """Return the package's files, by their paths from the folder of packages on."""
    package = environment.packages().get(name)
    found: dict[str, Path] = {}
    for path in Contents.of(name, package).code if package else ():
        if path.is_dir():
            found |= {str(file.relative_to(path)): file for file in path.rglob("*.py")}
        elif path.suffix == ".py":
            found[str(path).rpartition("site-packages/")[2]] = path
    return found
