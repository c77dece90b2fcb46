"""Decides from runs made in turns whether one candidate costs more than another, and when to stop.

Each turn gives one ratio. Their logarithms are taken to be normal, so that their mean has Student's
interval. The test is repeated after every turn, and so each look is held to 1% on either side.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Decision = Literal["more", "less", "same", "undecided"]

FEWEST_TURNS = 3
# From this many turns on, their spread is known well enough to give up a hopeless test.
TURNS_TO_GIVE_UP = 8
# By degrees of freedom: the values that Student's t exceeds in 1% and in 0.01% of cases.
_QUANTILES = {
    1: (31.82, 3183.1),
    2: (6.965, 70.70),
    3: (4.541, 22.20),
    4: (3.747, 13.03),
    5: (3.365, 9.678),
    6: (3.143, 8.025),
    7: (2.998, 7.063),
    8: (2.896, 6.442),
    9: (2.821, 6.010),
    11: (2.718, 5.453),
    14: (2.624, 4.985),
    19: (2.539, 4.590),
    29: (2.462, 4.254),
}


@dataclass(frozen=True)
class Ratio:
    """An estimate of the new cost over the old one, from two or more turns."""

    turns: int
    # Of the logarithms.
    mean: float
    deviation: float

    @classmethod
    def of(cls, olds: Sequence[float], news: Sequence[float]) -> "Ratio":
        logarithms = [math.log(new / old) for old, new in zip(olds, news, strict=True)]
        return cls(len(logarithms), statistics.fmean(logarithms), statistics.stdev(logarithms))

    @property
    def estimate(self) -> float:
        return math.exp(self.mean)

    @property
    def low(self) -> float:
        return math.exp(self.mean - self.margin())

    @property
    def high(self) -> float:
        return math.exp(self.mean + self.margin())

    def margin(self, turns: int | None = None, strict: bool = False) -> float:
        """Return half the width of the logarithm's interval, now or after that many turns."""
        turns = turns or self.turns
        quantile = _QUANTILES[max(freedom for freedom in _QUANTILES if freedom < turns)][strict]
        return quantile * self.deviation / math.sqrt(turns)


def decide(ratio: Ratio, limit: float, most_turns: int) -> Decision | None:
    """Return the decision, or None if it takes another turn. A `limit` of 0.1 is 10% more."""
    if ratio.turns < FEWEST_TURNS:
        return None
    bound, margin, strict = math.log1p(limit), ratio.margin(), ratio.margin(strict=True)
    # On a busy machine the limit is small beside the noise, and a few lucky turns could cross it.
    # So an alarm must also strictly rule out equal costs, and "the same" twice the limit.
    if abs(ratio.mean) > max(bound + margin, strict):
        return "more" if ratio.mean > 0 else "less"
    is_within = ratio.mean < min(bound - margin, 2 * bound - strict)
    if is_within and ratio.mean > -bound:
        return "same"
    gap = abs(abs(ratio.mean) - bound)
    is_hopeless = ratio.turns >= TURNS_TO_GIVE_UP and gap + margin / 2 < ratio.margin(most_turns)
    if is_hopeless or ratio.turns >= most_turns:
        return "same" if is_within else "undecided"
    return None


def level_of(ratio: Ratio, levels: Sequence[Ratio], limit: float, most_turns: int) -> int | None:
    """Return the position of the level that the ratio has, or None if it takes another turn.

    A ratio that is apart from every level by more than the limit gets the next free position.
    """
    bound = math.log1p(limit)
    gaps = [abs(ratio.mean - level.mean) for level in levels]
    beyond = [gap - bound - level.margin() for gap, level in zip(gaps, levels, strict=True)]
    nearest = gaps.index(min(gaps))
    if ratio.turns >= FEWEST_TURNS and min(beyond) > ratio.margin():
        return len(levels)
    to_the_next = sorted(gaps)[1]
    is_near = beyond[nearest] < 0 or (ratio.turns >= FEWEST_TURNS and 4 * min(gaps) < to_the_next)
    if (is_near and to_the_next > ratio.margin()) or ratio.turns >= most_turns:
        return nearest
    return None
