"""Finds the first gap between two traces that matters, and says what was equal before it.

Releases also differ in mere conventions: where a loss is scaled, or how a module lays out what it
returns. Such a gap is gone again by the end of the model or of the step, and so does not count.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from driftbisect.model.divergence import Cell, Divergence, Phase
from driftbisect.model.judgement import Distance
from driftbisect.util.text import count, some
from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.gaps import Gap
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key

_PHASES: dict[str, Phase] = {
    "input": "data",
    "weight": "init",
    "shard": "init",
    "output": "forward",
    "gradient": "backward",
    "total gradient": "backward",
    "update": "update",
}
_NOUNS = {
    "data": "data",
    "init": "initial weights",
    "forward": "forward pass",
    "backward": "backward pass",
    "update": "update",
}
# What is left of a step once it is over.
_LASTING = ("total gradient", "update")
MOST_ROWS = 60


class TracePair:
    """The traces of two runs, and where they part by more than the `noise` of each tensor."""

    def __init__(self, old: JobTrace, new: JobTrace, noise: Mapping[Key, float]) -> None:
        self._traces = old, new
        measured = list(gaps.measure(old, new, noise))
        # Where runs of one stack are this far apart, agreeing with one of them means nothing.
        self._gaps = [g for g in measured if gaps.NOISE_FACTOR * noise.get(g.key, 0.0) < 1]
        self._noisy = len(measured) - len(self._gaps)
        self._outputs = defaultdict(list)
        self._lasting = [gap for gap in self._gaps if gap.key.kind in _LASTING]
        steps = {gap.key.step for gap in self._gaps}
        self._unmarked = set(filter(self._leaves_no_mark, steps))
        for gap in self._gaps:
            key = gap.key
            if _phase(key) == "forward":
                self._outputs[key.process, key.step, key.kind, key.name].append(gap)

    @property
    def compares_a_model(self) -> bool:
        return bool(self._outputs or self._lasting)

    def distance(self) -> Distance:
        """Return the first gap that matters or, if there is none, the nearest to its limit."""
        first = next((gap for gap in self._gaps if gap.is_over and self._matters(gap)), None)
        if first is None:
            within = [gap for gap in self._gaps if not gap.is_over]
            nearest = max(within, key=lambda gap: gap.size / gap.limit, default=None)
            size, limit = (nearest.size, nearest.limit) if nearest else (0.0, gaps.FLOOR)
            return Distance(size=size, limit=limit, message="")
        divergence = Divergence(
            step=first.key.step,
            phase=_phase(first.key),
            module=_module(first.key),
            rank=int(first.key.process.partition("-")[2]),
            tensor=_tensor(first.key),
            equal_before=self._equal_before(first),
            cells=_cells(self._as_drawn(first)),
        )
        return Distance(
            size=_finite(first.size),
            limit=first.limit,
            message=str(divergence),
            divergence=divergence,
        )

    def notes(self) -> list[str]:
        """Say what was not observed, not compared or not counted."""
        old, new = self._traces
        notes = list(dict.fromkeys([*old.notes, *new.notes]))
        left_out = (old.records.keys() | new.records.keys()) - set(gaps.comparable(old, new))
        if left_out:
            notes.append(
                "Not compared, since only one run has them or their layout differs: "
                f"{_listed(sorted(left_out))}."
            )
        if self._noisy:
            notes.append(
                f"Not compared, since they differ widely between runs of one stack: "
                f"{count(self._noisy, 'tensor')}. Seed all that is random in the job."
            )
        over = [gap for gap in self._gaps if gap.is_over]
        if over and not any(map(self._matters, over)):
            keys = [gap.key for gap in over]
            notes.append(f"These differ, with no effect on the job's results: {_listed(keys)}.")
        return notes

    def _matters(self, gap: Gap) -> bool:
        is_training = not gap.key.kind.startswith("eval ")
        if is_training and gap.key.step in self._unmarked:
            return False
        return not any(self._returns_the_same(name, gap) for name in _modules_around(gap.key))

    def _leaves_no_mark(self, step: int) -> bool:
        """Return whether the step's results were seen, and agree."""
        own = [gap for gap in self._lasting if gap.key.step == step]
        if not any(gap.key.kind == "total gradient" for gap in own):
            # An update alone proves little: early in a warm-up, it is zero whatever came before.
            own = [gap for gap in self._lasting if gap.key.step >= step]
        return bool(own) and not any(gap.is_over for gap in own)

    def _returns_the_same(self, module: str, gap: Gap) -> bool:
        """Return whether the module's next output after this gap was seen, and agrees."""
        key = gap.key
        outputs = self._outputs.get(
            (key.process, key.step, key.kind.replace("input", "output"), module), []
        )
        later = [output for output in outputs if output.position > gap.position]
        returned = [output for output in later if output.key.repeat == later[0].key.repeat]
        return bool(returned) and not any(output.is_over for output in returned)

    def _as_drawn(self, first: Gap) -> list[Gap]:
        """Return the gaps, with the first one's limit for all after it. A fault widens limits."""
        place = self._gaps.index(first)
        later = [replace(gap, limit=min(gap.limit, first.limit)) for gap in self._gaps[place:]]
        return [*self._gaps[:place], *later]

    def _equal_before(self, first: Gap) -> list[str]:
        """Name the steps and phases before this gap in which something was seen, and all agreed."""
        earlier = self._gaps[: self._gaps.index(first)]
        phrases = []
        if first.key.step > 1:
            phrases.append("step 1" if first.key.step == 2 else f"steps 1 to {first.key.step - 1}")
        own = [gap for gap in earlier if gap.key.step == first.key.step]
        # A lone number, such as the loss, may be scaled in another place.
        differing = {_phase(gap.key) for gap in own if gap.is_over and not gap.is_scalar}
        for phase, noun in _NOUNS.items():
            if phase not in differing and any(_phase(gap.key) == phase for gap in own):
                if phase != _phase(first.key):
                    phrases.append(f"the {noun}")
                elif phase in ("forward", "backward"):
                    phrases.append(f"the {noun} up to there")
        return phrases


def _finite(size: float) -> float | None:
    return size if math.isfinite(size) else None


def _phase(key: Key) -> Phase:
    return _PHASES[key.kind.removeprefix("eval ")]


def _modules_around(key: Key) -> list[str]:
    """Return the modules that were running when an input or an output was recorded."""
    if _phase(key) == "data":
        return [key.name]
    if _phase(key) != "forward" or not key.name:
        return []
    parts = key.name.split(".")
    # The first model is called "", and a later one "<model 2>".
    lengths = range(1 if key.name.startswith("<") else 0, len(parts))
    return [".".join(parts[:length]) for length in lengths]


def _module(key: Key) -> str | None:
    """Return the module that the tensor belongs to, unless that is the whole model or none."""
    if _phase(key) == "forward":
        return key.name or None
    if _phase(key) == "data":
        return None
    return key.name.rpartition(".")[0] or None


def _tensor(key: Key) -> str:
    kind = key.kind.removeprefix("eval ").replace("total", "accumulated")
    if key.part:
        return f"{kind} {key.part}" + (f" of call {key.repeat + 1}" if key.repeat else "")
    return key.name if kind in ("weight", "shard") else f"{kind} of {key.name}"


def _listed(keys: Sequence[Key]) -> str:
    by_phase = Counter(_NOUNS[_phase(key)] for key in keys)
    counts = ", ".join(f"{count(number, 'tensor')} of the {n}" for n, number in by_phase.items())
    return f"{counts}, such as {some(list(dict.fromkeys(k.name or k.part for k in keys)), 2)}"


def _cells(measured: Sequence[Gap]) -> list[Cell]:
    """Return the widest gap of each module, step and phase. Deep modules join their parents."""
    names = {gap.key: (_module(gap.key) or "").split(".") for gap in measured}
    depth = max(map(len, names.values()))
    while depth > 1 and len({tuple(parts[:depth]) for parts in names.values()}) > MOST_ROWS:
        depth -= 1
    widest: dict[tuple[str, int, Phase], Gap] = {}
    for gap in measured:
        place = ".".join(names[gap.key][:depth]), gap.key.step, _phase(gap.key)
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
