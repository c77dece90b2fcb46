"""Compares two profiles, and names the phases and the functions that have grown."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from driftbisect.model.cost import Growth
from driftbisect.workloads.command.cost.profile import Function, Profile, Stack
from driftbisect.workloads.command.tracing import function_sources

Key = TypeVar("Key", bound=Hashable)

MOST_FUNCTIONS, MOST_CALLS = 10, 3
# A part of the growth that is smaller than this may be chance.
LEAST_SHARE = 0.03
# A stack is in the phase of the outermost function that matches, as "file:name".
_PHASES = {
    "generation": re.compile(r"[:.]generate$"),
    "evaluation": re.compile(r"[:.](evaluate|evaluation_loop)$"),
    "saving": re.compile(r"[:.]_?save(_pretrained|_checkpoint|_model|_state)?$"),
    "preparing data": re.compile(r"^(datasets|torch/utils/data)/|/data_loader\.py:"),
    "the backward pass": re.compile(r"[:.]backward$"),
    "the optimizer": re.compile(r"^torch/optim/|(Optimizer|Engine)\w*\.step$|clip_grad"),
    "the forward pass": re.compile(r"^torch/nn/modules/module\.py:Module\._call_impl$"),
    "communication": re.compile(r"^torch/distributed/distributed_c10d\.py:"),
}


def phases(case: str, profiles: Sequence[Profile]) -> list[Growth]:
    grown = _grown(case, profiles, _phase)
    return [Growth(name=phase, before=old, after=new) for phase, (old, new) in grown.items()]


def functions(case: str, profiles: Sequence[Profile]) -> list[Growth]:
    """Charge each stack to its innermost function that has changed, or else to its innermost.

    The work of a slow library is mostly done in functions that are as they always were.
    """

    @functools.cache
    def diff(function: Function) -> str:
        old, new = (profile.source(function.file) for profile in profiles)
        return "" if old == new else function_sources.diff(function.name, old, new)

    def owner(stack: Stack) -> Function:
        return next(filter(diff, stack), stack[0])

    def below(function: Function, least: float) -> list[str]:
        """Follow the function's calls for as long as one of them holds that much growth."""
        path: Stack = (function,)

        def next_call(stack: Stack) -> Function | None:
            calls = stack[: stack.index(function) + 1][::-1] if owner(stack) == function else ()
            return calls[len(path)] if calls[: len(path)] == path and calls != path else None

        while len(path) <= MOST_CALLS:
            grown = _grown(case, profiles, next_call).items()
            if not (calls := [call for call, (old, new) in grown if call and new - old > least]):
                break
            path += (calls[0],)
        return [call.name for call in path[1:]]

    return [
        Growth(
            name=function.name,
            file=function.file,
            before=old,
            after=new,
            diff=diff(function),
            mostly_in=below(function, (new - old) / 2),
        )
        for function, (old, new) in list(_grown(case, profiles, owner).items())[:MOST_FUNCTIONS]
    ]


def _grown(
    case: str, profiles: Sequence[Profile], key: Callable[[Stack], Key]
) -> dict[Key, list[float]]:
    """Return what each key is charged on the two sides, the largest growth first."""
    totals: dict[Key, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for side, profile in enumerate(profiles):
        for stack, amount in profile.charges[case].items():
            totals[key(stack)][side] += amount
    growth = {name: new - old for name, (old, new) in totals.items()}
    least = LEAST_SHARE * sum(amount for amount in growth.values() if amount > 0)
    ranked = sorted(growth, key=growth.__getitem__, reverse=True)
    return {name: totals[name] for name in ranked if growth[name] > least}


def _phase(stack: Stack) -> str:
    names = (f"{function.file}:{function.name}" for function in reversed(stack))
    matching = (phase for name in names for phase, sign in _PHASES.items() if sign.search(name))
    return next(matching, "other work")
