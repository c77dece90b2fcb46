"""Failures of the machine, runaway processes, and secrets."""

import subprocess
from pathlib import Path

import pytest

from support import toy
from support.tool import alive

DAEMON = "setsid sleep 600 & echo $! > pid"
ISOLATED = ["unshare", "--mount", "--map-root-user"]


@pytest.mark.parametrize("ending", ["true", "sleep 600"])
def test_no_process_outlives_a_command(tool, ending):
    tool("check", "--timeout", "1", "--run", f"{DAEMON}; {ending}")
    assert not alive((tool.folder / "pid").read_text())


def test_an_index_that_is_down_is_not_blamed_on_a_release(tool, index):
    index.series("lib", [0, 1])
    index.status = 503
    for arguments in (["bisect", "lib", "1.0", "1.1"], ["check"]):
        run = tool(*arguments, "--run", "true")
        assert (run.code, run.report["probes"]) == (3, [])
        assert "503" in run.stderr


def test_a_download_that_fails_midway_is_not_blamed_on_a_release(tool, index):
    index.series("lib", [0, 0, 1])
    bisect = ["bisect", "lib", "1.0", "1.2", "--run", "python -c 'import lib; exit(lib.VALUE)'"]
    index.broken = {"lib-1.1-py3-none-any.whl"}
    run = tool(*bisect)
    assert (run.code, run.findings) == (3, [])
    index.broken = set()
    assert tool(*bisect).findings == [("lib", "regression", "1.1", "1.2")]


@pytest.mark.parametrize("where", ["install", "job"])
def test_a_full_disk_is_not_blamed_on_a_release(tool, index, tmp_path, where):
    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("no permission to mount a small disk")
    ballast = "#" * 8_000_000
    index.add("lib", "1.0")
    index.add("lib", "1.1", ballast if where == "install" else "", "2024-02-01")
    job = 'head -c 8M /dev/zero >"$DRIFTBISECT_CACHE/data" 2>&-' if where == "job" else "true"
    script = """mount -t tmpfs -o size=4M none "$DRIFTBISECT_CACHE"
        "$@" --out full; mount -o remount,size=64M "$DRIFTBISECT_CACHE"; "$@" """
    tool.program = [*ISOLATED, "sh", "-c", script, "sh", *tool.program]
    run = tool("bisect", "lib", "1.0", "1.1", "--run", job)
    assert (run.code, {result["outcome"] for result in run.results}) == (0, {"pass"})
    run.out = tool.folder / "full"
    assert (run.report["exit_code"], run.findings) == (3, [])


def test_a_command_killed_for_memory_is_tried_again(tool):
    dies_once = "print(file=runs, flush=True), os.kill(os.getpid(), 9)"
    tool.write("job.py", f"import os\nif not (runs := open('runs', 'a')).tell(): {dies_once}")
    assert tool("check", "--run", "python job.py").code == 0


def test_a_rank_killed_for_memory_is_tried_again(tool, index):
    seen = repr(str(tool.folder / "seen"))
    once = f"import os\nif not os.path.exists({seen}): open({seen}, 'w'), os.kill(os.getpid(), 9)"
    index.add("lib", "1.0", f"{once}\nVALUE = 1")
    assert tool("check", "lib==1.0", *toy.install(tool)).code == 0
    assert (tool.folder / "seen").exists()


@pytest.mark.parametrize("work", [["-k", "toy[a]"], ["--run", "python -c 'import lib'"]])
def test_a_log_of_gigabytes_is_capped(tool, index, work):
    # Two processes of a case write to one log, so each ends with a single write.
    flood = "import os\nfor _ in range(2000): os.write(1, b'x' * 10**6)\nos.write(1, b'xend\\n')"
    index.add("lib", "1.0", f"{flood}\nVALUE = 1")
    toy.install(tool)
    run = tool("check", "lib==1.0", *work)
    log = (run.out / run.results[0]["log_file"]).read_text()
    assert (run.code, log[-5:], len(log) <= 60_000) == (0, "xend\n", True)


def test_secrets_reach_no_log_report_or_store(tool, index, tmp_path):
    tool.env["HF_TOKEN"] = "hf_verysecret"
    tool.env["UV_DEFAULT_INDEX"] = index.url.replace("//", "//me:verysecret2@") + "/simple"
    run = tool("check", "--run", "echo $HF_TOKEN $UV_DEFAULT_INDEX; exit 1")
    assert "*** http://***@" in run.stdout
    kept = [*run.out.rglob("*.*"), *filter(Path.is_file, (tmp_path / "my cache").rglob("*.*"))]
    assert not any(b"verysecret" in file.read_bytes() for file in kept)
    assert "verysecret" not in run.stdout + run.stderr


def test_on_the_cpu_no_python_of_the_command_sees_a_gpu(tool):
    test = "import os; exit(os.environ['CUDA_VISIBLE_DEVICES'] != '')"
    line = f'CUDA_VISIBLE_DEVICES=0,1 python -c "{test}"'
    assert tool("check", "--device", "cpu", "--run", line).code == 0
