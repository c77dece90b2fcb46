"""What is reused, what never is, and pruning."""

import os
from pathlib import Path

import pytest

from support import toy
from support.tool import eventually

IMPORTS = ["--run", "python -c 'import lib'"]


@pytest.fixture
def cache(tool, index):
    index.series("lib", [1, 1, 2])
    return Path(tool.env["DRIFTBISECT_CACHE"])


def test_a_repeated_command_needs_no_index(tool, index, cache):
    bisect = ["bisect", "lib", "1.0", "1.2", *toy.install(tool)]
    first = tool(*bisect).findings
    index.status = 503
    assert tool(*bisect).findings == first != []
    for listed in cache.glob("releases/*/*"):
        os.utime(listed, (0, 0))
    run = tool(*bisect)
    assert run.findings == first


@pytest.mark.parametrize("pin", ["lib", "lib==1.3"])
def test_a_new_release_is_seen_at_once(tool, index, cache, pin):
    tool("check", "lib", *IMPORTS)
    index.add("lib", "1.3", date="2024-06-01")
    assert tool("check", pin, *IMPORTS).report["probes"][0]["versions"]["lib"] == "1.3"


def test_a_users_own_check_is_run_again_by_each_command(tool, cache):
    check = ["check", "lib==1.0", *toy.install(tool)]
    assert [tool(*check).results[0]["cached"] for _ in range(2)] == [False, False]


def test_pruning_starts_with_the_longest_unused_and_keeps_results(tool, index, cache):
    for version in ("1.0", "1.1"):
        index.add("big", version, f"# {version}" + os.urandom(2_000_000).hex())
        tool("check", f"big=={version}", "--run", "python -c 'import big'")
    assert "big==1.0" in tool("cache").stdout
    run = tool("cache", "--limit", "6 MB")
    assert (run.code, "big==1.0" in run.stdout, "big==1.1" in run.stdout) == (0, False, True)
    assert (cache / "results.sqlite").exists()
    assert tool("check", "big==1.0", "--run", "python -c 'import big'").code == 0


def test_pruning_spares_what_a_run_is_using(tool, cache):
    tool("check", "lib==1.0", *IMPORTS)
    wait = "touch begun; until test -e pruned; do sleep 0.1; done; python -c 'import lib'"
    live = tool.start("check", "lib==1.1", "--run", wait)
    eventually((tool.folder / "begun").exists)
    run = tool("cache", "--limit", "0")
    tool.write("pruned", "")
    assert (run.code, "lib==1.0" in run.stdout, "lib==1.1" in run.stdout) == (3, False, True)
    assert tool.finish(live).code == 0
