"""A weight with a gradient moves, a frozen one does not, and tied ones stay tied."""

import math
from collections.abc import Iterator

from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.rules.training import Broken, DoesNotApply, Training
from driftbisect.workloads.command.tracing.rules.update import Sample

# Any optimizer is taken to move a weight by this share of a plain step, or more.
LEAST_STEP = 0.01


def move_with_a_gradient(training: Training) -> Iterator[Broken]:
    updates = training.records("update")
    # By name, the type of each weight that has been watched and has never moved.
    still = {key.name: record.dtype for key, record in updates}
    for key, record in updates:
        if any(record.sketch):
            still.pop(key.name, None)
    for key, record in training.records("sample"):
        rate = training.settings(key, record.facts["group"])["settings"].get("lr") or 0.0
        is_seen = key.name in still and key.step in training.steps
        if is_seen and _should_move(Sample.of(record), rate, still[key.name]):
            yield Broken(key.step, f"{key.name} has a gradient, and never moves")
    yield from _in_no_optimizer(training, set(still))


def _should_move(sample: Sample, rate: float, dtype: str) -> bool:
    """Return whether its master copy moved, or a small step would, by more than `dtype` rounds."""
    epsilon = gaps.EPSILON.get(dtype, gaps.EPSILON_OF_FLOAT32)
    smallest = 2.0**-24 if dtype == "float16" else 1e-30
    return any(
        max(abs(after - before), LEAST_STEP * rate * min(abs(gradient), 1.0))
        > max(epsilon * abs(before), smallest)
        for before, gradient, after in zip(
            sample.before, sample.gradient, sample.after, strict=True
        )
        if math.isfinite(gradient)
    )


def _in_no_optimizer(training: Training, still: set[str]) -> Iterator[Broken]:
    received = {key.name for key, _ in training.records("total gradient")}
    held = received | {key.name for key, _ in training.records("no gradient")}
    if received & {key.name for key, _ in training.records("shard")}:
        raise DoesNotApply("the optimizer holds tensors that match no parameter")
    groups = {key.name for key, _ in training.records("settings")}
    if any(key.name not in groups for key, _ in training.trace.of_kind("settings")):
        raise DoesNotApply("an optimizer takes its first step only after the traced ones")
    # Gradients may flow through a whole model that nobody means to train, such as a critic.
    trained_models = set(map(_model, received))
    for key, record in training.records("gradient"):
        is_meant_to_train = not received or _model(key.name) in trained_models
        if key.name in still - held and record.norm and is_meant_to_train:
            yield Broken(
                key.step,
                f"{key.name} has a gradient, and is in no optimizer. If it should not be trained, "
                "turn off its requires_grad",
            )
            return


def _model(name: str) -> str:
    return name.partition(".")[0] if name.startswith("<") else ""


def frozen_ones_stay(training: Training) -> Iterator[Broken]:
    trained = set(training.listed("trained"))
    initial = {(key.process, key.name): record.values for key, record in training.records("weight")}
    of_trained = {values for (_, name), values in initial.items() if name in trained}
    frozen = set(training.listed("frozen"))
    moves = [
        (key, record) for key, record in training.records("frozen update") if key.name in frozen
    ]
    if not moves:
        raise DoesNotApply("no weight is frozen")
    trained_models = set(map(_model, trained))
    for key, record in moves:
        # A job may keep a moving average of its weights, or a teacher that follows them.
        is_a_copy = initial[key.process, key.name] in of_trained
        if any(record.sketch) and not is_a_copy and _model(key.name) in trained_models:
            yield Broken(key.step, f"{key.name} is frozen, and has moved by this step")


def tied_ones_stay_tied(training: Training) -> Iterator[Broken]:
    pairs = {(one, other) for one, other in training.listed("tied")}
    if not pairs:
        raise DoesNotApply("no weights are tied")
    records = training.trace.records
    initial = {(key.process, key.name): record.values for key, record in training.records("weight")}
    for key, record in training.records("update"):
        for other in (other for one, other in pairs if one == key.name != other):
            # A checkpoint that has other values for the two has untied them on purpose.
            start_alike = initial[key.process, key.name] == initial.get((key.process, other))
            partner = records.get(key._replace(name=other))
            if start_alike and partner and record.sketch != partner.sketch:
                yield Broken(key.step, f"{key.name} was tied to {other}, and they move apart")
