"""Decides whether a bug can reach a team, from what its config files say."""

from collections.abc import Mapping, Sequence
from typing import Any

from driftbisect.known_bugs.bug_list import Bug


def reaches(bug: Bug, traits: Mapping[str, Sequence[Any]]) -> bool:
    """Return whether the bug can reach a run with a config file that has these traits.

    The file's library gives them. For each of a bug's `needs`, they are the values that the file
    allows. Under "unused" are the packages that such a run never calls.
    """
    one_of = bug.needs.model_dump(exclude={"keys"}, exclude_defaults=True)
    return (
        {bug.package, *bug.also_needs}.isdisjoint(traits.get("unused", []))
        and all(any(v in values for v in traits.get(name, [])) for name, values in one_of.items())
        and all(key in traits.get("keys", []) for key in bug.needs.keys)
    )
