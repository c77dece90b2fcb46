import time

import pytest

from driftbisect.workloads.command.run_history import RunHistory


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path))


def test_a_run_covers_its_own_time_and_what_it_created():
    history = RunHistory("old")
    start = history.start(60)
    history.end(start, True, created=["/project/out"], written=[])
    later = RunHistory("old")
    moments = start - 1, start + 1, time.time_ns()
    assert list(map(later.was_running, moments)) == [False, True, False]
    assert not later.was_interrupted(start + 1)
    assert later.has_created("/project/out/a/b") and not later.has_created("/project/output")


def test_a_killed_run_lasts_until_the_next_one_and_is_continued_only_on_its_own_stack():
    RunHistory("old").start(60)
    during = time.time_ns()
    history = RunHistory("new")
    history.end(history.start(60), True, [], [])
    afterwards = time.time_ns()
    assert list(map(RunHistory("new").was_running, [during, afterwards])) == [True, False]
    assert [RunHistory(stack).was_interrupted(during) for stack in ("old", "new")] == [True, False]
