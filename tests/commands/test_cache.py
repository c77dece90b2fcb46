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
    assert all(result["cached"] for result in run.results)


@pytest.mark.parametrize("pin", ["lib", "lib==1.3"])
def test_a_new_release_is_seen_at_once(tool, index, cache, pin):
    tool("check", "lib", *IMPORTS)
    index.add("lib", "1.3", date="2024-06-01")
    assert tool("check", pin, *IMPORTS).report["probes"][0]["versions"]["lib"] == "1.3"


@pytest.mark.parametrize("edited", ["mine/toy.py", "mine/_helper.py", "mine/settings.json"])
def test_an_edit_to_a_check_is_never_answered_from_the_store(tool, cache, edited):
    check = ["check", "lib==1.0", *toy.install(tool)]
    tool(*check)
    assert all(result["cached"] for result in tool(*check).results)
    tool.write(edited, toy.CHECK + "\n")
    assert not any(result["cached"] for result in tool(*check).results)


@pytest.mark.parametrize("edited", ["train.py", "model/layers.py", "configs/zero2.json"])
def test_an_edit_to_the_job_is_never_answered_from_the_store(tool, cache, edited):
    tool.write("train.py", "import model.layers\nopen('configs/zero2.json')")
    tool.write("model/layers.py", "")
    tool.write("configs/zero2.json", "{}")
    check = ["check", "lib==1.0", "--run", "python train.py"]
    assert [tool(*check).results[0]["cached"] for _ in range(2)] == [False, True]
    tool.write(edited, "{ }")
    assert not tool(*check).results[0]["cached"]


def test_pruning_starts_with_the_longest_unused_and_keeps_results(tool, index, cache):
    for version in ("1.0", "1.1"):
        index.add("big", version, f"# {version}" + os.urandom(2_000_000).hex())
        tool("check", f"big=={version}", "--run", "true")
    assert "big==1.0" in tool("cache").stdout
    run = tool("cache", "--limit", "6 MB")
    assert (run.code, "big==1.0" in run.stdout, "big==1.1" in run.stdout) == (0, False, True)
    assert tool("check", "big==1.0", "--run", "true").results[0]["cached"]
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
