"""Judges a case's tensors by one rule: the library must be about as accurate as plain PyTorch.

The reference is plain PyTorch in float64, the control is plain PyTorch in the case's dtype, and the
subject is the library under test.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..stack import np
from ..trace import Arrays, Trace
from .verdict import Verdict

# The subject may be this many times further from the reference than the control is.
FACTOR = 3.0
# The limit is never below these, since a control can be exact by luck. The half-precision floors
# are twice the type's epsilon.
FLOORS = {"fp32": 1e-5, "fp16": 2 * 2.0**-10, "bf16": 2 * 2.0**-7}
# Real bugs measure 0.12 and up, so a pass under a wider limit would mean nothing.
WIDEST_LIMIT = 0.1
# Some tensors barely move. Each is measured against at least this share of the whole movement.
TENSOR_SHARE = 0.05
# A mismatch lists at most this many tensors.
MOST_TENSORS = 8


@dataclass(frozen=True)
class Errors:
    """How far one step is from the reference, relative to how far the reference has moved."""

    overall: float
    tensors: dict[str, float]

    @property
    def worst(self) -> float:
        return max(self.tensors.values())


def compare(reference: Trace, control: Trace, subjects: Sequence[Trace], dtype: str) -> Verdict:
    """Judge each quantity on each rank, and return the first mismatch, the first skip or a pass.

    Only the main quantity is required, because a library may not report the others. A pass gives
    the main quantity's error on the worst rank.
    """
    if subjects[0].skip:
        return Verdict("skip", message=subjects[0].skip)
    main = next(iter(reference.steps))
    verdicts = []
    off: dict[str, float] = {}
    for quantity in reference.steps:
        for rank, subject in enumerate(subjects):
            if quantity == main or quantity in subject.steps:
                where = f" on rank {rank}" if rank else ""
                verdicts.append(_judge(quantity, reference, control, subject, dtype, where))
                if verdicts[-1].outcome == "mismatch":
                    off[quantity] = max(off.get(quantity, 0.0), verdicts[-1].error or math.inf)
    for outcome in ("mismatch", "skip"):
        for verdict in verdicts:
            if verdict.outcome == outcome:
                verdict.message = "; ".join(filter(None, [verdict.message, subjects[0].remark]))
                verdict.errors = off if all(map(math.isfinite, off.values())) else {}
                return verdict
    return max(verdicts[: len(subjects)], key=lambda verdict: verdict.error or 0.0)


def _judge(
    quantity: str, reference: Trace, control: Trace, subject: Trace, dtype: str, where: str
) -> Verdict:
    """Judge one quantity of one rank. `where` names the rank in messages."""
    wanted, plain = reference.steps[quantity], control.steps[quantity]
    got = subject.steps.get(quantity, [])
    origin = reference.origins.get(quantity, {})
    if not all(map(finite, wanted + plain)):
        return Verdict("skip", message=f"plain PyTorch's {quantity} is not finite in {dtype}")
    if _shapes(got) != _shapes(wanted):
        message = f"{quantity}{where}: steps, names or shapes differ from the reference's"
        return Verdict("mismatch", f"{quantity} off", message)
    for step, arrays in enumerate(got, start=1):
        if not finite(arrays):
            message = f"{quantity}{where}: NaN or infinity at step {step}"
            return Verdict("mismatch", f"{quantity} not finite", message)

    errors = [_errors(*step, origin) for step in zip(got, wanted)]
    error = max(step.overall for step in errors)
    limit, tensor_limit = limits(wanted, plain, origin, FLOORS[dtype])
    if limit > WIDEST_LIMIT:
        plain_error = limit / FACTOR
        message = (
            f"the dtype is the cause: in {dtype}, {quantity} is off by {plain_error:.1e} in plain "
            f"PyTorch, and by {error:.1e} in the library"
        )
        return Verdict("skip", message=message, error=error, limit=limit)

    for index, found in enumerate(errors):
        if found.overall > limit or found.worst > tensor_limit:
            clues = [f"{quantity} off{where} from step {index + 1}"]
            clues += _scale(got[index], wanted[index], origin, found.overall)
            clues += _culprits(found, tensor_limit)
            if error <= limit:  # only single tensors are off, so report their figures
                error, limit = max(step.worst for step in errors), tensor_limit
            verdict = Verdict("mismatch", f"{quantity} off", "; ".join(clues), error, limit)
            worst = sorted(found.tensors.items(), key=lambda item: -item[1])[:MOST_TENSORS]
            verdict.tensors = dict(worst) if len(worst) > 1 else {}
            return verdict
    return Verdict("pass", error=error, limit=limit)


def limits(
    wanted: list[Arrays], plain: list[Arrays], origin: Arrays, floor: float
) -> tuple[float, float]:
    """Return the error that rounding explains in a whole step, and in any one of its tensors."""
    errors = [_errors(*step, origin) for step in zip(plain, wanted)]
    return (
        max(FACTOR * max(step.overall for step in errors), floor),
        max(FACTOR * max(step.worst for step in errors), floor),
    )


def _errors(got: Arrays, wanted: Arrays, origin: Arrays) -> Errors:
    off = {name: _norm(got[name] - wanted[name]) for name in wanted}
    moved = {name: _norm(wanted[name] - origin.get(name, 0.0)) for name in wanted}
    # Where the reference has not moved, the error is absolute.
    total = math.hypot(*moved.values()) or 1.0
    return Errors(
        overall=math.hypot(*off.values()) / total,
        tensors={name: off[name] / max(moved[name], TENSOR_SHARE * total) for name in wanted},
    )


def _scale(got: Arrays, wanted: Arrays, origin: Arrays, error: float) -> list[str]:
    """Return a clue that names the ratio, if one factor explains most of the error."""

    def movement(arrays: Arrays) -> Any:
        return np.concatenate([np.ravel(arrays[name] - origin.get(name, 0.0)) for name in wanted])

    actual, expected = movement(got), movement(wanted)
    if not expected.any():
        return []
    ratio = float(actual @ expected / (expected @ expected))
    if _norm(actual - ratio * expected) > error * _norm(expected) / 3:
        return []
    return [f"{'moved' if origin else 'is'} {ratio:.3g} times the right amount"]


def _culprits(errors: Errors, limit: float) -> list[str]:
    """Return a clue that says how many tensors are over the limit, and which is the worst."""
    names = [name for name, error in errors.tensors.items() if error > limit]
    if len(errors.tensors) == 1 or not names:
        return []
    worst = max(names, key=lambda name: errors.tensors[name])
    return [f"{len(names)} of {len(errors.tensors)} tensors, most of all {worst}"]


def _norm(array: object) -> float:
    return math.sqrt(np.square(array).sum())


def finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())


def _shapes(steps: list[Arrays]) -> list[dict[str, tuple[int, ...]]]:
    return [{name: array.shape for name, array in step.items()} for step in steps]
