"""The three results of comparing two runs: the same, different, or not judged."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from driftbisect.model.base import Model, Text
from driftbisect.model.cost import Cost
from driftbisect.model.divergence import Divergence


class Distance(Model):
    """How far apart two runs are, relative to their size, and how much rounding explains."""

    # None stands for infinity: the shapes differ, or only one of the runs is finite.
    size: float | None
    limit: float
    message: Text
    divergence: Divergence | None = Field(default=None, exclude=True)
    # For a job: which of the two is right by the rules of training, or which is the cheaper.
    right_side: Literal["old", "new"] | None = None
    cost: Cost | None = None

    @property
    def ratio(self) -> float:
        """The distance in multiples of the limit."""
        if self.size is None or (self.size and not self.limit):
            return math.inf
        return self.size / self.limit if self.size else 0.0


@dataclass(frozen=True)
class Same:
    """Both runs computed something, and it agrees."""


@dataclass(frozen=True)
class Different:
    # Set where only a direct comparison of the values tells the runs apart.
    distance: Distance | None = None


@dataclass(frozen=True)
class NotJudged:
    """Nothing shows whether the runs agree. This never counts as the same."""

    # It follows the number of cases, as in "3 cases skipped on both (needs a GPU)".
    reason: str


Judgement = Same | Different | NotJudged
