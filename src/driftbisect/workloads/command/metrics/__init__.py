"""Reads the metrics of the user's command, from what it prints and from the files that it writes.

`lines` and `files` find every value that bears a metric's name. `choosing` picks the place that
holds the series, and `curves` orders its values by step. What stays ambiguous is refused.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from driftbisect.model.result import METRIC_NOT_FINITE, Metrics, Result
from driftbisect.util.errors import UsageError, did_you_mean
from driftbisect.util.text import some
from driftbisect.workloads.command.metrics import choosing, lines
from driftbisect.workloads.command.metrics.curves import Ambiguous, Curve
from driftbisect.workloads.command.metrics.files import WrittenFiles
from driftbisect.workloads.command.metrics.reading import Place, Reading

# The signature of a run whose metrics are missing or ambiguous.
NO_METRIC = "no metric"
MOST_VALUES, MOST_NAMES = 1_000_000, 200
# Output without a line break arrives in pieces. A piece of this size may end inside a number.
LONG_PIECE = 10_000
_NAMES = re.compile(r"[\w/.@-][\w/.@\s,-]*")
_REMEDY = (
    r"Say which to read with a regular expression, such as --metric 'train loss=(?P<loss>\S+)', "
    "or log it as a plain number in JSON lines, with its step."
)


def parse(typed: Sequence[str]) -> dict[str, re.Pattern[str] | None]:
    """Read the values of --metric. Return each name, with its regular expression if it has one."""
    metrics: dict[str, re.Pattern[str] | None] = {}
    for entry in typed:
        if _NAMES.fullmatch(entry.strip()):
            # What is logged as `val loss` answers to val_loss.
            names = ["_".join(name.split()) for name in entry.split(",")]
            metrics |= dict.fromkeys(filter(None, names))
            continue
        try:
            pattern = re.compile(entry)
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"--metric '{entry}' is no regular expression: {error}.") from None
        names = list(pattern.groupindex)
        if pattern.groups == 2 and "step" in names:
            names.remove("step")
        elif pattern.groups != 1:
            raise UsageError(
                f"--metric '{entry}' must be names such as loss,grad_norm, or a regular expression "
                r"with one group, such as '(?P<speed>[\d.]+) tokens/s'."
            )
        metrics[names[0] if names else entry] = pattern
    return metrics


class Readings:
    """The metrics of one run. Create it before the run, give it each line, and then `finish`."""

    def __init__(
        self,
        metrics: dict[str, re.Pattern[str] | None],
        command: str = "",
        current: Path | None = None,
    ) -> None:
        self._metrics = metrics
        self._files = WrittenFiles(command, current or Path.cwd()) if metrics else None
        self._found: dict[str, dict[Place, list[Reading]]] = defaultdict(lambda: defaultdict(list))
        self._counts: dict[str, int] = defaultdict(int)
        # The names of all numbers that the run logged, for the message about a missing metric.
        self._seen: dict[str, None] = {}
        self._unfinished = ""

    def read_line(self, line: str) -> None:
        line, self._unfinished = self._unfinished + line, ""
        if len(line) > LONG_PIECE and "\r" in line and not line.endswith("\n"):
            line, _, self._unfinished = line.rpartition("\r")
        seen = self._seen if len(self._seen) < MOST_NAMES else {}
        for reading in lines.read(line, self._metrics, seen):
            self._keep(reading)

    def finish(self, result: Result, output: Path) -> None:
        """Put the metrics into the result, or make it say why there are none.

        `output` is the run's own folder. Whether the values are right, only a baseline can say.
        """
        self.read_line("\n")
        for reading in self._files.read(output) if self._files else ():
            if len(self._seen) < MOST_NAMES:
                self._seen[reading.name] = None
            if reading.name in self._metrics and not self._metrics[reading.name]:
                self._keep(reading)

        curves, sources, problems = {}, {}, []
        for name in self._metrics:
            try:
                if self._counts[name] > MOST_VALUES:
                    problems.append(
                        f"{name} has over {MOST_VALUES:,} values, which are too many to compare. "
                        "Log it less often, or shorten the run."
                    )
                elif name in self._found:
                    curves[name], sources[name] = choosing.choose(self._found[name])
            except Ambiguous as problem:
                problems.append(f"{problem}\n{_REMEDY}")
        if missing := [name for name in self._metrics if name not in self._found]:
            seen = list(self._seen)
            problems.append(
                f"{some(missing)} never appeared in the output. "
                f"Seen: {some(seen, 20) or 'none'}.{did_you_mean(missing[0], seen)}"
            )

        # A job may fail because of a NaN. An overflow that it got over explains no failure.
        has_diverged = any(curve.values[-1] is None for curve in curves.values())
        if result.outcome == "pass" and problems and not has_diverged:
            result.outcome, result.signature, result.message = "skip", NO_METRIC, problems[0]
        if result.outcome != "pass" and not (result.failed and has_diverged):
            return
        if not_finite := _first_not_finite(curves):
            result.outcome, result.signature, result.cause = "mismatch", METRIC_NOT_FINITE, None
            result.message = not_finite
        result.metrics = Metrics(
            series={name: curve.values for name, curve in curves.items()},
            steps={name: curve.steps for name, curve in curves.items() if curve.steps},
            sources=sources,
        )

    def _keep(self, reading: Reading) -> None:
        self._counts[reading.name] += 1
        if self._counts[reading.name] <= MOST_VALUES:
            self._found[reading.name][reading.place].append(reading)


def _first_not_finite(curves: dict[str, Curve]) -> str:
    """Say where a metric is first NaN or infinite, or return nothing if none is."""
    broken = {name: c.values.index(None) for name, c in curves.items() if None in c.values}
    if not broken:
        return ""
    name = min(broken, key=broken.__getitem__)
    steps, position = curves[name].steps, broken[name]
    where = f"step {steps[position]}" if steps else f"value {position + 1}"
    return f"{name} is NaN or infinite at {where}"
