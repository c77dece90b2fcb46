"""Picks a Python that the packages of a date had wheels for."""

import sys
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from driftbisect.model.parsing import OLDEST_PYTHON
from driftbisect.packages import uv
from driftbisect.util.errors import Error, UsageError

# Wheels for a new Python take about nine months to appear, and stop with its support.
YOUNGEST_YEARS, OLDEST_YEARS = 0.75, 5.0
RUNNING = f"3.{sys.version_info.minor}"


def require(python: str) -> str:
    """Make sure that this Python is installed, downloading it if uv can."""
    if not _available(python):
        installed = ", ".join(sorted(uv.pythons(), key=_minor))
        raise UsageError(
            f"Python {python} is not installed, and uv could not download it. Found: {installed}."
        )
    return python


def suited(as_of: datetime | None) -> Iterator[str]:
    """Yield the Pythons to try for a date, best first. Each is downloaded only when reached."""
    order = ranked(as_of or datetime.now(timezone.utc), uv.pythons(), RUNNING)
    return filter(_available, order)


def ranked(date: datetime, installed: Iterable[str], running: str) -> list[str]:
    """Order the installed Pythons that suit the date: the running one, and then the newest.

    If none suits it, the ideal one comes first, followed by the installed ones nearest to it.
    """

    def age(minor: int) -> float:
        # 3.N comes out in October of the year 2011 + N.
        return (date - datetime(2011 + minor, 10, 1, tzinfo=timezone.utc)).days / 365

    minors = sorted(minor for minor in map(_minor, installed) if minor >= OLDEST_PYTHON)
    fitting = [minor for minor in reversed(minors) if YOUNGEST_YEARS <= age(minor) <= OLDEST_YEARS]
    fitting.sort(key=lambda minor: minor != _minor(running))
    ideal = max(OLDEST_PYTHON, int(age(0) - YOUNGEST_YEARS))
    nearest = sorted(minors, key=lambda minor: abs(minor - ideal))
    return [f"3.{minor}" for minor in dict.fromkeys(fitting or [ideal, *nearest])]


def _available(python: str) -> bool:
    if python not in uv.pythons():
        try:
            uv.install_python(python)
        except Error:
            return False
    return python in uv.pythons()


def _minor(python: str) -> int:
    return int(python.split(".")[1])
