"""The `bisect` command: settles what to search, on which stacks, and says what the answer omits."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from ..ends import cases_using, suspect_for
from ..errors import Error, UsageError
from ..index import Release
from ..investigation import Investigation, Suspect
from ..lab import Lab, Results
from ..stacks import name_of
from ..text import count, last_lines, some
from ..work import Work, requirements

MOST_LISTED = 5


def bisect(lab: Lab, work: Work, package: str, one: str, other: str) -> int:
    releases = releases_between(lab, package, one, other)
    ends = [releases[0], releases[-1]]
    lab.report.title = f"{ends[0].package} {ends[0].version} -> {ends[1].version}"
    cases = cases_using(lab, work, ends[1])

    investigation = Investigation(lab, work)
    suspect = suspect_for(investigation, releases, requirements(work, cases), cases)
    first, last = (investigation.probe(suspect, end, cases) for end in ends)
    try:
        _require_comparable(lab, ends, first, last)
        investigation.narrow(suspect, first, last)
    finally:
        if first and last:
            lab.report.setting = _setting(lab, work, suspect)
    _note_limits(lab, ends, first, last)
    for finding in lab.report.findings if lab.supply.wheelhouse else []:
        if finding.untested:
            lab.report.note(
                f"To narrow it further, prefetch and bisect {finding.package} {finding.before} "
                f"{finding.after}."
            )
    if investigation.doubts:
        raise Error("\n".join(investigation.doubts))
    return 0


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


def _require_comparable(lab: Lab, ends: Sequence[Release], first: Results, last: Results) -> None:
    for end, results in zip(ends, (first, last), strict=True):
        name = f"{end.package} {end.version}"
        if not results:
            problems = [probe.problem for probe in lab.report.probes if probe.name == name]
            raise Error(f"{name} cannot be installed, so it cannot be an end.\n{problems[0]}")
        if not any(result.state for result in results.values()):
            example = next(iter(results.values()))
            reason = f"{example.message}\n{last_lines(example.log)}".strip()
            raise Error(f"Nothing could be tested on {name}, so it cannot be an end: {reason}")
    if not any(first[case].state and last[case].state for case in first):
        raise Error("No case could be tested at both ends.")


def _setting(lab: Lab, work: Work, suspect: Suspect) -> str:
    package = suspect.package
    probed = {probe.versions.get(package) for probe in lab.report.probes} - {None}
    first, last = suspect.stack(suspect.releases[0]), suspect.stack(suspect.releases[-1])
    held = [pin for pin in last.main_pins.values() if pin in first.main_pins.values()]
    pythons = " and ".join(dict.fromkeys([first.python, last.python]))
    stack = ", ".join([*held, f"Python {pythons}", str(work.hardware)]).replace("==", " ")
    return f"{len(suspect.releases)} releases, {len(probed)} probed   {stack}"


def _note_limits(lab: Lab, ends: Sequence[Release], first: Results, last: Results) -> None:
    old, new = (end.version for end in ends)
    pairs = [(first[case], last[case]) for case in first]
    if lost := [b for a, b in pairs if a.state and not b.state]:
        lab.report.note(
            f"Lost coverage: {count(len(lost), 'case')} ran at {old} but not at {new} "
            f"({lost[0].message}): {some([result.case for result in lost])}"
        )
    if unmatched := [b.case for a, b in pairs if not a.state and b.failed]:
        lab.report.note(f"Failing at {new}, and skipped at {old}: {some(unmatched)}")

    compared = [(a, b) for a, b in pairs if a.state and b.state]
    failing = [b for a, b in compared if b.failed and a.state == b.state]
    changed = any(a.state != b.state for a, b in compared)
    if not changed:
        verdict = "fail in the same way" if len(failing) == len(compared) else "agree"
        verdict = verdict if failing else "pass"
        lab.report.note(
            f"Nothing changed: both ends {verdict}. That says nothing about the releases between "
            "them, where a bug may come and go, or about other packages. Try an end in the "
            "middle, or bisect another package."
        )
    if failing:
        lines = [f"\n  {result.case}   {result.message}" for result in failing[:MOST_LISTED]]
        lab.report.note(
            f"{count(len(failing), 'case')} failed in the same way at both ends:{''.join(lines)}",
            "" if changed else last_lines(failing[0].log),
        )
    if all(a.cause == b.cause == "import" for a, b in compared):
        raise Error("Neither end can be imported on any stack tried. Hold a package with --with.")
