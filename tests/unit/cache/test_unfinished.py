"""An interrupted command is resumed, unless the user has edited something."""

from pathlib import Path

import pytest

from driftbisect.cache import unfinished


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for name in ("train.py", "config.yaml", "rows.csv", "train.log"):
        Path(name).write_text("1")
    yield
    forget()


def forget():
    """As when the process ends."""
    unfinished.invocation_id.cache_clear()
    unfinished._first_stamps.cache_clear()


def resumes(during=(), afterwards=()):
    first = unfinished.invocation_id()
    with pytest.raises(KeyboardInterrupt), unfinished.resumable():
        unfinished.save()
        for name in during:
            Path(name).write_text("edited")
        unfinished.save()
        raise KeyboardInterrupt
    forget()
    for name in afterwards:
        Path(name).write_text("edited")
    return unfinished.invocation_id() == first


def test_the_jobs_own_outputs_do_not_stand_in_the_way():
    assert resumes(during=["train.log", "results.json"])


@pytest.mark.parametrize("name", ["train.py", "config.yaml", "rows.csv"])
def test_an_edit_after_the_interruption_starts_over(name):
    assert not resumes(afterwards=[name])


@pytest.mark.parametrize("name", ["train.py", "config.yaml"])
def test_an_edit_during_the_run_starts_over(name):
    assert not resumes(during=[name])


def test_a_command_that_finished_is_not_resumed():
    first = unfinished.invocation_id()
    with unfinished.resumable():
        unfinished.save()
    assert unfinished.invocation_id() != first
