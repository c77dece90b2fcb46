"""The older end of a search or a comparison, which the other stacks are measured against."""

import functools
from dataclasses import dataclass

from driftbisect.cache import traces
from driftbisect.model.judgement import Distance, NotJudged
from driftbisect.model.result import Result
from driftbisect.model.stack import Stack
from driftbisect.workloads.command.baseline import MetricBaseline
from driftbisect.workloads.command.miniature import blind_spots
from driftbisect.workloads.command.tracing.baseline import TraceBaseline

NO_VALUES = NotJudged("left no values to compare")
OTHER_WEIGHTS = NotJudged("started from other weights, since parameters were renamed")


@dataclass(frozen=True)
class Baseline:
    # The stack that saves the models and tokenizers which the other stacks load.
    stack: Stack
    # With --metric or --trace: repeated runs of the user's command on that stack.
    command: MetricBaseline | TraceBaseline | None = None

    def judge(self, result: Result) -> Result:
        """Return the result with a verdict on its metrics or its trace, if it has either."""
        return self.command.judge(result) if self.command else result

    def distance(self, old: Result, new: Result) -> Distance | NotJudged:
        """Compare two results' metrics or traces."""
        if self.command:
            found = self.command.distance(old, new) or NO_VALUES
            is_alike = isinstance(found, Distance) and found.ratio <= 1
            if is_alike and (hidden := blind_spots.hidden_difference(old, new)):
                return Distance(size=None, limit=0.0, message=hidden)
            return found
        if old.alterations or new.alterations:
            return NO_VALUES  # a job in miniature, which called no model on the baseline
        if old.trace and new.trace:
            return _trace_distance(old.trace, new.trace) or OTHER_WEIGHTS
        return NO_VALUES


@functools.cache
def _trace_distance(old: str, new: str) -> Distance | None:
    # It imports numpy, which takes longer than many commands do.
    from driftbisect.workloads.checks import trace_distance

    return trace_distance.distance(*(traces.read(traces.location(name)) for name in (old, new)))
