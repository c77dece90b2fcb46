"""Says, for each package that an upgrade changes, whether the comparison has tested it."""

import re
from collections.abc import Collection, Sequence

from driftbisect.environments.venvs import Environments
from driftbisect.investigation.computing import Packages, computes, imports_torch, required_by
from driftbisect.model.report import Coverage
from driftbisect.model.result import Result
from driftbisect.model.stack import ABSENT, PYTHON, Pair, is_url, unbuilt_changes, upgrade_changes
from driftbisect.stacks.partial_upgrades import changed_packages

_GPU_LIBRARY = re.compile(r"nvidia-|cuda-|(pytorch-)?triton")


def to_watch(pair: Pair, alike: bool = False) -> tuple[frozenset[str], frozenset[str]]:
    """Return the packages to watch on the old stack and on the new one.

    The old stack answers only for those that are removed, so its stored results remain usable.
    With `alike`, it watches the others too, and so is slowed down as much as the new one.
    """
    old, new = (changed_packages(pair).intersection(stack.versions) for stack in pair)
    return old if alike else old - new, new


def left_out_with_others(
    pair: Pair, waived: Collection[str], environments: Environments
) -> list[Packages]:
    """Return the metadata of each changed package that only a left-out one would have brought."""
    return [
        environments.alone(name, stack.unbuilt[name], stack)
        for name in unbuilt_changes(pair)
        for stack in pair
        if stack.brought_by.get(name, set()) - {"torch", *waived}
    ]


def of(
    pair: Pair,
    installed: Sequence[Packages],
    judged: Collection[tuple[Result, Result]],
    waived: Collection[str],
    comparison: str = "",
) -> list[Coverage]:
    """Return an entry for each changed package.

    `installed` has the packages of one stack or both, with each changed one among them. `judged`
    has the old and the new result of each case that was judged on both stacks.
    """
    changed, unbuilt = upgrade_changes(pair), unbuilt_changes(pair)
    exercised = {name for name in changed if name not in unbuilt and _ran(name, pair, judged)}

    def entry(name: str) -> Coverage:
        before, after = changed[name]
        users = {user for stack in pair for user in stack.brought_by.get(name, ())}
        comes_with_torch = users == {"torch"} or _comes_with_torch(name, installed)
        rests_on_torch = comes_with_torch and "torch" in exercised and name not in exercised
        return Coverage(
            package=name,
            before=None if before == ABSENT else before,
            after=None if after == ABSENT else after,
            exercised=name in exercised,
            # The metadata of a package that stands in for another says nothing of that one.
            computes=(name in unbuilt and not users) or _computes(name, pair, installed),
            waived=name in waived or bool(users and users.issubset(waived)),
            part_of="torch" if rests_on_torch else None,
            comparison=comparison,
        )

    return list(map(entry, changed))


def share(coverage: Sequence[Coverage]) -> set[str]:
    """Credit each comparison with the changes that another has run. Return those that gain."""
    ran = {(e.package, e.before, e.after): e.comparison for e in coverage if e.exercised}
    for entry in (entry for entry in coverage if entry.untested):
        entry.exercised_in = ran.get((entry.package, entry.before, entry.after))
    return {entry.comparison for entry in coverage if entry.exercised_in}


def _computes(name: str, pair: Pair, installed: Sequence[Packages]) -> bool:
    """One release that computes is enough. Without any metadata, nothing shows it harmless."""
    is_unreleased = any(is_url(stack.versions.get(name, "")) for stack in pair)
    answers = [
        computes(name, packages) or (is_unreleased and imports_torch(name, packages[name]))
        for packages in installed
        if name in packages
    ]
    return any(answers) or not answers


def _ran(name: str, pair: Pair, judged: Collection[tuple[Result, Result]]) -> bool:
    if name == PYTHON:
        return bool(judged)
    return any((new if name in pair[1].versions else old).ran.get(name) for old, new in judged)


def _comes_with_torch(name: str, installed: Sequence[Packages]) -> bool:
    """Each release of torch requires GPU libraries of its own, which no CPU can run."""
    brought = (required_by("torch", packages) for packages in installed)
    return bool(_GPU_LIBRARY.match(name)) and any(name in names for names in brought)
