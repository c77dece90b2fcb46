import os
import threading

import pytest

RUN = ["--run", "true"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["bisect", "deepsped", "1.0", "1.1"],
            "no package called deepsped. Did you mean deepspeed?",
        ),
        (
            ["bisect", "lib", "1.0", "1.1.5", *RUN],
            "lib has no release 1.1.5. Nearest: 1.1 and 1.2.",
        ),
        (["bisect", "lib", "1.0", "1,2", *RUN], "'1,2' is not a version number. Did you mean 1.2?"),
        (["bisect", "lib", "1.0", "v1.0", *RUN], "Both ends are 1.0"),
        (["bisect", "lib", "1.0", "1.2", "--with", "lib<2", *RUN], "holds the very package"),
        (["bisect", "lib", "1.0", "1.2", "--with", "nothing", *RUN], "no package called nothing"),
        (["bisct"], "bisect"),
        (["check", "lib==9", *RUN], "lib has no release 9. Nearest: 1.2."),
        (["check", "--python", "3.99", *RUN], "Python 3.99 is not installed"),
        (["check", "--device", "cuda"], "needs an NVIDIA GPU"),
        (["check", "-k", "zero and ofload"], "Did you mean offload or offloaded?"),
        (["check", "--run", "python -c 'x"], "No closing quotation"),
        (["check", "--from", "~nobody-at-all/r.txt", *RUN], "No such file"),
        (["compare", "", "", *RUN], "The path is empty"),
        (["blame", "main:a.txt", "b.txt", *RUN], "Cannot read main:a.txt"),
        (["watch", "lib", "--state", "/dev/null/state", *RUN], "Cannot write to --state"),
    ],
)
def test_bad_usage_gets_one_clear_message(tool, index, arguments, message):
    index.series("lib", [0, 1, 2])
    run = tool(*arguments)
    assert (run.code, run.stdout) == (2, "")
    (line,) = run.stderr.splitlines()
    assert message in line


def test_the_matrix_files_timeout_applies(tool):
    tool.write("my.toml", "timeout = 0.2")
    run = tool("check", "--config", "my.toml", "--run", "sleep 60")
    assert run.by_case["run"]["outcome"] == "hang"


def test_a_file_may_come_through_a_pipe_and_a_path_may_start_at_home(tool, index, tmp_path):
    index.series("lib", [0, 1])
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=["lib==1.0"], daemon=True).start()
    tool.env["HOME"] = str(tmp_path)
    run = tool("check", "--from=~/pipe", "--out=~/reports", "--run", "python -c 'import lib'")
    run.out = tmp_path / "reports"
    assert (run.code, run.report["probes"][0]["versions"]["lib"]) == (0, "1.0")


def test_a_cache_that_cannot_be_put_on_the_path_is_refused(tool):
    tool.env["DRIFTBISECT_CACHE"] = "run 12:30"
    run = tool("check", *RUN)
    assert (run.code, "has a colon in its path" in run.stderr) == (2, True)
