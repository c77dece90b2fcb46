"""Remembers when jobs ran in the current folder, and which files they made."""

import bisect
import itertools
import re
import time
from collections.abc import Iterable
from pathlib import Path

from driftbisect.util import paths

# The clock that gives files their times lags behind by up to this much.
_TICK_SECONDS = 0.011


class RunHistory:
    """Each line of its file has a run's times and state, or the digest of a path."""

    def __init__(self, variant: str) -> None:
        """`variant` is a digest of what the next run will test."""
        self._variant = variant
        self._file = paths.cache() / "run-times" / paths.digest(Path.cwd())
        text = self._file.read_text("latin-1") if self._file.exists() else ""
        self._created = set(re.findall(r"^created (\w+)$", text, re.M))
        self._written = set(re.findall(r"^written (\w+)$", text, re.M))

        lines = re.findall(r"^(\d+) (\d+) (\w+) ?(\w*)$", text, re.M)
        runs = {int(start): rest for start, *rest in lines}
        self._starts, ends = sorted(runs), []
        self._interrupted: list[range] = []
        for start, following in itertools.pairwise([*self._starts, time.time_ns()]):
            end, state, its_variant = runs[start]
            # A run that we never saw end was killed, at the latest when the next one began.
            ends.append(min(int(end), following) if state == "started" else int(end))
            if state != "finished" and its_variant == variant:
                self._interrupted.append(range(start, ends[-1]))
        self._latest_ends = list(itertools.accumulate(ends, max))

    def was_running(self, moment: int) -> bool:
        """Return whether some run was going on at that time, in nanoseconds."""
        started = bisect.bisect(self._starts, moment)
        return started > 0 and moment <= self._latest_ends[started - 1]

    def was_interrupted(self, moment: int) -> bool:
        """Return whether a run of this same variant was going on then, and did not finish."""
        return any(moment in run for run in self._interrupted)

    def has_created(self, path: str) -> bool:
        """Return whether a run created this path, or a folder that holds it."""
        return any(paths.digest(str(one)) in self._created for one in (path, *Path(path).parents))

    def has_written(self, path: str) -> bool:
        return paths.digest(path) in self._written

    def start(self, timeout: float) -> int:
        """Return the time. Every file that is written from now on gets a later one."""
        start = time.time_ns()
        self._add([f"{start} {start + int(timeout * 1e9)} started {self._variant}"])
        time.sleep(_TICK_SECONDS)
        return start

    def end(
        self, start: int, has_finished: bool, created: Iterable[str], written: Iterable[str]
    ) -> None:
        state = "finished" if has_finished else "interrupted"
        lines = [f"{start} {time.time_ns()} {state} {self._variant}"]
        lines += [f"created {one}" for one in set(map(paths.digest, created)) - self._created]
        lines += [f"written {one}" for one in set(map(paths.digest, written)) - self._written]
        self._add(lines)

    def _add(self, lines: list[str]) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("a") as file:
            file.write("".join(f"{line}\n" for line in lines))
