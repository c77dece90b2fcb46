"""Names the functions behind a finding: those that a job ran and that differ, or that grew."""

from dataclasses import replace
from pathlib import Path

from driftbisect.cache import traces
from driftbisect.environments.contents import Contents
from driftbisect.environments.environment import Environment, NotTheStack
from driftbisect.investigation.findings import Found
from driftbisect.model.finding import ChangedFunction
from driftbisect.util.errors import Unbuildable
from driftbisect.workloads.command.tracing import changed_code, job_trace
from driftbisect.workloads.command.tracing.baseline import TraceBaseline
from driftbisect.workloads.command.tracing.changed_code import WatchedRun


def name_code(found: Found) -> None:
    """Run the job once more on each of the two stacks, and give the finding its changed code."""
    try:
        if found.finding.costs:
            found.finding.changed_code = _that_grew(found)
        elif found.finding.axis == "package":
            found.finding.changed_code = _near_the_divergence(found)
    except (Unbuildable, NotTheStack) as problem:  # the finding stands without it
        found.bisector.prober.recorder.note(f"The functions could not be named. {problem}")


def _that_grew(found: Found) -> list[ChangedFunction]:
    for change in found.finding.changes:
        found.bisector.judge.costs.say_where(change.before, change.after)
    # Each cost's first function comes before any second one.
    ranked = [pair for cost in found.finding.costs for pair in enumerate(cost.functions)]
    grown = {(one.file, one.name): one.diff for _, one in sorted(ranked, key=lambda p: p[0])}
    return [
        ChangedFunction(file=file, function=name, diff=diff)
        for (file, name), diff in grown.items()
        if diff
    ]


def _near_the_divergence(found: Found) -> list[ChangedFunction]:
    prober, baseline, pair = found.bisector.prober, found.bisector.baseline, found.pair
    package, change = found.finding.name, found.finding.changes[0]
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
