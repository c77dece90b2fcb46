"""The releases of one package as an axis, on stacks that both ends of the range can run on."""

from collections.abc import Callable
from dataclasses import dataclass

from packaging.requirements import Requirement

from driftbisect.investigation.bisector import Bisector
from driftbisect.model.release import Release
from driftbisect.model.stack import Stack, name_of
from driftbisect.model.variant import Variant
from driftbisect.probes.calibration import NoBaseline, calibrate
from driftbisect.probes.prober import Prober
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.holding import HoldingStrategy
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.workloads.base import Workload, requirements, usual_cases


@dataclass(frozen=True)
class ReleaseAxis:
    # In version order.
    releases: list[Release]
    # Gives the stack on which to try a release.
    stack: Callable[[Release], Stack]
    # Other packages that belong in the overlay.
    overlay: frozenset[str] = frozenset()

    def variant(self, release: Release) -> Variant:
        package = frozenset([release.package])
        # Compiled packages look for each other's libraries in one folder, so they stay in the base.
        is_compiled = any(other.compiled for other in self.releases)
        overlay = self.overlay if is_compiled else self.overlay | package
        # With an overlay, the package has been blamed already, whether it is imported or not.
        subjects = frozenset() if self.overlay else package
        return Variant(self.stack(release), overlay, subjects=subjects)

    def label(self, release: Release) -> str:
        return str(release)


def releases_between(stacks: StackBuilder, package: str, one: str, other: str) -> list[Release]:
    """Return the releases from one version to the other, oldest first and with both ends."""
    ends = stacks.index.release(package, one), stacks.index.release(package, other)
    if ends[0] == ends[1]:
        raise UsageError(
            f"Both ends are {ends[0].version}. For one release, use: check {ends[0].pin}"
        )
    host_meets = stacks.sources.host_meets
    for extra in stacks.options.extra:
        parsed = Requirement(extra)
        if name_of(extra) == ends[0].package and (parsed.specifier or parsed.url):
            raise UsageError(f"--with {extra} holds the very package that is being bisected.")
    stacks.index.require([r for r in stacks.options.extra if not host_meets(Requirement(r))])
    return stacks.index.between(*ends)


class UnusedPackage(UsageError):
    """No selected case needs the package, directly or through another."""


def cases_using(stacks: StackBuilder, workload: Workload, release: Release) -> list[str]:
    """Return the cases that name the package, or all if it is only an indirect dependency."""
    cases = usual_cases(workload, [release.package, *map(name_of, stacks.options.extra)])
    needs = {case: workload.cases[case].needs for case in cases}
    named = [case for case in cases if release.package in needs[case] or not needs[case]]
    if named:
        return named
    if not stacks.resolver.brings([*stacks.options.extra, *requirements(workload)], release):
        raise UnusedPackage(
            f"None of the selected cases uses {release.package}. Give your own with --run."
        )
    return cases


@dataclass(frozen=True)
class ReleaseRange:
    """A release axis whose ends have been probed."""

    axis: ReleaseAxis
    bisector: Bisector[Release]
    # With those that were found on the stack of the first end.
    cases: list[str]

    @property
    def ends(self) -> tuple[Release, Release]:
        return self.axis.releases[0], self.axis.releases[-1]

    def ends_that_install(self) -> int:
        return sum(bool(self.bisector.results(end, self.cases)) for end in self.ends)

    def runs_at(self, end: Release) -> bool:
        """Return whether the end can be imported, and some case can be tested on it."""
        results = self.bisector.results(end, self.cases).values()
        imports = not any(result.cause == "import" for result in results)
        return imports and any(result.tested for result in results)


def probe_ends(
    stacks: StackBuilder, prober: Prober, releases: list[Release], cases: list[str]
) -> ReleaseRange:
    """Try each way to hold the other packages, until both ends run.

    If no way does that, take the one on which the ends come furthest.
    """
    strategies = stacks.for_range([releases[0], releases[-1]], requirements(prober.workload, cases))
    tried: dict[HoldingStrategy, ReleaseRange] = {}
    problems = []
    for strategy in strategies:
        try:
            tried[strategy] = found = _start(prober, ReleaseAxis(releases, strategy.stack), cases)
        except Unbuildable as problem:
            problems.append(problem)
            continue
        found.bisector.evidence.run_together(dict.fromkeys(found.ends, found.cases))
        if all(map(found.runs_at, found.ends)):
            break
    if not tried:
        raise problems[0]

    def progress(strategy: HoldingStrategy) -> tuple[int, int]:
        found = tried[strategy]
        return found.ends_that_install(), sum(map(found.runs_at, found.ends))

    chosen = max(tried, key=progress)
    if chosen is not strategies[0]:
        prober.recorder.note(
            f"An end does not run with the other packages {strategies[0].description}, "
            f"so they are {chosen.description}."
        )
    return tried[chosen]


def _start(prober: Prober, axis: ReleaseAxis, cases: list[str]) -> ReleaseRange:
    """Set up the baseline: the first end or, if that cannot be installed, the last."""
    problems = []
    for end in (axis.releases[0], axis.releases[-1]):
        try:
            variant = axis.variant(end)
            baseline, found = calibrate(prober, str(end), variant), prober.discover(variant, cases)
        except NoBaseline:
            raise
        except Unbuildable as problem:
            prober.recorder.add_unbuildable(str(end), str(problem))
            problems.append(f"{end} cannot be installed, so it cannot be an end.\n{problem}")
        else:
            return ReleaseRange(axis, Bisector(axis, prober, baseline), found)
    raise Unbuildable(problems[0])
