"""The update is the optimizer's formula, with the settings that were asked for.

The formula is worked out in float64 for a few values of each parameter, with moments of our own.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.exact import same_setting
from driftbisect.workloads.command.tracing.job_trace import Record
from driftbisect.workloads.command.tracing.rules.training import Broken, DoesNotApply, Training

# A step may be off by this share, as with betas in float32, and by this many roundings.
SHARE, ROUNDINGS = 1e-4, 4


@dataclass(frozen=True)
class Sample:
    """A few values of one parameter around one step."""

    before: tuple[float, ...]
    gradient: tuple[float, ...]
    after: tuple[float, ...]
    # The optimizer's own moments before its first step, such as those of a resumed run.
    moments: Mapping[str, tuple[float, ...]]

    @classmethod
    def of(cls, record: Record) -> "Sample":
        size, values = record.count, record.values
        after, before, gradient, *rest = (values[n : n + size] for n in range(0, len(values), size))
        return cls(before, gradient, after, dict(zip(record.facts["moments"], rest, strict=True)))


@dataclass
class _State:
    """What an optimizer remembers of one value."""

    steps: float = 0
    exp_avg: float = 0.0
    exp_avg_sq: float = 0.0
    max_exp_avg_sq: float = 0.0
    momentum_buffer: float | None = None


def follows_its_formula(training: Training) -> Iterator[Broken]:
    samples = training.records("sample")
    if not samples:
        raise DoesNotApply("no gradient reached the optimizer")
    # A step that left no moments behind had no gradient, and should not have been counted.
    has_resumed = any(any(m) for _, r in samples for m in Sample.of(r).moments.values())
    states: dict[tuple[str, str], list[_State]] = {}
    unknown = ""
    for key, record in samples:
        group, sample = training.settings(key, record.facts["group"]), Sample.of(record)
        if not group["is_known"]:
            unknown = f"the formula of {group['formula']} is not known"
            continue
        if record.dtype == "float16":
            unknown = "the optimizer's moments are in float16, where they underflow"
            continue
        own = states.setdefault((key.process, key.name), _first_states(record, has_resumed))
        epsilon = ROUNDINGS * gaps.EPSILON.get(record.dtype, gaps.EPSILON_OF_FLOAT32)
        formula = _sgd if group["formula"] == "SGD" else _adam
        for state, before, gradient, after in zip(
            own, sample.before, sample.gradient, sample.after, strict=False
        ):
            expected, size = formula(group, state, before, gradient)
            limit = epsilon * abs(before) + (SHARE + 2 * epsilon) * size + 1e-30
            if abs(after - before - expected) > limit:
                yield Broken(
                    key.step,
                    f"a value of {key.name} moved by {after - before:.4g}, where "
                    f"{group['formula']} with its settings gives {expected:.4g}",
                )
    if unknown:
        raise DoesNotApply(unknown)


def _first_states(record: Record, has_resumed: bool) -> list[_State]:
    moments = Sample.of(record).moments if has_resumed else {}
    steps = record.facts["steps"] if has_resumed else 0
    return [
        _State(steps, **{name: values[n] for name, values in moments.items()})
        for n in range(record.count)
    ]


def _adam(group: Any, state: _State, weight: float, gradient: float) -> tuple[float, float]:
    """Return how far the weight moves, and the size of the terms that are rounded on the way."""
    settings = defaultdict[str, Any](float, group["settings"])
    (first, second), rate, decay = settings["betas"], settings["lr"], settings["weight_decay"]
    gradient = -gradient if settings["maximize"] else gradient
    terms = abs(gradient)
    if group["formula"] == "Adam":
        gradient, terms, decay = gradient + decay * weight, terms + abs(decay * weight), 0.0
    terms = first * abs(state.exp_avg) + (1 - first) * terms
    state.steps += 1
    state.exp_avg = first * state.exp_avg + (1 - first) * gradient
    state.exp_avg_sq = second * state.exp_avg_sq + (1 - second) * gradient**2
    state.max_exp_avg_sq = max(state.max_exp_avg_sq, state.exp_avg_sq)
    square = state.max_exp_avg_sq if settings["amsgrad"] else state.exp_avg_sq
    corrects = settings.get("bias_correction", True)
    of_first, of_second = (1 - beta**state.steps if corrects else 1 for beta in (first, second))
    factor = rate / of_first / (math.sqrt(square / of_second) + settings["eps"] or math.nan)
    return -factor * state.exp_avg - rate * decay * weight, factor * terms


def _sgd(group: Any, state: _State, weight: float, gradient: float) -> tuple[float, float]:
    settings = defaultdict[str, Any](float, group["settings"])
    momentum, decay = settings["momentum"], settings["weight_decay"] * weight
    terms = abs(gradient) + abs(decay) + abs(state.momentum_buffer or 0.0)
    gradient = (-gradient if settings["maximize"] else gradient) + decay
    if momentum:
        earlier, state.momentum_buffer = state.momentum_buffer, gradient
        if earlier is not None:
            state.momentum_buffer = momentum * earlier + (1 - settings["dampening"]) * gradient
        buffer = state.momentum_buffer
        gradient = gradient + momentum * buffer if settings["nesterov"] else buffer
    return -settings["lr"] * gradient, settings["lr"] * terms


def has_the_asked_settings(training: Training) -> Iterator[Broken]:
    """A setting must reach some group of parameters. Weight decay, for one, spares the biases."""
    by_step = defaultdict(list)
    for key, record in training.trace.of_kind("settings"):
        if key.process in training.processes and record.facts["asked"]:
            by_step[key.step].append(record.facts)
    if not by_step:
        raise DoesNotApply("the job gives no settings to Trainer or DeepSpeed")
    for step, groups in by_step.items():
        for name, asked in groups[0]["asked"].items():
            used = [group["settings"].get(name.removeprefix("highest_")) for group in groups]
            if name == "highest_lr":
                if max(used) > asked * (1 + SHARE):
                    yield Broken(step, f"lr is {max(used):.4g}, and {asked:.4g} was asked for")
            elif step == 1 and None not in used and not any(same_setting(asked, u) for u in used):
                yield Broken(step, f"{name} is {used[0]}, and {asked} was asked for")
