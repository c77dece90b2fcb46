"""Answers in one line whether an upgrade is safe, and says what that rests on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from driftbisect.model.finding import Finding
from driftbisect.model.report import Coverage, Difference, Verdict
from driftbisect.reports import costs, phrases
from driftbisect.util.errors import Error
from driftbisect.util.text import count, some

_COUNTED = {**phrases.DIFFERENCES, "accepted": "changed as the matrix file accepts"}


@dataclass(frozen=True)
class Basis:
    """What was judged on both stacks."""

    cases: int
    device: str
    is_a_job: bool
    # The further cases that could not be judged, since they fail on both stacks with no values.
    crashing: int = 0
    is_tiny: bool = False
    has_cost: bool = False

    def __str__(self) -> str:
        job = ": your own job" if self.is_a_job else ", without your own job"
        job += ", in miniature" if self.is_tiny else ""
        job += ", with its time and memory" if self.has_cost else ""
        crashes = f". {self.crashing} more crashed on both stacks" if self.crashing else ""
        return f"{count(self.cases, 'case')} on {self.device}{job}{crashes}"


def verdict(
    name: str,
    basis: Basis,
    differences: Sequence[Difference],
    untested: Sequence[str],
    findings: Sequence[Finding],
) -> Verdict:
    """`untested` are the changed packages that compute, and that nothing has run."""
    of_cost = {d.case: d.change.cost for d in differences if d.change.cost and not d.accepted}
    kinds = Counter(
        "accepted" if d.accepted else d.kind for d in differences if d.case not in of_cost
    )
    counts = [f"{count(kinds[k], 'case')} {verb}" for k, verb in _COUNTED.items() if kinds[k]]
    counts += map(costs.verdict, of_cost.values())
    runner = "your job did not run" if basis.is_a_job else "no case ran"
    if blocking := {found.case for found in differences if found.blocks}:
        blamed = [phrases.release(f) for f in findings if blocking.intersection(f.cases)]
        text = f"NOT SAFE: {', '.join(counts)}"
        text += f"; see {some(list(dict.fromkeys(blamed)))}" if blamed else ""
        text += f". {_not_tested(untested, runner)}" if untested else ""
        return Verdict(name=name, safe=False, text=text)
    if untested:
        return Verdict(name=name, safe=False, judged=False, text=_not_tested(untested, runner))
    seen = f"{', '.join(counts)}, and nothing else differs" if counts else "no difference"
    return Verdict(name=name, safe=True, text=f"SAFE: {seen} in {basis}")


def of_one_stack(name: str, ends: tuple[str, str], coverage: Sequence[Coverage] = ()) -> Verdict:
    """Return the verdict where both ends give the same stack, so that no case need run.

    The `coverage` has the changed packages that the stack lacks.
    """
    if untested := [entry.package for entry in coverage if entry.untested]:
        it = "it" if len(untested) == 1 else "them"
        text = (
            f"NOT TESTED: {', '.join(untested)} changed, and neither stack holds {it} here. Use a "
            f"machine that can run {it}, or {_how_to_waive(untested)}"
        )
        return Verdict(name=name, safe=False, judged=False, text=text)
    text = f"SAFE: no package changed from {ends[0]} to {ends[1]}"
    if coverage:
        text += f", except for what is left out: {some([entry.package for entry in coverage])}"
    return Verdict(name=name, safe=True, text=text)


def no_answer(name: str, error: Error) -> Verdict:
    """Return the verdict of a comparison that ended with this error."""
    first, *rest = str(error).splitlines()
    cause = [line.strip() for line in rest[:1] if first.endswith(":")]
    text = " ".join(["NO ANSWER:", first, *cause])
    return Verdict(name=name, safe=False, judged=False, text=text)


def _not_tested(packages: Sequence[str], runner: str) -> str:
    it = "it" if len(packages) == 1 else "them"
    return (
        f"NOT TESTED: {', '.join(packages)} changed, and {runner} {it}. Give a job that uses {it} "
        f"with --run, or {_how_to_waive(packages)}"
    )


def _how_to_waive(packages: Sequence[str]) -> str:
    it = "it" if len(packages) == 1 else "them"
    names = ", ".join(f'"{package}"' for package in packages)
    return f"waive {it} with --untested or, in the cell, untested = [{names}]"
