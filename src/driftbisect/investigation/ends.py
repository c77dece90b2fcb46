"""Says what the results at the two ends of a search can show, and what they cannot."""

from collections.abc import Sequence
from typing import TypeVar

from driftbisect.investigation.bisector import Bisector
from driftbisect.model.result import UNLIKE_THE_BASELINE
from driftbisect.search.bisection import Boundary
from driftbisect.util.errors import Error
from driftbisect.util.text import count, last_lines, some

T = TypeVar("T")

MOST_SHOWN = 5


def require_comparable(bisector: Bisector[T], ends: Sequence[T], cases: Sequence[str]) -> None:
    """Raise an error unless some case could be tested at both ends."""
    bisector.evidence.run_together(dict.fromkeys(ends, cases))
    first, last = (bisector.results(end, cases) for end in ends)
    for end, results in zip(ends, (first, last), strict=True):
        name = bisector.axis.label(end)
        if not results:
            problem = bisector.problems[end]
            raise Error(f"{name} cannot be installed, so it cannot be an end.\n{problem}")
        if not any(result.tested for result in results.values()):
            example = next(iter(results.values()))
            reason = f"{example.message}\n{last_lines(example.log)}".strip()
            raise Error(f"Nothing could be tested on {name}, so it cannot be an end: {reason}")
    for result in first.values():
        if result.signature in UNLIKE_THE_BASELINE:
            raise Error(
                f"{bisector.axis.label(ends[0])} no longer matches its own baseline, so nothing "
                f"is blamed. Has the machine become busy? {result.message}"
            )
    if not any(first[case].tested and last[case].tested for case in first):
        raise Error("No case could be tested at both ends.")


def to_blame(bisector: Bisector[T], ends: Sequence[T], cases: Sequence[str]) -> list[str]:
    """Return the cases that got worse or moved. If none did, return those that got better."""
    bisector.evidence.confirm_agreement(ends, cases)
    differing = [case for case in cases if bisector.differs(Boundary(case, ends[0], ends[1], ()))]
    good, bad = (bisector.results(end, differing) for end in ends)
    worse = [case for case in differing if bad[case].failed or not good[case].failed]
    if worse and (better := [case for case in differing if case not in worse]):
        bisector.prober.recorder.note(
            f"Better at the bad end, and not searched for: {some(better)}"
        )
    return worse or differing


def note_limits(
    bisector: Bisector[T], ends: Sequence[T], cases: Sequence[str], advice: str
) -> None:
    """Note the cases that no finding speaks for. The `advice` is given if nothing changed."""
    note = bisector.prober.recorder.note
    old, new = map(bisector.axis.label, ends)
    first, last = (bisector.results(end, cases) for end in ends)
    pairs = [(first[case], last[case]) for case in first]

    if lost := [after for before, after in pairs if before.tested and not after.tested]:
        note(
            f"Lost coverage: {count(len(lost), 'case')} ran at {old} but not at {new} "
            f"({lost[0].message}): {some([result.case for result in lost])}"
        )
    if unmatched := [after.case for before, after in pairs if not before.tested and after.failed]:
        note(f"Failing at {new}, and skipped at {old}: {some(unmatched)}")

    compared = [(before, after) for before, after in pairs if before.tested and after.tested]
    changed = [case for case in first if bisector.differs(Boundary(case, ends[0], ends[1], ()))]
    failing = [after for _, after in compared if after.failed and after.case not in changed]
    if not changed:
        verdict = "fail in the same way" if len(failing) == len(compared) else "agree"
        note(f"Nothing changed: both ends {verdict if failing else 'pass'}. {advice}")
    if failing:
        lines = [f"\n  {result.case}   {result.message}" for result in failing[:MOST_SHOWN]]
        note(
            f"{count(len(failing), 'case')} failed in the same way at both ends:{''.join(lines)}",
            "" if changed else last_lines(failing[0].log),
        )
    if all(before.cause == after.cause == "import" for before, after in compared):
        raise Error("Neither end can be imported on any stack tried. Hold a package with --with.")
