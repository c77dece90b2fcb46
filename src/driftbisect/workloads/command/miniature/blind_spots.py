"""Finds what would make two runs in miniature agree, although the real job differs."""

from collections import defaultdict

from driftbisect.model.result import Result
from driftbisect.workloads.command.miniature import CANNOT
from driftbisect.workloads.command.tracing import job_trace


def learns_nothing(result: Result) -> str:
    """Return why a run that means to train would look the same on any stack, if it would."""
    if not (result.alterations and result.trace):
        return ""
    trace = job_trace.stored(result.trace)
    gradients = [record for _, record in trace.of_kind("gradient")]
    if gradients and not trace.steps:
        return f"{CANNOT}: its first rows are too few for one update"
    if gradients and not any(record.is_finite and record.norm for record in gradients):
        return (
            f"{CANNOT}: no gradient is a number other than zero. If its rows were cut short of "
            "their labels, raise --tiny-length"
        )
    return ""


def hidden_difference(old: Result, new: Result) -> str:
    """Describe a size that differs between two stacks, and that was cut to the same on both."""
    asked: list[dict[str, set[str]]] = [defaultdict(set), defaultdict(set)]
    for sizes, result in zip(asked, (old, new), strict=True):
        for one in (one for one in result.alterations if one.kind in ("training", "model")):
            sizes[one.name].add(one.before)
    for name in sorted(asked[0].keys() & asked[1].keys()):
        if asked[0][name].isdisjoint(asked[1][name]):
            before, after = (" or ".join(sorted(sizes[name])) for sizes in asked)
            return f"at full size, {name} changes from {before} to {after}"
    return ""
