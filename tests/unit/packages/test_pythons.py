import contextlib
from datetime import datetime, timezone

import pytest

from driftbisect.packages import pythons, uv
from driftbisect.packages.pythons import ranked
from driftbisect.util.errors import Unbuildable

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


@pytest.mark.parametrize(
    ("failure", "tried"), [(pythons.WrongPython, ["3.14", "3.13", "3.12"]), (Unbuildable, ["3.14"])]
)
def test_an_older_python_is_downloaded_only_if_the_python_is_at_fault(monkeypatch, failure, tried):
    installed = {"3.14": ""}
    monkeypatch.setattr(uv, "pythons", lambda: installed)
    monkeypatch.setattr(uv, "install_python", lambda minor: installed.update({minor: ""}))

    def attempt(python):
        if python != "3.12":
            raise failure

    with contextlib.suppress(Unbuildable):
        pythons.on_some(datetime(2026, 11, 1, tzinfo=timezone.utc), attempt)
    assert list(installed) == tried
