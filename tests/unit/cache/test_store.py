import sqlite3

import pytest

from driftbisect.cache.store import Store
from driftbisect.model.report import Result
from driftbisect.util.errors import UsageError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "results.sqlite"


def test_a_result_comes_back_whole_and_for_its_own_attempt(file):
    result = Result(case="a", outcome="mismatch", error=0.2, adapters=["x"], log="output")
    Store(file).put_result("key", 1, 10, result)
    assert Store(file).result("key", 1) == result.model_copy(update={"cached": True})
    assert not Store(file).has("key", 2, 10)


def test_results_hold_only_for_limits_that_would_give_them_again(file):
    store = Store(file)
    store.put_result("hung", 1, 10, Result(case="a", outcome="hang", seconds=10))
    store.put_result("slow", 1, 10, Result(case="a", outcome="pass", seconds=8))
    assert store.has("hung", 1, 10) and not store.has("hung", 1, 20)
    assert store.has("slow", 1, 20) and not store.has("slow", 1, 5)


def test_a_rerun_sees_only_its_own_results(file):
    Store(file).put_result("old", 1, 10, Result(case="a", outcome="pass"))
    store = Store(file, rerun=True)
    store.put_result("new", 1, 10, Result(case="a", outcome="pass"))
    assert store.has("new", 1, 10) and not store.has("old", 1, 10)


def test_a_newer_format_is_refused_and_left_alone(file):
    sqlite3.connect(file).execute("PRAGMA user_version = 99")
    before = file.read_bytes()
    with pytest.raises(UsageError, match="newer driftbisect"):
        Store(file)
    assert file.read_bytes() == before
