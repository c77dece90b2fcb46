"""Signals, failures of the machine, and secrets."""

import signal

import pytest

from support.tool import alive, eventually

DAEMON = "setsid sleep 600 & echo $! > pid.tmp; mv pid.tmp pid"


@pytest.mark.parametrize("ending", ["true", "sleep 600"])
def test_no_process_outlives_a_command(tool, ending):
    tool("check", "--timeout", "1", "--run", f"{DAEMON}; {ending}")
    assert not alive((tool.folder / "pid").read_text())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_a_signal(tool, number):
    process = tool.start("check", "--run", f"{DAEMON}; sleep 600")
    eventually((tool.folder / "pid").exists)
    process.send_signal(number)
    run = tool.finish(process)
    eventually(lambda: not alive((tool.folder / "pid").read_text()))
    if number != signal.SIGKILL:
        assert run.code == 3
        assert run.report["error"].startswith("Interrupted")


def test_an_index_that_is_down_is_not_blamed_on_a_release(tool, index):
    index.series("lib", [0, 1])
    index.status = 503
    for arguments in (["bisect", "lib", "1.0", "1.1"], ["check"]):
        run = tool(*arguments, "--run", "true")
        assert (run.code, run.report["probes"]) == (3, [])
        assert "503" in run.stderr


def test_a_command_killed_for_memory_is_tried_again(tool):
    assert tool("check", "--run", "test -e seen || { touch seen; kill -9 $$; }").code == 0


def test_secrets_reach_no_log_report_or_store(tool, index, tmp_path):
    tool.env["HF_TOKEN"] = "hf_verysecret"
    tool.env["UV_DEFAULT_INDEX"] = index.url.replace("//", "//me:verysecret2@") + "/simple"
    run = tool("check", "--run", "echo $HF_TOKEN $UV_DEFAULT_INDEX; exit 1")
    assert "*** http://***@" in run.stdout
    kept = [*run.out.rglob("*.*"), tmp_path / "my cache" / "results.sqlite"]
    assert not any(b"verysecret" in file.read_bytes() for file in kept)
    assert "verysecret" not in run.stdout + run.stderr
