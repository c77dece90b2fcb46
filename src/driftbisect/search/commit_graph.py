"""Finds the commit at which a result changes, in a history that may branch and merge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from driftbisect.search.bisection import Boundary, grouped
from driftbisect.search.evidence import Evidence


class History(Protocol):
    def line(self, commit: str) -> list[str]:
        """The commit and its first parents, newest first."""

    def parents(self, commit: str) -> list[str]: ...


@dataclass(frozen=True)
class Culprit:
    commit: str
    # The earlier release has it, on its release branch, and the later one does not.
    dropped: bool = False
    # The merge that brought it in.
    merge: str | None = None


# By case. There are several where commits between two results cannot be tested.
Culprits = dict[str, tuple[Culprit, ...]]


def locate(
    history: History, evidence: Evidence[str], old: str, new: str, cases: Sequence[str]
) -> Culprits:
    """The route leads from the old commit back to where the two fork, and on to the new one."""
    back, forth = history.line(old), history.line(new)
    shared = len(set(back) & set(forth))
    if not shared:
        return {}
    fork = len(back) - shared
    route = back[: fork + 1] + forth[: len(forth) - shared][::-1]

    def culprits(boundary: Boundary[str]) -> tuple[Culprit, ...]:
        steps = range(route.index(boundary.before), route.index(boundary.after))
        return tuple(Culprit(route[n], True) if n < fork else Culprit(route[n + 1]) for n in steps)

    # A release branch takes fixes from the trunk, so it is searched only if the fork differs.
    at_old, at_fork = evidence.states(old, cases), evidence.states(route[fork], cases)
    on_trunk = [case for case in cases if at_fork[case] == at_old[case]]
    found: Culprits = {}
    for start, own in [(fork, on_trunk), (0, [case for case in cases if case not in on_trunk])]:
        for group in grouped(evidence.settle(route[start:], own).confirmed):
            found |= {boundary.case: culprits(boundary) for boundary in group}
            found |= _inside_merge(history, evidence, group)
    return found


def _inside_merge(
    history: History, evidence: Evidence[str], group: list[Boundary[str]]
) -> Culprits:
    """Where the merged branch alone does not show the change, the merge itself is the culprit."""
    before, merge = group[0].before, group[0].after
    parents = history.parents(merge)
    if len(parents) != 2 or parents[0] != before:
        return {}
    at_tip = evidence.states(parents[1], [boundary.case for boundary in group])
    cases = [case for case, state in at_tip.items() if state == evidence.state(merge, case)]
    return {
        case: tuple(replace(culprit, merge=culprit.merge or merge) for culprit in culprits)
        for case, culprits in locate(history, evidence, before, parents[1], cases).items()
        if not any(culprit.dropped for culprit in culprits)
    }
