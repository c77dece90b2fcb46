"""The releases of one package as an axis, on stacks that both ends of the range can run on."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from packaging.requirements import Requirement

from driftbisect.investigation.narrowing import Narrowing
from driftbisect.model.release import Release
from driftbisect.model.stack import Stack, name_of
from driftbisect.model.variant import Variant
from driftbisect.probes.calibration import calibrate, uses_metrics
from driftbisect.probes.prober import Prober
from driftbisect.stacks.builder import StackBuilder
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.workloads.base import Workload, requirements


@dataclass(frozen=True)
class ReleaseAxis:
    # In version order.
    releases: list[Release]
    # Gives the stack on which to try a release.
    stack: Callable[[Release], Stack]
    # Other packages that belong in the overlay.
    overlay: frozenset[str] = frozenset()

    def variant(self, release: Release) -> Variant:
        # Compiled packages look for each other's libraries in one folder, so they stay in the base.
        if any(other.compiled for other in self.releases):
            return Variant(self.stack(release), self.overlay)
        return Variant(self.stack(release), self.overlay | {release.package})

    def label(self, release: Release) -> str:
        return str(release)


def releases_between(stacks: StackBuilder, package: str, one: str, other: str) -> list[Release]:
    """Return the releases from one version to the other, oldest first and with both ends."""
    ends = stacks.index.release(package, one), stacks.index.release(package, other)
    if ends[0] == ends[1]:
        raise UsageError(
            f"Both ends are {ends[0].version}. For one release, use: check {ends[0].pin}"
        )
    for extra in stacks.options.extra:
        parsed = Requirement(extra)
        if name_of(extra) == ends[0].package and (parsed.specifier or parsed.url):
            raise UsageError(f"--with {extra} holds the very package that is being bisected.")
    stacks.index.require(stacks.options.extra)
    return stacks.index.between(*ends)


def cases_using(stacks: StackBuilder, workload: Workload, release: Release) -> list[str]:
    """Return the cases that name the package, or all if it is only an indirect dependency."""
    named = [c for c, needs in workload.needs.items() if release.package in needs or not needs]
    if named:
        return named
    if not stacks.resolver.brings([*stacks.options.extra, *requirements(workload)], release):
        raise UsageError(
            f"None of the selected cases uses {release.package}. Give your own with --run."
        )
    return list(workload.needs)


def choose_axis(
    stacks: StackBuilder, prober: Prober, releases: list[Release], cases: list[str]
) -> tuple[ReleaseAxis, Narrowing[Release]]:
    """Probe the ends with each way to hold the other packages, until both ends run.

    If no way does that, take the one on which the ends come furthest.
    """
    ends = [releases[0], releases[-1]]
    strategies = stacks.for_range(ends, requirements(prober.workload, cases))
    axes = [ReleaseAxis(releases, strategy.stack) for strategy in strategies]

    def start(axis: ReleaseAxis) -> Narrowing[Release]:
        if not uses_metrics(prober.workload):
            return Narrowing(axis, prober, None)
        return Narrowing(axis, prober, calibrate(prober, str(ends[0]), axis.variant(ends[0])))

    def runs(narrowing: Narrowing[Release], end: Release) -> bool:
        results = narrowing.results(end, cases).values()
        imports = not any(result.cause == "import" for result in results)
        return imports and any(result.state for result in results)

    def progress_at_ends(position: int) -> tuple[int, int]:
        installed = sum(bool(tried[position].results(end, cases)) for end in ends)
        return installed, sum(runs(tried[position], end) for end in ends)

    def working() -> Iterator[int]:
        for position, axis in enumerate(axes):
            with contextlib.suppress(Unbuildable):
                tried[position] = start(axis)
                if all(runs(tried[position], end) for end in ends):
                    yield position

    tried: dict[int, Narrowing[Release]] = {}
    chosen = next(working(), None)
    if chosen is None and not tried:
        return axes[0], start(axes[0])  # raises the reason why there is no baseline
    if chosen is None:
        chosen = max(tried, key=progress_at_ends)
    if chosen:
        prober.recorder.note(
            f"An end does not run with the other packages {strategies[0].description}, "
            f"so they are {strategies[chosen].description}."
        )
    return axes[chosen], tried[chosen]
