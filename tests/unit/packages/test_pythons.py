from datetime import datetime, timezone

import pytest

from driftbisect.packages.pythons import ranked

MANY = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13"]


@pytest.mark.parametrize(
    ("year", "installed", "running", "best"),
    [
        (2024, MANY, "3.10", ["3.10", "3.11"]),
        (2024, MANY, "3.13", ["3.11", "3.10"]),
        (2022, MANY, "3.11", ["3.9"]),
        (2024, ["3.14"], "3.14", ["3.11", "3.14"]),
    ],
)
def test_a_python_is_no_newer_than_the_stacks_wheels(year, installed, running, best):
    date = datetime(year, 4, 17, tzinfo=timezone.utc)
    assert ranked(date, installed, running)[:2] == best
