"""Reads metrics from what a job prints, and from the state that Trainer saves."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from driftbisect.model.report import Series
from driftbisect.util.errors import UsageError

MOST_VALUES, MOST_NAMES = 100_000, 200
_NAMES = re.compile(r"[\w/.@-]+(\s*,\s*[\w/.@-]+)*")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf(?:inity)?\b)"
# Some releases print numbers as strings, and some as tensors.
_VALUE = rf"""\s*(?:["']|tensor\(|np\.float\d+\()?({_NUMBER})"""
_IN_A_DICT = re.compile(rf"""["']([\w/.@-]{{1,80}})["']:{_VALUE}""", re.I)
_IN_PROSE = re.compile(rf"(?<![\w/.@-])([a-z][\w/.@-]{{0,80}}) ?[:=]{_VALUE}", re.I)


def parse(typed: Sequence[str]) -> dict[str, re.Pattern[str] | None]:
    """Each metric's name, and its regular expression if it has one."""
    metrics: dict[str, re.Pattern[str] | None] = {}
    for entry in typed:
        if _NAMES.fullmatch(entry.strip()):
            metrics |= dict.fromkeys(name.strip() for name in entry.split(","))
            continue
        try:
            pattern = re.compile(entry)
        except re.error as error:
            raise UsageError(f"--metric '{entry}' is no regular expression: {error}.") from None
        if pattern.groups != 1:
            raise UsageError(
                f"--metric '{entry}' must be names such as loss,grad_norm, or a regular expression "
                r"with one group, such as '(?P<speed>[\d.]+) tokens/s'."
            )
        metrics[next(iter(pattern.groupindex), entry)] = pattern
    return metrics


class Readings:
    def __init__(self, metrics: dict[str, re.Pattern[str] | None]) -> None:
        self._metrics = metrics
        # A metric is taken from the first source that has it.
        self._sources: dict[str, Series] = {
            source: defaultdict(list) for source in ("pattern", "dict", "state", "prose")
        }

    def read_line(self, line: str) -> None:
        for name, pattern in self._metrics.items():
            for text in pattern.findall(line) if pattern else []:
                if number := re.fullmatch(_NUMBER, _without_thousands(text.strip(" .")), re.I):
                    self._add("pattern", [(name, number[0])])
        self._add("dict", _IN_A_DICT.findall(line))
        self._add("prose", _IN_PROSE.findall(line))

    def read_states(self, files: Iterable[Path]) -> None:
        """Each checkpoint has the history so far, so the longest counts."""
        histories = []
        for file in files:
            try:
                histories.append(list(json.loads(file.read_bytes())["log_history"]))
            except (ValueError, KeyError, TypeError):
                continue  # the job ended while it wrote
        for entry in max(histories, key=len, default=[]):
            self._add("state", [(k, v) for k, v in entry.items() if isinstance(v, int | float)])

    @property
    def series(self) -> Series:
        found: Series = {}
        for name, pattern in self._metrics.items():
            sources = [self._sources["pattern"]] if pattern else self._sources.values()
            if values := next((source[name] for source in sources if name in source), None):
                found[name] = values
        return found

    @property
    def seen(self) -> list[str]:
        return list(dict.fromkeys(name for source in self._sources.values() for name in source))

    def _add(self, source: str, pairs: Iterable[tuple[str, str | float]]) -> None:
        series = self._sources[source]
        for name, text in pairs:
            if name in self._metrics or len(series) < MOST_NAMES:
                value = float(text) if math.isfinite(float(text)) else None
                # Past the limit only the first NaN is of interest.
                if len(series[name]) < MOST_VALUES or (
                    value is None and series[name][-1] is not None
                ):
                    series[name].append(value)


def _without_thousands(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
