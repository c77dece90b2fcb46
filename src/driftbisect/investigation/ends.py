"""Says what the results at the two ends of a search can show, and what they cannot."""

from collections.abc import Sequence
from typing import TypeVar

from driftbisect.investigation.bisector import Bisector
from driftbisect.model import cost
from driftbisect.model.cost import Cost
from driftbisect.model.judgement import Different, NotJudged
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
        if problem := bisector.problems.get(end):
            raise Error(f"{name} cannot be installed.\n{problem}")
        if not any(result.tested for result in results.values()):
            reasons = (f"{r.message}\n{last_lines(r.log)}".strip() for r in results.values())
            reason = next(reasons, "it gave no result")
            raise Error(f"Nothing could be tested on {name}: {reason}")
    for result in first.values():
        if result.signature in UNLIKE_THE_BASELINE:
            raise Error(
                f"{bisector.axis.label(ends[0])} no longer matches its own baseline, so nothing "
                f"is blamed. Has the machine become busy? {result.message}"
            )
    if not any(first[case].tested and last[case].tested for case in first.keys() & last.keys()):
        raise Error("No case ran on both stacks.")


def record_costs(bisector: Bisector[T], points: Sequence[T], cases: Sequence[str]) -> list[str]:
    """Add to the report what each point costs beside the first. Return why any is not known.

    Where a point is worse in some other way, that is answer enough, and the reason is only noted.
    """
    doubts: list[str] = []
    costs = [case for case in cases if case in cost.CASES]
    recorder, first = bisector.prober.recorder, bisector.results(points[0], costs)
    for point in points[1:] if costs else ():
        name, reasons = bisector.axis.label(point), {}
        results = bisector.results(point, cases)
        boundaries = {case: Boundary(case, points[0], point, ()) for case in results}
        for case in (case for case in costs if case in first and case in results):
            if first[case].tested and results[case].tested:
                found = bisector.judge.costs.cost(first[case], results[case])
                if isinstance(found, Cost):
                    recorder.add_cost(found)
            if isinstance(judgement := bisector.compare(boundaries[case]), NotJudged):
                reasons[judgement.reason] = f"On {name}, {case} {judgement.reason}."
        changes = map(bisector.change, filter(bisector.differs, boundaries.values()))
        if any(change.kind == "regression" for change in changes):
            for reason in reasons.values():
                recorder.note(reason)
        else:
            doubts += reasons.values()
    return doubts


def to_blame(bisector: Bisector[T], ends: Sequence[T], cases: Sequence[str]) -> list[str]:
    """Return the cases that got worse or moved. If none did, return those that got better."""
    bisector.evidence.confirm_agreement(ends, cases)
    differing = [case for case in cases if bisector.differs(Boundary(case, ends[0], ends[1], ()))]
    good, bad = (bisector.results(end, differing) for end in ends)
    changes = {case: bisector.change(Boundary(case, ends[0], ends[1], ())) for case in differing}
    cheaper = [case for case in differing if changes[case].cost and changes[case].kind == "fix"]
    worse = [c for c in differing if (bad[c].failed or not good[c].failed) and c not in cheaper]
    if worse and (better := [case for case in differing if case not in worse]):
        bisector.prober.recorder.note(
            f"Better at the bad end, and not searched for: {some(better)}"
        )
    return worse or differing


def note_limits(
    bisector: Bisector[T], ends: Sequence[T], cases: Sequence[str], advice: str
) -> None:
    """Note the cases that no finding speaks for, and raise an error if none could be judged.

    The `advice` is given if nothing changed.
    """
    note = bisector.prober.recorder.note
    old, new = map(bisector.axis.label, ends)
    first, last = (bisector.results(end, cases) for end in ends)
    judgements = {case: bisector.compare(Boundary(case, ends[0], ends[1], ())) for case in first}
    if all(isinstance(judgement, NotJudged) for judgement in judgements.values()):
        raise nothing_judged(bisector, ends, cases)

    pairs = [(first[case], last[case]) for case in first]
    if lost := [after for before, after in pairs if before.tested and not after.tested]:
        note(
            f"Lost coverage: {count(len(lost), 'case')} ran at {old} but not at {new} "
            f"({lost[0].message}): {some([result.case for result in lost])}"
        )
    if unmatched := [after.case for before, after in pairs if not before.tested and after.failed]:
        note(f"Failing at {new}, and skipped at {old}: {some(unmatched)}")

    changed = [case for case in first if isinstance(judgements[case], Different)]
    failing = [new for old, new in pairs if old.failed and new.failed and new.case not in changed]
    if not changed:
        note(f"Nothing changed: both ends {'agree' if failing else 'pass'}. {advice}")
    if failing:
        lines = [f"\n  {result.case}   {result.message}" for result in failing[:MOST_SHOWN]]
        note(
            f"{count(len(failing), 'case')} failed in the same way at both ends:{''.join(lines)}",
            "" if changed else last_lines(failing[0].log),
        )


def nothing_judged(bisector: Bisector[T], ends: Sequence[T], cases: Sequence[str]) -> Error:
    """Return the error for two ends on which no case is either the same or different."""
    last = bisector.results(ends[1], cases).values()
    if failure := next((result for result in last if result.failed), None):
        advice = " Hold a package with --with." if failure.cause == "import" else ""
        return Error(
            "Both stacks fail before there is anything to compare, so this says nothing about "
            f"what changed: {failure.message}.{advice}\n{last_lines(failure.log)}".strip()
        )
    case = next(result.case for result in last if result.tested)
    judgement = bisector.compare(Boundary(case, ends[0], ends[1], ()))
    assert isinstance(judgement, NotJudged)
    return Error(f"Nothing could be judged: {case} {judgement.reason}.")
