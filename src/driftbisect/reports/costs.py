"""Puts the time and the memory of a job into words."""

from collections.abc import Iterator

from driftbisect.model.cost import TIME, Cost, Growth

MOST_FUNCTIONS = 5
# Seconds that are reported apart are left out if neither side has this many.
LEAST_SECONDS = 0.05


def amount(case: str, value: float) -> str:
    if case == TIME:
        number, unit = (value, "s") if value >= 1 else (value * 1e3, "ms")
        return f"{number:.{'0f' if number >= 100 else '3g'}} {unit}"
    return f"{value / 1e9:.2f} GB" if value >= 1e9 else f"{value / 1e6:.{value < 1e7:d}f} MB"


def ratio(cost: Cost) -> str:
    """As in "1.21 times (1.15 to 1.27)"."""
    low, high = cost.interval
    return f"{cost.ratio:.2f} times ({low:.2f} to {high:.2f})"


def verdict(cost: Cost) -> str:
    return f"{cost.word} at {ratio(cost)} the {cost.measure}"


def summary(cost: Cost) -> str:
    values = _both(cost, cost.before.value, cost.after.value)
    return f"{cost.measure} {values}, {ratio(cost)} in {cost.runs} runs of each"


def lines(cost: Cost) -> list[str]:
    """Describe the cost in a line, with its details below."""
    limit = (
        f"{1 + cost.limit:.2f} times, or {amount(cost.case, cost.limit * cost.before.value)} more"
    )
    return [f"{summary(cost)}; the limit is {limit}", *(f"  {line}" for line in details(cost))]


def details(cost: Cost) -> Iterator[str]:
    """Yield what was not judged, any leak, and what a profile has shown."""
    before, after = cost.before, cost.after
    apart = {what: (before.apart[what], new) for what, new in after.apart.items()}
    times = [f"{w} {_both(cost, *both)}" for w, both in apart.items() if max(both) > LEAST_SECONDS]
    if cost.case == TIME and cost.extent:
        yield cost.extent
    if times:
        yield f"not judged: {', '.join(times)}"
    for side in (before, after):
        if side.leak:
            yield f"a leak: on {side.name}, it grows by {amount(cost.case, side.leak)} in each step"
    if cost.phases:
        grown = (f"{one.name} ({_both(cost, one.before, one.after)})" for one in cost.phases)
        yield f"the {cost.measure} grew in {', '.join(grown)}"
    if cost.functions:
        yield "the functions that grew, in a profile of each side:"
    yield from (f"  {_function(cost, one)}" for one in cost.functions[:MOST_FUNCTIONS])


def _function(cost: Cost, one: Growth) -> str:
    text = f"{one.name} in {one.file}{', which changed' if one.diff else ''}"
    text += f": {_both(cost, one.before, one.after)}"
    return f"{text}, mostly in {' > '.join(one.mostly_in)}" if one.mostly_in else text


def _both(cost: Cost, before: float, after: float) -> str:
    return f"{amount(cost.case, before)} -> {amount(cost.case, after)}"
