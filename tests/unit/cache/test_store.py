import sqlite3

import pytest

from driftbisect.cache.store import Store
from driftbisect.model.result import Imported, Result
from driftbisect.util.errors import MachineError, UsageError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "results.sqlite"


def stored(outcome="pass", **fields):
    return Result(case="a", outcome=outcome, **fields)


def test_a_result_comes_back_whole_and_for_its_own_attempt(file):
    imported = {"lib": Imported(version="1.0", place="lib/__init__.py")}
    fields = {"error": 0.2, "adapters": ["x"], "log": "output", "imported": imported}
    result = Result(case="a", outcome="mismatch", **fields)
    Store(file).put("key", 1, 10, result)
    cached = result.model_copy(update={"cached": True})
    assert Store(file).get("key", 1, 10) == cached
    assert not Store(file).get("key", 2, 10)


def test_a_result_for_one_invocation_is_given_to_no_other(file):
    store = Store(file)
    store.put("own", 1, 10, stored(), "first")
    store.put("shared", 1, 10, stored())
    assert store.get("own", 1, 10, "first") and not store.get("own", 1, 10, "second")
    assert not store.get("own", 1, 10) and not store.get("shared", 1, 10, "first")


def test_results_hold_only_for_limits_that_would_give_them_again(file):
    store = Store(file)
    store.put("slow", 1, 10, stored(seconds=8))
    assert store.get("slow", 1, 20) and not store.get("slow", 1, 5)


def test_a_hang_that_an_older_release_stored_is_not_given(file):
    store = Store(file)
    store.put("hung", 1, 10, stored("hang", seconds=10))
    assert not store.get("hung", 1, 10) and not store.get("hung", 1, 20)


def test_a_rerun_sees_only_its_own_results(file):
    Store(file).put("old", 1, 10, stored())
    store = Store(file, rerun=True)
    store.put("new", 1, 10, stored())
    assert store.get("new", 1, 10) and not store.get("old", 1, 10)


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: b"junk" * 999,
        lambda old: old[:5000],
        lambda old: old[:4096].ljust(len(old), b"x"),
    ],
    ids=["overwritten", "cut short", "bad pages"],
)
def test_a_damaged_store_is_set_aside_and_a_new_one_works(file, damage):
    Store(file).put("old", 1, 10, stored())
    file.write_bytes(damaged := damage(file.read_bytes()))
    store, concurrent = Store(file), Store(file)
    assert not store.get("old", 1, 10)
    store.put("new", 1, 10, stored())
    assert concurrent.get("new", 1, 10)
    assert [kept.read_bytes() for kept in file.parent.glob("*.damaged-*")] == [damaged]


def test_a_damaged_row_counts_as_missing(file):
    store = Store(file)
    store.put("key", 1, 10, stored())
    store.put_versions("key", {"lib": "1.0"})
    sqlite3.connect(file).executescript(
        """UPDATE results SET result = '{"case'; UPDATE stacks SET versions = '7'"""
    )
    assert (store.get("key", 1, 10), store.versions("key")) == (None, None)


def test_a_store_that_cannot_be_opened_is_named(file):
    file.mkdir()
    with pytest.raises(MachineError, match=r"results\.sqlite.*DRIFTBISECT_CACHE"):
        Store(file)


def test_a_newer_format_is_refused_and_left_alone(file):
    sqlite3.connect(file).execute("PRAGMA user_version = 99")
    before = file.read_bytes()
    with pytest.raises(UsageError, match="newer driftbisect"):
        Store(file)
    assert file.read_bytes() == before
