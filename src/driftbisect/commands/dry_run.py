"""What --dry-run says: the stacks, probes, downloads and disk that a command would need."""

import math
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence

from driftbisect.model.library import well_known
from driftbisect.model.recorder import Recorder
from driftbisect.model.release import Release
from driftbisect.model.stack import (
    PYTHON,
    Pair,
    Stack,
    is_url,
    unbuilt_changes,
    upgrade_changes,
)
from driftbisect.packages.sources import PackageSources
from driftbisect.probes.calibration import needs_baseline
from driftbisect.probes.prober import Prober
from driftbisect.search import evidence
from driftbisect.search.sequential import FEWEST_TURNS
from driftbisect.stacks.builder import StackBuilder
from driftbisect.util import paths
from driftbisect.util.text import count, some
from driftbisect.workloads.base import requirements
from driftbisect.workloads.command.baseline import FEWEST_RUNS, MOST_RUNS
from driftbisect.workloads.command.options import COST_RUNS
from driftbisect.workloads.command.tracing import baseline as tracing

_MOST_PINS = 8
# An environment with torch takes this many times the size of its downloads.
_UNPACKED = 1.9


def of_stack(stacks: StackBuilder, prober: Prober, name: str, stack: Stack) -> None:
    note = prober.recorder.note
    note(_describe(name, stack))
    note(_probes(prober, f"1 for {name}, with {count(len(prober.workload.cases), 'case')}"))
    note(_downloads(stacks.sources, prober.environments.installed(), [stack]))


def of_range(
    stacks: StackBuilder,
    prober: Prober,
    releases: Sequence[Release],
    cases: Sequence[str],
    every: bool,
) -> None:
    """Describe a bisect or, with `every`, a scan.

    Only the ends are resolved, since resolving a source release means building it.
    """
    note = prober.recorder.note
    ends, between = [releases[0], releases[-1]], releases[1:-1]
    strategy = stacks.for_range(ends, requirements(prober.workload, cases))[0]
    versions = [f"{r.version}{' (yanked)' if r.yanked else ''}" for r in releases]
    note(f"{count(len(releases), 'release')}: {', '.join(versions)}")
    at_ends = [strategy.stack(end) for end in ends]
    for end, stack in zip(ends, at_ends, strict=True):
        note(_describe(str(end), stack))

    inner = len(between) if every else _halvings(len(releases) - 1)
    confirming = _confirming_probes(prober)
    for_each_further = confirming if every else inner + confirming
    how_many = (
        f"{2 + inner + confirming} if one release changed the result "
        f"(2 ends, {inner} between, "
        f"{confirming} to confirm), and up to {for_each_further} for each further one. "
        f"A probe runs up to {count(len(cases), 'case')}"
    )
    note(_probes(prober, how_many))
    alone = [Stack(at_ends[0].recipe, {r.package: str(r.version)}) for r in between]
    note(_downloads(stacks.sources, prober.environments.installed(), [*at_ends, *alone]))


def of_upgrade(
    stacks: StackBuilder,
    prober: Prober,
    names: tuple[str, str],
    pair: Pair,
    waived: Collection[str],
) -> None:
    note, cases = prober.recorder.note, prober.workload.cases
    of_changes(prober.recorder, pair, waived)
    for name, stack in zip(names, pair, strict=True):
        note(_describe(name, stack))
    note(f"On each stack, {count(len(cases), 'case')}:", "\n".join(cases))
    note(_probes(prober, "2 if nothing differs. A difference takes more, to confirm and blame it"))
    note(_downloads(stacks.sources, prober.environments.installed(), pair))


def of_changes(recorder: Recorder, pair: Pair, waived: Collection[str]) -> None:
    """List each changed package with both versions, also where the stacks go without it."""
    lines, unbuilt = [], unbuilt_changes(pair)
    for name, (before, after) in upgrade_changes(pair).items():
        line = f"{'Python' if name == PYTHON else name} {before} -> {after}"
        fate = "waived" if name in waived else "nothing can run it"
        lines.append(f"{line}, which the stacks lack: {fate}" if name in unbuilt else line)
    recorder.note("Changed:" if lines else "No package changed.", "\n".join(lines))


def of_blame(
    stacks: StackBuilder, prober: Prober, compared: Mapping[str, Stack], changed: Sequence[str]
) -> None:
    note = prober.recorder.note
    for name, stack in compared.items():
        note(_describe(name, stack))
    note(f"Changed: {', '.join(changed)}")
    probes = 2 + _halvings(max(1, len(changed))) + _confirming_probes(prober)
    how_many = (
        f"about {probes} if one package is to blame, and one more for each halving of its releases"
    )
    note(_probes(prober, how_many))
    note(_downloads(stacks.sources, prober.environments.installed(), compared.values()))


def _describe(name: str, stack: Stack) -> str:
    pins = stack.main_pins
    first = sorted(pins, key=lambda package: package not in well_known())
    main = [*(pins[package] for package in first[:_MOST_PINS]), f"Python {stack.python}"]
    return f"The stack of {name}: {', '.join(main)}; {count(len(stack.versions), 'package')} in all"


def _confirming_probes(prober: Prober) -> int:
    """Return how many further runs of its two ends a steady boundary takes."""
    is_seeded = all(case.is_seeded for case in prober.workload.cases.values())
    runs = evidence.FEWEST_RUNS if is_seeded else evidence.CONFIRMING_RUNS
    return 2 * (runs - 1)


def _probes(prober: Prober, how_many: str) -> str:
    text = f"Probes: {how_many}."
    if any(case.discovers_more for case in prober.workload.cases.values()):
        text += " More cases are found once a stack is installed."
    if prober.workload.job.is_traced:
        text += f" A baseline takes {tracing.FEWEST_RUNS} to {tracing.MOST_RUNS} runs."
    elif needs_baseline(prober.workload):
        text += f" A baseline takes {FEWEST_RUNS} runs if they are identical, else {MOST_RUNS}."
    if prober.workload.job.cost:
        most = prober.workload.job.cost_runs or COST_RUNS
        text += f" For --cost, two stacks run {FEWEST_TURNS} to {most} more times each."
    if prober.options.repeat > 1:
        text += f" Each probe takes up to {prober.options.repeat} runs."
    return text


def _downloads(sources: PackageSources, installed: set[str], stacks: Iterable[Stack]) -> str:
    """Add up the files of the pins that no environment has yet."""
    new = {
        (name, version): stack
        for stack in stacks
        for name, version in stack.versions.items()
        if stack.pin(name) not in installed and not sources.is_from_host(name, version)
    }
    if sources.wheelhouse or not new:
        return "Downloads: none."
    sizes = {key: _size(sources, key[0], stack) for key, stack in new.items()}
    largest = [" ".join(key) for key in sorted(sizes, key=lambda key: -(sizes[key] or 0))]
    size = sum(filter(None, sizes.values()))
    total = f"{count(len(new), 'package')}, {size / 1e6:.0f} MB"
    if unknown := sum(size is None for size in sizes.values()):
        total += f", not counting {unknown} of unknown size"
    free = shutil.disk_usage(paths.cache()).free
    disk = f"Disk: about {size * _UNPACKED / 1e9:.1f} GB more, and {free / 1e9:.0f} GB is free"
    return f"Downloads: at most {total}. The largest first: {some(largest)}. {disk}."


def _size(sources: PackageSources, name: str, stack: Stack) -> int | None:
    if is_url(stack.versions[name]):
        return None
    files = sources.remote.installable(name, stack.versions[name], stack.python, None)
    return files[0].size if files else None


def _halvings(choices: int) -> int:
    return math.ceil(math.log2(choices))
