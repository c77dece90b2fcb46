"""Chooses among the places where a metric's name occurs, such as a config dump and a log line."""

from collections.abc import Mapping, Sequence

from driftbisect.util.text import count
from driftbisect.workloads.command.metrics.curves import Ambiguous, Curve, curve_of, quoted
from driftbisect.workloads.command.metrics.reading import Place, Reading, Source

# Each rank may print a setting once. A value that is repeated more often than this is a series.
MOST_RANKS = 8
Readings = Sequence[Reading]


def choose(places: Mapping[Place, Readings]) -> tuple[Curve, str]:
    """Return the metric's values, and a phrase that says what was read and what was left out."""
    groups = list(places.values())
    chosen = _best(groups)
    curve = _agreed(chosen)
    first = chosen[0][0]

    parts = [f"{count(len(curve.values), 'value')} from {first.place.where}"]
    if curve.steps:
        parts.append(f"steps {curve.steps[0]} to {curve.steps[-1]}")
    if curve.note:
        parts.append(curve.note)
    if first.number.unit:
        parts.append(f"in {first.number.unit}")
    parts.append(f"as in {quoted(first)}")
    if others := [group[0] for group in groups if all(group is not one for one in chosen)]:
        parts.append(f"and not from lines like {quoted(others[0])}")
    return curve, ", ".join(parts)


def _best(groups: list[Readings]) -> list[Readings]:
    """Narrow the groups down, by one rule after another. Each keeps at least one group."""
    # A series comes before a single value, which may be a setting or a summary.
    groups = _least(groups, [-_likeness_to_a_series(group) for group in groups])
    groups = _least(groups, [group[0].place.is_evaluation for group in groups])
    groups = _least(groups, [group[0].place.source is Source.PROGRESS_BAR for group in groups])
    if not _likeness_to_a_series(groups[0]):
        return groups  # nothing says which single value is meant, so all have to agree

    # A few values without steps, beside many with steps, are settings or summaries too.
    most_steps = max(len(group) if _has_steps(group) else 0 for group in groups)
    groups = _least(groups, [not _has_steps(g) and 2 * len(g) < most_steps for g in groups])
    groups = _least(groups, [group[0].place.source for group in groups])
    groups = _least(groups, [group[0].place.is_partial for group in groups])
    return _least(groups, [not _has_steps(group) for group in groups])


def _least(groups: list[Readings], scores: Sequence[int]) -> list[Readings]:
    lowest = min(scores)
    return [group for group, score in zip(groups, scores, strict=True) if score == lowest]


def _likeness_to_a_series(group: Readings) -> int:
    """Return 2 if the value or the step changes, 1 for a long row of one value, and else 0."""
    if len({(repr(reading.number), reading.step) for reading in group}) > 1:
        return 2
    return 1 if len(group) > MOST_RANKS else 0


def _has_steps(group: Readings) -> bool:
    return all(reading.step is not None for reading in group)


def _agreed(groups: list[Readings]) -> Curve:
    """Join groups that tell the same story, or different steps of it. Refuse any others."""
    curves = [curve_of(group) for group in groups]
    if len(curves) == 1:
        return curves[0]
    by_step: dict[int, float | None] = {}
    for group, curve in zip(groups, curves, strict=True):
        if all(other.steps for other in curves):
            pairs = zip(curve.steps, curve.values, strict=True)
            agrees = all(by_step.setdefault(step, value) == value for step, value in pairs)
        else:
            agrees = curve.values == curves[0].values
        if not agrees:
            raise Ambiguous("has different values in different places", groups[0][0], group[0])
    if not by_step:
        return curves[0]
    steps = sorted(by_step)
    return Curve([by_step[step] for step in steps], steps, curves[0].note)
