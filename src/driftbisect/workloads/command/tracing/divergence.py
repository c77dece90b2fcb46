"""Finds the first gap between two traces that matters, and says what was equal before it.

Releases also differ in mere conventions: where a loss is scaled, or how a module lays out what it
returns. Such a gap is gone again by the end of the model or of the step, and so does not count.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from driftbisect.model.divergence import Cell, Divergence, Phase
from driftbisect.model.judgement import Distance
from driftbisect.util.text import count, some
from driftbisect.workloads.command.tracing import exact, gaps
from driftbisect.workloads.command.tracing.gaps import Gap, Noise
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key

_KINDS: dict[Phase, tuple[str, ...]] = {
    "data": ("call", "input"),
    "init": ("weight", "shard"),
    "forward": ("output", "loss"),
    "backward": ("gradient", "total gradient"),
    "update": ("settings", "some weights", *gaps.UPDATES),
    "save": ("saved",),
}
_PHASES = {kind: phase for phase, kinds in _KINDS.items() for kind in kinds}
_NOUNS = {
    "data": "data",
    "init": "initial weights",
    "forward": "forward pass",
    "backward": "backward pass",
    "update": "update",
    "save": "saved weights",
}
# What is left of a step once it is over.
_LASTING = ("total gradient", *gaps.UPDATES)
MOST_ROWS = 60


class TracePair:
    """The traces of two runs, and where they part by more than the `noise` of each tensor."""

    def __init__(
        self, old: JobTrace, new: JobTrace, noise: Noise, floor: float = gaps.FLOOR
    ) -> None:
        self.old, self.new, self.noise, self.floor = old, new, noise, floor
        measured = [*exact.differences(old, new), *gaps.measure(old, new, noise, floor)]
        measured.sort(key=lambda gap: gap.moment)
        # The step at which the runs sample other tokens, where rounding is enough to explain that.
        self.sampled_apart = _sampled_apart(old, measured)
        if tie := self.sampled_apart:
            measured = [gap for gap in measured if _is_before(gap, tie)]
        # Where runs of one stack are this far apart, agreeing with one of them means nothing.
        quiet = [gap for gap in measured if gaps.NOISE_FACTOR * noise.get(gap.key, 0.0) < 1]
        self._noisy = len(measured) - len(quiet)
        self._drifted = next(filter(_has_drifted, quiet), None)
        self.gaps = [gap for gap in quiet if not _has_drifted(gap)]

        self._outputs = defaultdict(list)
        for gap in self.gaps:
            key = gap.key
            if key.plain_kind == "output":
                self._outputs[key.process, key.step, key.kind, key.name].append(gap)
        traced = self._traced = [gap for gap in self.gaps if not gap.is_followed]
        self._lasting = [gap for gap in traced if gap.key.kind in _LASTING]
        self._unmarked = set(filter(self._leaves_no_mark, {gap.key.step for gap in traced}))

    @property
    def compares_a_model(self) -> bool:
        return bool(self._outputs or self._lasting)

    @property
    def is_identical(self) -> bool:
        """Whether nothing that the job keeps or returns differs in a single bit."""
        models = {key.name for key, _ in self.old.of_kind("eval call", "generation call")}
        results = (
            gap
            for gap in self.gaps
            if _phase(gap.key) in ("update", "save")
            or gap.key.kind == "total gradient"
            or (
                gap.key.kind != "output"
                and gap.key.plain_kind == "output"
                and gap.key.name in models
            )
            or not self._lasting
        )
        return not (self.sampled_apart or any(gap.size for gap in results))

    @functools.cached_property
    def first(self) -> Gap | None:
        """The first gap that matters or, if that follows from one that seemed not to, that one."""
        over = [gap for gap in self.gaps if gap.is_over]
        found = next(filter(self.matters, over), None)
        if found is None:
            return None
        earlier = [gap for gap in over[: over.index(found)] if gap.key[:2] == found.key[:2]]
        # A small fault may fade for a while.
        faded = next((gap for gap in earlier if gap.is_a_small_jump), None)
        return faded or self._hidden_cause(found, earlier) or found

    def _hidden_cause(self, found: Gap, earlier: Sequence[Gap]) -> Gap | None:
        """Look inside a module that returned the same, as equal experts do for any routing.

        What differs in there may be handed out later, or come back in its parameters' gradients.
        """
        outputs = [gap for gap in earlier if gap.key.plain_kind == "output" and gap.key.name]
        for gap in outputs:
            is_its_module = _phase(found.key) == "backward" and gap.key.name == _module(found.key)
            if is_its_module or (gap.size == found.size and math.isfinite(gap.size)):
                around = (
                    m for m in _modules_around(gap.key)[::-1] if self._returns_the_same(m, gap)
                )
                inside = next(around, gap.key.name)
                return next(g for g in outputs if g is gap or inside in _modules_around(g.key))
        return None

    def distance(self) -> Distance:
        """Return the first gap that matters or, if there is none, the nearest to its limit."""
        if self.first:
            return self.distance_at(self.first)
        within = [gap for gap in self.gaps if not gap.is_over]
        nearest = max(within, key=lambda gap: gap.size / gap.limit, default=None)
        size, limit = (nearest.size, nearest.limit) if nearest else (0.0, gaps.FLOOR)
        return Distance(size=size, limit=limit, message="")

    def distance_at(self, gap: Gap) -> Distance:
        divergence = Divergence(
            step=gap.key.step,
            phase=_phase(gap.key),
            module=_module(gap.key),
            rank=gap.key.rank,
            tensor=gap.detail or _tensor(gap.key),
            equal_before=self._equal_before(gap),
            cells=_cells(self._as_drawn(gap)),
        )
        size, message = _finite(gap.size), str(divergence)
        return Distance(size=size, limit=gap.limit, message=message, divergence=divergence)

    def notes(self) -> list[str]:
        """Say what was not observed, not compared or not counted."""
        old, new = self.old, self.new
        notes = list(dict.fromkeys([*old.notes, *new.notes]))
        last = max((gap.key.step for gap in self._lasting), default=1)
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
        if self._noisy:
            notes.append(
                "Some tensors were not compared, since they differ widely between runs of one "
                "stack. Seed all that is random in the job."
            )
        if self.sampled_apart:
            notes.append(
                f"At step {self.sampled_apart.key.step}, rounding has the runs generate other "
                "tokens, so nothing after that was compared."
            )
        if self._drifted and not self.first:
            notes.append(
                f"By step {self._drifted.key.step}, rounding has carried the runs too far apart to "
                "compare their values. The data and the settings were still compared."
            )
        if not self.first and (over := [gap.key for gap in self.gaps if gap.is_over]):
            notes.append(f"These differ, with no effect on the job's results: {_listed(over)}.")
        return notes

    def matters(self, gap: Gap) -> bool:
        key = gap.key
        if gap.detail and key.kind != "call":
            return True
        if key.kind.startswith("eval ") and gap.is_scalar and self._is_scaled_by_its_caller(key):
            return False
        if gap.is_followed:
            # What differed to no effect in the traced steps is a convention.
            return key[2:5] not in self._over_while_traced
        if key.kind == key.plain_kind and key.kind != "saved" and key.step in self._unmarked:
            return False
        if key.kind == "loss":
            # A release may scale the loss before the backward pass, or within it.
            own = (g for g in self._traced if g.key[:3] == (key.process, key.step, "gradient"))
            return any(other.is_over for other in own)
        return not any(self._returns_the_same(name, gap) for name in _modules_around(key))

    def _is_scaled_by_its_caller(self, key: Key) -> bool:
        """Return whether the model got other lone numbers, as with a count to divide its loss by.

        Its caller then makes up for that in ways that are not seen.
        """
        old, new = (
            {
                (k.part, record.checksum, record.values)
                for k, record in trace.of_kind("eval input")
                if k[:2] == key[:2] and k.repeat == key.repeat and record.count == 1
            }
            for trace in (self.old, self.new)
        )
        return old != new

    @functools.cached_property
    def _over_while_traced(self) -> set[tuple[object, ...]]:
        return {gap.key[2:5] for gap in self._traced if gap.is_over}

    def _leaves_no_mark(self, step: int) -> bool:
        """Return whether the step's results were seen, and agree."""
        own = [gap for gap in self._lasting if gap.key.step == step]
        if not any(gap.key.kind == "total gradient" for gap in own):
            # An update alone proves little: early in a warm-up, it is zero whatever came before.
            own = [gap for gap in self._lasting if gap.key.step >= step]
        is_seen = any(gap.key.kind in ("total gradient", "update") for gap in own)
        return is_seen and not any(gap.is_over for gap in own)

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
        shown = [gap for gap in self.gaps if not gap.is_followed or gap.key.step == first.key.step]
        limit = first.limit or gaps.FLOOR
        later = [replace(g, limit=min(g.limit, limit)) for g in shown if g.moment > first.moment]
        return [*(gap for gap in shown if gap.moment < first.moment), first, *later]

    def _equal_before(self, first: Gap) -> list[str]:
        """Name the steps and phases before this gap in which something was seen, and all agreed."""
        phrases = []
        if first.key.step > 1:
            phrases.append("step 1" if first.key.step == 2 else f"steps 1 to {first.key.step - 1}")
        own = [g for g in self.gaps if g.key.step == first.key.step and g.moment < first.moment]
        # A lone number, such as the loss, may be scaled in another place.
        differing = {_phase(gap.key) for gap in own if gap.is_over and not gap.is_scalar}
        for phase, noun in _NOUNS.items():
            if phase not in differing and any(_phase(gap.key) == phase for gap in own):
                if phase != _phase(first.key):
                    phrases.append(f"the {noun}")
                elif phase in ("forward", "backward"):
                    phrases.append(f"the {noun} up to there")
        return phrases


def _sampled_apart(trace: JobTrace, measured: Sequence[Gap]) -> Gap | None:
    """Return the first gap in tokens that the model generated after its values had come apart."""
    first_calls = {}
    for key, record in reversed(trace.of_kind("generation call")):
        first_calls[key.process, key.step] = record.position
    has_moved = False
    for gap in measured:
        key = gap.key
        is_a_prompt = key.kind == "generation input" and not key.repeat
        is_generated = gap.position > first_calls.get((key.process, key.step), math.inf)
        if has_moved and is_generated and not is_a_prompt and _phase(key) == "data" and gap.is_over:
            return gap
        has_moved |= _phase(key) != "data" and gaps.FLOOR < gap.size < math.inf
    return None


def _is_before(gap: Gap, other: Gap) -> bool:
    """Ranks are in step with each other only between two steps."""
    if gap.key.process == other.key.process:
        return gap.moment < other.moment
    return gap.moment[:2] < other.moment[:2]


def _has_drifted(gap: Gap) -> bool:
    return gap.is_followed and gap.limit > gaps.WIDEST_LIMIT and math.isfinite(gap.size)


def _finite(size: float) -> float | None:
    return size if math.isfinite(size) else None


def _phase(key: Key) -> Phase:
    return _PHASES[key.plain_kind]


def _modules_around(key: Key) -> list[str]:
    """Return the modules that were running when an input or an output was recorded."""
    if key.plain_kind == "input":
        return [key.name]
    if key.plain_kind != "output" or not key.name:
        return []
    parts = key.name.split(".")
    # The first model is called "", and a later one "<model 2>".
    lengths = range(1 if key.name.startswith("<") else 0, len(parts))
    return [".".join(parts[:length]) for length in lengths]


def _module(key: Key) -> str | None:
    """Return the module that the tensor belongs to, unless that is the whole model or none."""
    if _phase(key) == "forward":
        return key.name or None
    if _phase(key) == "data" or key.kind == "settings":
        return None
    return key.name.rpartition(".")[0] or None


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
    by_phase = Counter(_NOUNS[_phase(key)] for key in keys)
    counts = ", ".join(f"{count(number, 'tensor')} of the {n}" for n, number in by_phase.items())
    names = dict.fromkeys(key.name or key.part or key.kind for key in keys)
    return f"{counts}, such as {some(list(names), 2)}"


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
