"""Finds the commit at which a result changes, in a history that may branch and merge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from driftbisect.search.bisection import Boundary, grouped
from driftbisect.search.evidence import Evidence, Settled


class History(Protocol):
    """What the search needs to know of a git repository."""

    def line(self, commit: str) -> list[str]:
        """Return the commit and its ancestors, as `git rev-list --first-parent` lists them."""

    def parents(self, commit: str) -> list[str]:
        """Return the commit's parents. Of a merge, the second is the tip of the merged branch."""


@dataclass(frozen=True)
class Culprit:
    """A commit that may have changed the result."""

    commit: str
    # Whether the result changed by losing it: only the older release's branch has the commit.
    dropped: bool = False
    # If it was made on another branch, the merge commit that brought it in.
    merge: str | None = None


# The culprits of each case. A case has several if some of them could not be tested.
Culprits = dict[str, tuple[Culprit, ...]]


def locate(
    history: History, evidence: Evidence[str], old: str, new: str, cases: Sequence[str]
) -> Culprits:
    """Return the commits at which the cases change between the commits `old` and `new`."""
    route, fork = _route(history, old, new)
    if not route:
        return {}

    # Where the fork behaves like `old`, the release branch changed nothing and is left out.
    at_old, at_fork = evidence.states(old, cases), evidence.states(route[fork], cases)
    after_fork = [case for case in cases if at_fork[case] == at_old[case]]
    anywhere = [case for case in cases if case not in after_fork]

    found: Culprits = {}
    for commits, searched_cases in [(route[fork:], after_fork), (route, anywhere)]:
        for group in grouped(evidence.settle(commits, searched_cases).confirmed):
            for boundary in group:
                found[boundary.case] = _culprits(boundary, route, fork)
            found |= _inside_merge(history, evidence, group)
    return found


def boundaries(
    history: History, evidence: Evidence[str], old: str, new: str, case: str
) -> Settled[str]:
    """Return the neighbouring commits between which one case changes, also on merged branches."""
    route, fork = _route(history, old, new)
    if not route:
        return Settled([], [Boundary(case, old, new, ())])
    if evidence.states(route[fork], [case]) == evidence.states(old, [case]):
        route = route[fork:]
    settled = evidence.settle(route, [case])
    confirmed = []
    for boundary in settled.confirmed:
        inside = []
        if tip := _merged_branch(history, evidence, boundary):
            found = boundaries(history, evidence, boundary.before, tip, case).confirmed
            # A merge drops no commit, so one that the branch merely lacks explains nothing.
            inside = [own for own in found if own.before in history.line(own.after)]
        confirmed += inside or [boundary]
    return Settled(confirmed, settled.doubtful)


def _route(history: History, old: str, new: str) -> tuple[list[str], int]:
    """Return the commits to search, and the position of the fork among them.

    `old` may lie on a release branch, and so be no ancestor of `new`. So the route leads from `old`
    back to where the two fork, and from there on to `new`. It is empty if they share no history.
    """
    old_line, new_line = history.line(old), history.line(new)
    shared = len(set(old_line) & set(new_line))
    if not shared:
        return [], 0
    fork = len(old_line) - shared
    only_in_new = new_line[: len(new_line) - shared]
    return [*old_line[: fork + 1], *reversed(only_in_new)], fork


def _merged_branch(
    history: History, evidence: Evidence[str], boundary: Boundary[str]
) -> str | None:
    """If the case changes at a merge, return its branch's tip, provided that shows the change."""
    parents, case = history.parents(boundary.after), boundary.case
    if len(parents) != 2 or parents[0] != boundary.before:
        return None
    at_tip = evidence.states(parents[1], [case])[case]
    return parents[1] if at_tip == evidence.state(boundary.after, case) else None


def _culprits(boundary: Boundary[str], route: list[str], fork: int) -> tuple[Culprit, ...]:
    """Name the commit of each step across the boundary. `fork` is a position in the route."""
    culprits = []
    for position in range(route.index(boundary.before), route.index(boundary.after)):
        if position < fork:  # a step towards the fork takes a commit away
            culprits.append(Culprit(route[position], dropped=True))
        else:
            culprits.append(Culprit(route[position + 1]))
    return tuple(culprits)


def _inside_merge(
    history: History, evidence: Evidence[str], group: list[Boundary[str]]
) -> Culprits:
    """If the group's cases change at a merge, search the commits of the merged branch.

    A case is left out if that branch does not show its change. The merge then stays its culprit.
    """
    before, merge = group[0].before, group[0].after
    parents = history.parents(merge)
    if len(parents) != 2 or parents[0] != before:
        return {}
    tip = parents[1]
    at_tip = evidence.states(tip, [boundary.case for boundary in group])
    cases = [case for case, state in at_tip.items() if state == evidence.state(merge, case)]

    found: Culprits = {}
    for case, culprits in locate(history, evidence, before, tip, cases).items():
        # A merge drops no commit, so one that the branch merely lacks explains nothing.
        if not any(culprit.dropped for culprit in culprits):
            found[case] = tuple(replace(each, merge=each.merge or merge) for each in culprits)
    return found
