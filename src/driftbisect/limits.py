"""What two ends can and cannot show. They are given by name, the earlier one first."""

from collections.abc import Mapping

from .errors import Error
from .lab import Results
from .model import Report
from .text import count, last_lines, some

MOST_LISTED = 5


def require_comparable(report: Report, ends: Mapping[str, Results]) -> None:
    for name, results in ends.items():
        if not results:
            problems = [probe.problem for probe in report.probes if probe.name == name]
            raise Error(f"{name} cannot be installed, so it cannot be an end.\n{problems[0]}")
        if not any(result.state for result in results.values()):
            example = next(iter(results.values()))
            reason = f"{example.message}\n{last_lines(example.log)}".strip()
            raise Error(f"Nothing could be tested on {name}, so it cannot be an end: {reason}")
    first, last = ends.values()
    if not any(first[case].state and last[case].state for case in first):
        raise Error("No case could be tested at both ends.")


def note_limits(report: Report, ends: Mapping[str, Results], advice: str) -> None:
    """The advice is for where nothing changed."""
    (old, first), (new, last) = ends.items()
    pairs = [(first[case], last[case]) for case in first]
    if lost := [b for a, b in pairs if a.state and not b.state]:
        report.note(
            f"Lost coverage: {count(len(lost), 'case')} ran at {old} but not at {new} "
            f"({lost[0].message}): {some([result.case for result in lost])}"
        )
    if unmatched := [b.case for a, b in pairs if not a.state and b.failed]:
        report.note(f"Failing at {new}, and skipped at {old}: {some(unmatched)}")

    compared = [(a, b) for a, b in pairs if a.state and b.state]
    failing = [b for a, b in compared if b.failed and a.state == b.state]
    changed = any(a.state != b.state for a, b in compared)
    if not changed:
        verdict = "fail in the same way" if len(failing) == len(compared) else "agree"
        report.note(f"Nothing changed: both ends {verdict if failing else 'pass'}. {advice}")
    if failing:
        lines = [f"\n  {result.case}   {result.message}" for result in failing[:MOST_LISTED]]
        report.note(
            f"{count(len(failing), 'case')} failed in the same way at both ends:{''.join(lines)}",
            "" if changed else last_lines(failing[0].log),
        )
    if all(a.cause == b.cause == "import" for a, b in compared):
        raise Error("Neither end can be imported on any stack tried. Hold a package with --with.")
