"""Before a search: its releases, the cases that concern them, and stacks on which both ends run."""

import contextlib

from packaging.requirements import Requirement

from .calibration import calibrate
from .errors import Unbuildable, UsageError
from .index import Release
from .investigation import Investigation, Suspect
from .lab import Lab
from .plans import plans
from .stacks import name_of
from .work import Work, requirements


def releases_between(lab: Lab, package: str, one: str, other: str) -> list[Release]:
    ends = lab.index.release(package, one), lab.index.release(package, other)
    if ends[0] == ends[1]:
        raise UsageError(
            f"Both ends are {ends[0].version}. For one release, use: check {ends[0].pin}"
        )
    for extra in lab.options.extra:
        parsed = Requirement(extra)
        if name_of(extra) == ends[0].package and (parsed.specifier or parsed.url):
            raise UsageError(f"--with {extra} holds the very package that is being bisected.")
    lab.index.require(lab.options.extra)
    return lab.index.between(*ends)


def cases_using(lab: Lab, work: Work, release: Release) -> list[str]:
    """By name, or else through another package's requirements."""
    named = [case for case, needs in work.needs.items() if release.package in needs or not needs]
    if named:
        return named
    users = [*lab.options.extra, *requirements(work, list(work.needs))]
    if not lab.resolver.brings(users, release):
        raise UsageError(
            f"None of the selected cases uses {release.package}. Give your own with --run."
        )
    return list(work.needs)


def suspect_for(
    investigation: Investigation,
    releases: list[Release],
    needs: list[str],
    cases: list[str],
) -> Suspect:
    """On the first plan where both ends run. Failing that, an end is broken on any stack."""
    lab, ends = investigation.lab, [releases[0], releases[-1]]
    choices = plans(lab, ends, needs)
    suspects = [Suspect(releases, plan.stack) for plan in choices]

    def set_baseline(suspect: Suspect) -> None:
        if lab.options.metrics:
            calibrate(
                lab, investigation.work, str(ends[0]), suspect.stack(ends[0]), suspect.overlaid
            )

    def runs(suspect: Suspect, end: Release) -> bool:
        try:
            set_baseline(suspect)
        except Unbuildable:
            return False
        results = investigation.probe(suspect, end, cases).values()
        imports = not any(result.cause == "import" for result in results)
        return imports and any(result.state for result in results)

    def score(suspect: Suspect) -> tuple[int, int]:
        running = sum(runs(suspect, end) for end in ends)
        if lab.options.metrics and not running:
            return 0, 0
        return sum(bool(investigation.probe(suspect, end, cases)) for end in ends), running

    working = (suspect for suspect in suspects if all(runs(suspect, end) for end in ends))
    chosen = next(working, None) or max(suspects, key=score)
    set_baseline(chosen)
    if chosen is not suspects[0]:
        lab.report.note(
            f"An end does not run with the other packages {choices[0].description}, "
            f"so they are {choices[suspects.index(chosen)].description}."
        )
    return chosen


def setting(lab: Lab, work: Work, suspect: Suspect) -> str:
    """One line on how much was probed, and on what was held."""
    probes = [probe for probe in lab.report.probes if suspect.package in probe.versions]
    probed = {probe.versions[suspect.package] for probe in probes}
    held = []
    with contextlib.suppress(Unbuildable):
        first, last = suspect.stack(suspect.releases[0]), suspect.stack(suspect.releases[-1])
        held = [pin for pin in last.main_pins.values() if pin in first.main_pins.values()]
        held.append(f"Python {' and '.join(dict.fromkeys([first.python, last.python]))}")
    stack = ", ".join([*held, str(work.hardware)]).replace("==", " ")
    return f"{len(suspect.releases)} releases, {len(probed)} probed   {stack}"
