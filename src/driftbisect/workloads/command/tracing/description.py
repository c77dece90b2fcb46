"""Says where two traces part, what was equal before that, and what was not compared."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from driftbisect.model.divergence import Cell, Divergence, Phase
from driftbisect.model.judgement import Distance
from driftbisect.util.text import count, some
from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.gaps import Gap
from driftbisect.workloads.command.tracing.job_trace import Key

_NOUNS = {
    "data": "data",
    "init": "initial weights",
    "forward": "forward pass",
    "backward": "backward pass",
    "update": "update",
    "save": "saved weights",
}
MOST_ROWS = 60


def distance(pair: TracePair) -> Distance:
    """Return the first gap that matters or, if there is none, the nearest to its limit."""
    if pair.first:
        return distance_at(pair, pair.first)
    within = [gap for gap in pair.gaps if not gap.is_over]
    nearest = max(within, key=lambda gap: gap.size / gap.limit, default=None)
    size, limit = (nearest.size, nearest.limit) if nearest else (0.0, gaps.FLOOR)
    return Distance(size=size, limit=limit, message="")


def distance_at(pair: TracePair, gap: Gap) -> Distance:
    divergence = Divergence(
        step=gap.key.step,
        phase=gap.key.phase,
        module=gap.key.module,
        rank=gap.key.rank,
        tensor=gap.detail or _tensor(gap.key),
        equal_before=_equal_before(pair, gap),
        cells=_cells(_as_drawn(pair, gap)),
    )
    size, message = _finite(gap.size), str(divergence)
    return Distance(size=size, limit=gap.limit, message=message, divergence=divergence)


def notes(pair: TracePair) -> list[str]:
    """Say what was not observed, not compared or not counted."""
    old, new = pair.old, pair.new
    notes = list(dict.fromkeys([*old.notes, *new.notes]))
    last = max((gap.key.step for gap in pair.lasting), default=1)
    traced = {
        key
        for trace in (old, new)
        for key in gaps.tensors(trace)
        if key.step <= last and not trace.records[key].is_followed
    }
    if left_out := traced - set(gaps.comparable(old, new)):
        notes.append(
            "Not compared, since only one run has them, their layout differs or both overflow: "
            f"{_listed(sorted(left_out))}."
        )
    if pair.is_noisy:
        notes.append(
            "Some tensors were not compared, since they differ widely between runs of one "
            "stack. Seed all that is random in the job."
        )
    if pair.sampled_apart:
        notes.append(
            f"At step {pair.sampled_apart.key.step}, rounding has the runs generate other "
            "tokens, so nothing after that was compared."
        )
    if pair.drifted and not pair.first:
        notes.append(
            f"By step {pair.drifted.key.step}, rounding has carried the runs too far apart to "
            "compare their values. The data and the settings were still compared."
        )
    if not pair.first and (over := [gap.key for gap in pair.gaps if gap.is_over]):
        notes.append(f"These differ, with no effect on the job's results: {_listed(over)}.")
    return notes


def _as_drawn(pair: TracePair, first: Gap) -> list[Gap]:
    """Return the gaps, with the first one's limit for all after it. A fault widens limits."""
    shown = [gap for gap in pair.gaps if not gap.is_followed or gap.key.step == first.key.step]
    limit = first.limit or gaps.FLOOR
    later = [replace(g, limit=min(g.limit, limit)) for g in shown if g.moment > first.moment]
    return [*(gap for gap in shown if gap.moment < first.moment), first, *later]


def _equal_before(pair: TracePair, first: Gap) -> list[str]:
    """Name the steps and phases before this gap in which something was seen, and all agreed."""
    phrases = []
    if first.key.step > 1:
        phrases.append("step 1" if first.key.step == 2 else f"steps 1 to {first.key.step - 1}")
    own = [g for g in pair.gaps if g.key.step == first.key.step and g.moment < first.moment]
    # A lone number, such as the loss, may be scaled in another place.
    differing = {gap.key.phase for gap in own if gap.is_over and not gap.is_scalar}
    for phase, noun in _NOUNS.items():
        if phase not in differing and any(gap.key.phase == phase for gap in own):
            if phase != first.key.phase:
                phrases.append(f"the {noun}")
            elif phase in ("forward", "backward"):
                phrases.append(f"the {noun} up to there")
    return phrases


def _finite(size: float) -> float | None:
    return size if math.isfinite(size) else None


def _tensor(key: Key) -> str:
    call = f" of call {key.repeat + 1}" if key.repeat else ""
    if key.kind == "loss":
        return f"the loss{call}"
    if key.kind == "some weights":
        return "the weights"
    if key.part:
        return f"{key.kind} {key.part}{call}"
    if key.kind in ("weight", "shard", "saved"):
        return key.name
    return f"{key.kind.replace('total', 'accumulated')} of {key.name}"


def _listed(keys: Sequence[Key]) -> str:
    by_phase = Counter(_NOUNS[key.phase] for key in keys)
    counts = ", ".join(f"{count(number, 'tensor')} of the {n}" for n, number in by_phase.items())
    names = dict.fromkeys(key.name or key.part or key.kind for key in keys)
    return f"{counts}, such as {some(list(names), 2)}"


def _cells(measured: Sequence[Gap]) -> list[Cell]:
    """Return the widest gap of each module, step and phase. Deep modules join their parents."""
    names = {gap.key: (gap.key.module or "").split(".") for gap in measured}
    depth = max(map(len, names.values()))
    while depth > 1 and len({tuple(parts[:depth]) for parts in names.values()}) > MOST_ROWS:
        depth -= 1
    widest: dict[tuple[str, int, Phase], Gap] = {}
    for gap in measured:
        place = ".".join(names[gap.key][:depth]), gap.key.step, gap.key.phase
        other = widest.get(place, gap)
        widest[place] = max(other, gap, key=lambda g: (g.is_over, g.size))
    return [
        Cell(
            module=module,
            step=step,
            phase=phase,
            size=_finite(gap.size),
            over_limit=gap.is_over,
        )
        for (module, step, phase), gap in widest.items()
    ]
