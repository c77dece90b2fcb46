"""Finds the first gap between two traces that matters.

Releases also differ in mere conventions: where a loss is scaled, or how a module lays out what it
returns. Such a gap is gone again by the end of the model or of the step, and so does not count.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence

from driftbisect.workloads.command.tracing import exact, gaps
from driftbisect.workloads.command.tracing.gaps import Gap, Noise
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key

# What is left of a step once it is over.
_LASTING = ("total gradient", *gaps.UPDATES)


class TracePair:
    """The traces of two runs, and where they part by more than the `noise` of each tensor."""

    def __init__(
        self, old: JobTrace, new: JobTrace, noise: Noise, floor: float = gaps.FLOOR
    ) -> None:
        self.old, self.new, self.noise, self.floor = old, new, noise, floor
        measured = [*exact.differences(old, new), *gaps.measure(old, new, noise, floor)]
        measured.sort(key=lambda gap: gap.moment)
        # Where the runs sample other tokens, if rounding is enough to explain that.
        self.sampled_apart = _sampled_apart(old, measured)
        if tie := self.sampled_apart:
            measured = [gap for gap in measured if _is_before(gap, tie)]
        # Where runs of one stack are this far apart, agreeing with one of them means nothing.
        quiet = [gap for gap in measured if gaps.NOISE_FACTOR * noise.get(gap.key, 0.0) < 1]
        self.is_noisy = len(quiet) < len(measured)
        # The first gap whose limit has grown too wide to say anything.
        self.drifted = next(filter(_has_drifted, quiet), None)
        self.gaps = [gap for gap in quiet if not _has_drifted(gap)]

        self._outputs = defaultdict(list)
        for gap in self.gaps:
            key = gap.key
            if key.plain_kind == "output":
                self._outputs[key.process, key.step, key.kind, key.name].append(gap)
        traced = self._traced = [gap for gap in self.gaps if not gap.is_followed]
        self.lasting = [gap for gap in traced if gap.key.kind in _LASTING]
        self._unmarked = set(filter(self._leaves_no_mark, {gap.key.step for gap in traced}))

    @property
    def compares_a_model(self) -> bool:
        return bool(self._outputs or self.lasting)

    @property
    def is_identical(self) -> bool:
        """Whether nothing that the job keeps or returns differs in a single bit."""
        models = {key[2:4] for key, _ in self.old.of_kind("eval call", "generation call")}

        def is_a_result(key: Key) -> bool:
            is_returned = (key.kind.replace("output", "call"), key.name) in models
            return is_returned or key.phase in ("update", "save") or key.kind == "total gradient"

        results = [gap for gap in self.gaps if is_a_result(gap.key)] if self.lasting else self.gaps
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
            is_its_module = found.key.phase == "backward" and gap.key.name == found.key.module
            if is_its_module or (gap.size == found.size and math.isfinite(gap.size)):
                around = (
                    m for m in _modules_around(gap.key)[::-1] if self._returns_the_same(m, gap)
                )
                inside = next(around, gap.key.name)
                return next(g for g in outputs if g is gap or inside in _modules_around(g.key))
        return None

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
        own = [gap for gap in self.lasting if gap.key.step == step]
        if not any(gap.key.kind == "total gradient" for gap in own):
            # An update alone proves little: early in a warm-up, it is zero whatever came before.
            own = [gap for gap in self.lasting if gap.key.step >= step]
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
        if has_moved and is_generated and not is_a_prompt and key.phase == "data" and gap.is_over:
            return gap
        has_moved |= key.phase != "data" and gaps.FLOOR < gap.size < math.inf
    return None


def _is_before(gap: Gap, other: Gap) -> bool:
    """Ranks are in step with each other only between two steps."""
    if gap.key.process == other.key.process:
        return gap.moment < other.moment
    return gap.moment[:2] < other.moment[:2]


def _has_drifted(gap: Gap) -> bool:
    return gap.is_followed and gap.limit > gaps.WIDEST_LIMIT and math.isfinite(gap.size)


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
