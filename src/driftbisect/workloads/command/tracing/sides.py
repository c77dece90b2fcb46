"""Says which of two runs that differ is right, where the rules of training or a convention can."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from driftbisect.workloads.command.tracing import gaps, rules
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.job_trace import JobTrace
from driftbisect.workloads.command.tracing.rules import loss_scale

# A loss is clearly nearer a convention if it is this many times nearer, and the other is this far.
NEARER, FAR = 4.0, math.log(1.05)
LOSS_SCALE = "loss scale"
# For each thing that can be mended, the kinds of record in which that first shows.
_SHOWS_IN = {
    LOSS_SCALE: ("total gradient", "update"),
    "gradient": ("total gradient", "update"),
    "settings": ("settings", "update"),
    **dict.fromkeys(("update", "replicas", "moves", "frozen"), ("update", "frozen update")),
}


@dataclass(frozen=True)
class Side:
    right: Literal["old", "new"] | None = None
    reason: str = ""


def decide(pairs: Sequence[TracePair]) -> Side:
    """The pairs are the two runs as they were, and then any reruns in float32."""
    old, new = pairs[0].old, pairs[0].new
    broken, mended = dict(_faults(new, old)), dict(_faults(old, new))
    if broken:
        return Side("old", f"the later run {next(iter(broken.values()))}")
    if not mended:
        return Side()
    reason = f"the earlier run {next(iter(mended.values()))}"
    if all(_explains(set(mended), pair) for pair in pairs):
        return Side("new", reason)
    return Side(None, f"{reason}, but that does not explain the whole difference")


def _faults(trace: JobTrace, other: JobTrace) -> Iterator[tuple[str, str]]:
    """Yield what is wrong in one trace, and is known to be right in the other."""
    for rule, violation in rules.judge(trace).violations.items():
        if rule not in rules.judge(other).violations:
            yield rule, f"breaks a rule at step {violation.step}: {violation.message}"
    theirs = loss_scale.by_step(other)
    for step, scale in loss_scale.by_step(trace).items():
        if step in theirs and scale.distance > max(FAR, NEARER * theirs[step].distance):
            total = sum(scale.weights)
            how = "unevenly" if abs(math.log(total)) < FAR else f"{total:.3g} times"
            yield LOSS_SCALE, f"weighs its losses {how}, against {theirs[step].convention}"
            return


def _explains(mended: set[str], pair: TracePair) -> bool:
    """Return whether the runs differ only where the mended faults show, and the new one is right.

    Once their weights differ, so does all that is computed from them. The rest is still compared.
    """
    new_rules = rules.judge(pair.new)
    kinds = {kind for name in mended for kind in _SHOWS_IN.get(name, ())}
    vouching = {"update", *({"gradient"} if "total gradient" in kinds else ())}
    if not (kinds and all(map(new_rules.holds, (mended - {LOSS_SCALE}) | vouching))):
        return False
    if LOSS_SCALE not in mended and not _weigh_alike(pair):
        return False

    rescaled = TracePair(
        pair.old, _with_loss_weights_of(pair.old, pair.new), pair.noise, pair.floor
    )
    over = [gap for gap in rescaled.gaps if gap.is_over]
    moved = [gap for gap in rescaled.gaps if gap.key.kind in kinds and gap.size > gaps.FLOOR]
    last_equal = min(
        (g.moment[:2] for g in moved if g.key.kind in gaps.UPDATES), default=(math.inf,)
    )
    for gap in over:
        is_computed = not gap.detail and gap.key.plain_kind != "input"
        if gap.key.kind in kinds or (is_computed and gap.moment[:2] > last_equal):
            continue
        # The loss, and the number of tokens that it is divided by, belong to its scale.
        is_the_scale = gap.is_scalar and (LOSS_SCALE in mended or gap.key.kind == "loss")
        if not is_the_scale and rescaled.matters(gap):
            return False
    return True


def _weigh_alike(pair: TracePair) -> bool:
    old, new = (loss_scale.by_step(trace) for trace in (pair.old, pair.new))
    return all(loss_scale.same_weights(old[step], new[step]) for step in old.keys() & new.keys())


def _with_loss_weights_of(other: JobTrace, trace: JobTrace) -> JobTrace:
    """Return the trace, with each pass's gradients scaled to that pass's weight in the other."""
    records, factor = dict(trace.records), 1.0
    # A pass's weight is recorded after its gradients.
    for key, record in reversed(trace.records.items()):
        if key.kind == "backward":
            factor = 1.0
        elif key.kind == "loss weight" and key in other.records:
            factor = sum(other.records[key].sketch) / (sum(record.sketch) or math.nan)
        elif key.kind == "gradient":
            records[key] = replace(record, values=tuple(factor * one for one in record.values))
    return replace(trace, records=records)
