"""Judges a whole training run: its loss may stray about as far as another seed's does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ..trace import Trace
from .tensors import FACTOR, FLOORS, WIDEST_LIMIT
from .verdict import Verdict

# A curve is compared in this many parts. The noise of single batches averages out within each.
PARTS = 4


def judge(subject: Trace, baselines: Sequence[Trace]) -> Verdict:
    """Compare the subject's loss curve with the first baseline's, which has the same seed.

    The other baselines have other seeds, and show how much a healthy curve can differ.
    """
    verdict = _verdict(*(_values(run, "loss") for run in [subject, *baselines]))
    verdict.training = [_figures(run) for run in [subject, *baselines]]
    return verdict


def _verdict(loss: list[float], same_seed: list[float], *others: list[float]) -> Verdict:
    if not all(math.isfinite(value) for curve in [same_seed, *others] for value in curve):
        return Verdict("skip", message="the baseline's loss is not finite")
    if len(loss) != len(same_seed):
        return Verdict("mismatch", "loss off", f"{len(loss)} steps in place of {len(same_seed)}")
    if not all(map(math.isfinite, loss)):
        step = next(n for n, value in enumerate(loss, start=1) if not math.isfinite(value))
        return Verdict("mismatch", "loss not finite", f"loss: NaN or infinity at step {step}")

    spread = max(max(_gaps(other, same_seed).values()) for other in others)
    gaps, limit = _gaps(loss, same_seed), max(FACTOR * spread, FLOORS["fp32"])
    verdict = Verdict("pass", error=max(gaps.values()), limit=limit)
    if off := [start for start, gap in gaps.items() if gap > limit]:
        verdict.outcome, verdict.signature = "mismatch", "loss off"
        verdict.message = (
            f"loss off from about step {off[0] + 1}; "
            f"ends at {_final(loss):.3g}, and the baseline's at {_final(same_seed):.3g}"
        )
    elif limit > WIDEST_LIMIT:
        verdict.outcome = "skip"
        verdict.message = f"seeds differ by {spread:.0%}, so a pass would mean nothing"
    return verdict


def _gaps(curve: list[float], reference: list[float]) -> dict[int, float]:
    """Return how far apart the mean losses are in each part, by the index of the part's first step.

    Each gap is relative to the reference's mean loss over the whole run.
    """
    width = math.ceil(len(curve) / PARTS)
    scale = fmean(reference) or 1.0
    gaps = {}
    for start in range(0, len(curve), width):
        part = slice(start, start + width)
        gaps[start] = abs(fmean(curve[part]) - fmean(reference[part])) / scale
    return gaps


def _final(loss: list[float]) -> float:
    """Return the mean loss over the last tenth of the run."""
    return fmean(loss[-math.ceil(len(loss) / 10) :])


def _figures(run: Trace) -> dict[str, Any]:
    """Return what the report shows of one run."""
    loss = _values(run, "loss")
    return {
        "name": run.remark,
        "loss": [value if math.isfinite(value) else None for value in loss],
        "final_loss": _final(loss) if loss and math.isfinite(_final(loss)) else None,
        **{name: _values(run, name)[0] for name in ("samples_per_second", "peak_memory")},
    }


def _values(run: Trace, quantity: str) -> list[float]:
    return [float(step[quantity]) for step in run.steps.get(quantity, [])]
