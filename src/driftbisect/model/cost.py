"""What a job costs on one variant, beside what it costs on another."""

from typing import Literal

from driftbisect.model.base import Model, Text

# With --cost, each of these is a case of the job. Time comes last, since it takes the most runs.
TIME, MEMORY = "cost[time]", "cost[memory]"
GPU_ALLOCATED, GPU_RESERVED = "cost[gpu_allocated]", "cost[gpu_reserved]"
CASES = MEMORY, GPU_ALLOCATED, GPU_RESERVED, TIME


class Side(Model):
    """One variant's figures, in seconds or bytes. Each is the median of its runs."""

    name: Text
    value: float
    # At each of the comparison's `steps`.
    by_step: list[float] = []
    # Of memory: what it grows by in each step, if it does so steadily in every run.
    leak: float = 0.0
    # Of time: the seconds that are not judged, such as those of "imports".
    apart: dict[str, float] = {}


class Growth(Model):
    """A phase or a function, with what a profile of each side charges to it."""

    name: Text
    before: float
    after: float
    # The rest is for a function.
    file: Text = ""
    # How its source differs between the two sides, if it does.
    diff: Text = ""
    # The calls below it in which most of the growth lies, the outermost first.
    mostly_in: list[Text] = []


class Cost(Model):
    """One case of cost, from runs of two variants that were made in turns."""

    case: str
    # What was measured, as in "time for each step".
    measure: str
    decision: Literal["more", "less", "same", "undecided"]
    # The new cost over the old one, and its 98% interval.
    ratio: float
    interval: tuple[float, float]
    # The share that it may grow by.
    limit: float
    # How many runs each side had, and how far each went.
    runs: int
    extent: Text = ""
    before: Side
    after: Side
    steps: list[int] = []
    # From the profiles, the largest growth first.
    phases: list[Growth] = []
    functions: list[Growth] = []
    # The `name` of the verdict that it belongs to, if any.
    comparison: Text | None = None

    @property
    def word(self) -> str:
        """The verdict on a cost that has changed."""
        more, less = ("SLOWER", "FASTER") if self.case == TIME else ("LARGER", "SMALLER")
        return more if self.ratio > 1 else less
