"""What a run prints and writes shows no secret, commands nobody, and never ends in a traceback."""

import re
import shlex
from pathlib import Path

JOB = """
import lib, os, sys
print("::error::from the command", "##[error]too", sys.argv, os.environ["DB_PASS"], sep="\\n")
assert lib.VALUE == 1 or not os.environ["WANDB_API_KEY"], f"数 {os.environ['WANDB_API_KEY']!r}"
"""
COMMAND = "WANDB_API_KEY=planted_inline python job.py --token planted_flag"


def test_secrets_reach_no_output_and_the_reproduce_command_still_works(tool, index, tmp_path):
    index.series("lib", [1, 2])
    tool.write("job.py", JOB)
    summary = tmp_path / "summary.md"
    tool.env |= {"DB_PASS": "planted_1\nplanted_2", "GITHUB_STEP_SUMMARY": str(summary)}
    tool.env["PYTHONIOENCODING"] = "ascii"
    search = tool("bisect", "lib", "1.0", "1.1", "--run", COMMAND)
    assert (search.code, search.findings) == (0, [("lib", "regression", "1.0", "1.1")])
    written = [*search.out.rglob("*.*"), summary, *(tmp_path / "my cache").glob("results.sqlite*")]
    assert [file.name for file in written if b"planted" in file.read_bytes()] == []

    tool.env |= {"WANDB_API_KEY": "planted_inline", "TOKEN": "planted_flag"}
    again = tool(*shlex.split(search.report["findings"][0]["reproduce"])[1:])
    assert again.code == 1
    no_metric = tool("bisect", "lib", "1.0", "1.1", "--run", COMMAND, "--metric", "loss")
    assert ": :error::from the command" in no_metric.stderr
    for run in (search, again, no_metric):
        assert not re.search(r"planted|^\s*::|##\[", run.stdout + run.stderr, re.M)


def test_a_reader_that_leaves_early_is_no_error(tool):
    with tool.start("list") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_key_that_the_job_loads_itself_is_in_no_file_of_ours(tool):
    key = "7d2e9a4c1b8f6e3a5c0d"
    tool.write("site/vars.sh", f"export SERVICE_API_KEY={key}")
    tool.write("job.py", "import os; raise ValueError(os.environ['SERVICE_API_KEY'] + ' expired')")
    run = tool("check", "--run", "set -x; . site/vars.sh; python job.py | cat")
    assert "ValueError: *** expired" in run.by_case["run"]["message"]
    files = [*run.out.rglob("*.*"), *Path(tool.env["DRIFTBISECT_CACHE"]).glob("results.sqlite*")]
    assert not any(key.encode() in file.read_bytes() for file in files)
    assert key not in run.stdout + run.stderr
