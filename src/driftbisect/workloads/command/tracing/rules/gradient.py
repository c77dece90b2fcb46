"""The optimizer's gradient is the sum over the micro-batches and the ranks, up to one scale.

That scale holds the averaging, fp16's loss scale and clipping by norm. Sketches are linear, so the
sum of the sketches is the sketch of the sum.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from driftbisect.util.text import count
from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.job_trace import Record
from driftbisect.workloads.command.tracing.rules.training import (
    Broken,
    DoesNotApply,
    Sketch,
    Training,
    total,
)

# Even a job in float32 may send its gradients in bf16. The limit grows past this many terms.
LIMIT, FEW_TERMS = 2 * gaps.EPSILON["bfloat16"], 8


@dataclass
class Pass:
    """One backward pass on one rank."""

    position: int
    gradients: list[tuple[str, Record]] = field(default_factory=list)
    loss_weight: Record | None = None


@dataclass(frozen=True)
class Fit:
    """How well some backward passes explain what an optimizer got in one step."""

    step: int
    # For each rank.
    passes: Sequence[Sequence[Pass]]
    scale: float
    # Whether the gradient's norm is at the threshold of clipping.
    is_clipped: bool
    # The largest error of any parameter's gradient, and that parameter.
    error: float
    worst: str

    @property
    def holds(self) -> bool:
        terms = sum(map(len, self.passes))
        return self.error <= LIMIT * math.sqrt(max(1.0, terms / FEW_TERMS))


def is_combined(training: Training) -> Iterator[Broken]:
    found = fits(training)
    if not found:
        raise DoesNotApply("no backward pass could be matched with what the optimizer got")
    for fit in (fit for fit in found if not fit.holds):
        passes = len(fit.passes[0])
        micro_batches = f"{passes} backward pass{'es' * (passes != 1)}"
        yield Broken(
            fit.step,
            f"the optimizer's gradient of {fit.worst} is {fit.error:.0%} off the sum of "
            f"{micro_batches} on {count(len(fit.passes), 'rank')}",
        )


def fits(training: Training) -> list[Fit]:
    """Return the best fit for each step, and in it for each set that is scaled together."""
    sets = _scaled_together(training)
    passes = _passes(training)
    has_one_optimizer = len({optimizer for optimizer, _ in sets}) == 1
    found = []
    for by_step in sets.values():
        windows = _windows(training, passes, by_step)
        usual = statistics.median_low(len(window[0]) for window in windows.values())
        for step, window in windows.items():
            # A step may start again, as after an overflow. And with two optimizers, as in a GAN,
            # one's passes also reach the other's weights, and are dropped there.
            longest = max(map(len, window))
            lengths = {longest, usual} if has_one_optimizer else range(1, longest + 1)
            tries = [
                _fit(training, step, by_step[step], [own[-length:] for own in window])
                for length in sorted(lengths, reverse=True)
            ]
            best = min(filter(None, tries), key=lambda fit: fit.error, default=None)
            if best and (best.holds or all(tries)):
                found.append(best)
    return found


# By parameter, and then by process: what the optimizer got.
_Received = dict[str, dict[str, Record]]


def _scaled_together(training: Training) -> dict[tuple[str, str], dict[int, _Received]]:
    """Group what was received by the optimizer and by the call that clipped it, and by step."""
    returned = {k.name for k, r in training.records("gradient") if r.facts.get("is_returned")}
    names = set(training.replicated) - returned
    sets = defaultdict[tuple[str, str], dict[int, _Received]](dict)
    for key, record in training.records("total gradient", "no gradient"):
        if record.facts.get("is_clipped_by_value"):
            raise DoesNotApply("the job clips gradients by value")
        if key.name in names and key.step in training.steps and not key.repeat:
            scaled_with = (
                record.facts["group"].partition(".")[0],
                record.facts.get("clipped_with", ""),
            )
            sets[scaled_with].setdefault(key.step, {}).setdefault(key.name, {})[key.process] = (
                record
            )
    return sets


def _passes(training: Training) -> dict[str, list[Pass]]:
    passes = {process: [Pass(-1)] for process in training.processes}
    records = training.records("backward", "gradient", "loss weight")
    for key, record in sorted(records, key=lambda item: item[1].position):
        own = passes[key.process]
        if key.kind == "backward":
            own.append(Pass(record.position))
        elif key.kind == "gradient":
            own[-1].gradients.append((key.name, record))
        else:
            own[-1].loss_weight = record
    return {process: own[1:] for process, own in passes.items()}


def _windows(
    training: Training, passes: Mapping[str, Sequence[Pass]], by_step: Mapping[int, _Received]
) -> dict[int, list[list[Pass]]]:
    """Return, for each step and each rank, the passes since these parameters' last step."""
    ends = {(key.process, key.step): r.position for key, r in training.records("settings")}
    # An optimizer such as L-BFGS asks for more passes within its step.
    lasts = {(k.process, k.step, k.name): r.position for k, r in training.records("total gradient")}
    windows, starts = {}, dict.fromkeys(passes, -1)
    for step in sorted(by_step):
        own_ends = {process: ends.get((process, step), -1) for process in passes}
        for received in by_step[step].values():
            own_ends |= {process: record.position for process, record in received.items()}
        windows[step] = [
            [one for one in own if starts[process] < one.position < own_ends[process]]
            for process, own in passes.items()
        ]
        name = next(iter(by_step[step]))
        starts = {p: max(end, lasts.get((p, step, name), end)) for p, end in own_ends.items()}
    return windows


def _fit(
    training: Training, step: int, received: _Received, passes: Sequence[Sequence[Pass]]
) -> Fit | None:
    """Return None if something has overflowed, or nothing can be compared."""
    terms = defaultdict(list)
    for name, record in (named for own in passes for one in own for named in one.gradients):
        terms[name].append(record)
    # For each copy of each parameter: its name, the optimizer's gradient, and the sum.
    compared: list[tuple[str, Sketch, Sketch]] = []
    for name, records in received.items():
        expected = total(record.sketch for record in terms[name])
        copies = training.copies("total gradient", step, name)
        if not any(record.values for record in records.values()):
            copies = [(0.0,) * len(expected)] if expected else []
        compared += [(name, got, expected or (0.0,) * len(got)) for got in copies]
    got_size, expected_size = (
        math.hypot(*(math.hypot(*one[side]) for one in compared)) for side in (1, 2)
    )
    if not (math.isfinite(got_size) and 0 < expected_size < math.inf):
        return None

    products = (a * b for _, got, expected in compared for a, b in zip(got, expected, strict=True))
    scale = sum(products) / expected_size**2
    if scale <= 0:
        return Fit(step, passes, scale, False, 1.0, compared[0][0])

    def error(name: str, got: Sketch, expected: Sketch) -> float:
        # Terms that cancel each other are still rounded at their own size.
        of_terms = scale * math.hypot(*(record.norm for record in terms[name]))
        size = max(math.hypot(*got), of_terms, gaps.TENSOR_SHARE * got_size)
        return math.dist(got, [scale * value for value in expected]) / size

    worst = max(compared, key=lambda one: error(*one))
    return Fit(step, passes, scale, _is_clipped(training, step, received), error(*worst), worst[0])


def _is_clipped(training: Training, step: int, received: _Received) -> bool:
    """Return False only if the job is known to clip at a higher norm, or not at all."""
    thresholds = [
        record.facts["settings"].get("max_grad_norm")
        for key, record in training.records("settings")
        if key.step == step
    ]
    if None in thresholds:
        return True
    squares = sum(
        sum(record.norm**2 for record in records.values())
        / max(1, len(training.copies("total gradient", step, name)))
        for name, records in received.items()
    )
    return any(0 < threshold < 1.05 * math.sqrt(squares) for threshold in thresholds)
