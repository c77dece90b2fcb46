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
        (["bisect", "lib==1.0", "1.0", "1.2"], "is not a package name"),
        (["bisect", "lib", "1.0"], "Missing argument 'B'"),
        (["bisect", "lib", "1.0", "1.2", "--with", "lib<2", *RUN], "holds the very package"),
        (["bisect", "lib", "1.0", "1.2", "--with", "nothing", *RUN], "no package called nothing"),
        (["bisct"], "bisect"),
        (["check", "lib==9", *RUN], "lib has no release 9. Nearest: 1.2."),
        (["check", "lib=1.0"], "is not a requirement"),
        (["check", "--rerunn"], "--rerun"),
        (["check", "--suite", "fast"], "'quick', 'full'"),
        (["check", "--timeout", "nan"], "not a number of seconds"),
        (["check", "--python", "2.7"], "from 3.9 on"),
        (["check", "--python", "3.99", *RUN], "Python 3.99 is not installed"),
        (["check", "--device", "cuda"], "needs an NVIDIA GPU"),
        (["check", "--as-of", "2024-13-01"], "is not a date"),
        (["check", "-k", "zero and ofload"], "Did you mean offload or offloaded?"),
        (["check", "-k", "zero", *RUN], "cannot go with -k"),
        (["check", "--run", "python -c 'x"], "No closing quotation"),
        (["check", "--config", "none.toml"], "Cannot read none.toml"),
        (["check", "lib", "1.0"], "Write a pin as NAME==1.0"),
        (["check", "lib===latest"], "'latest' is not a version number"),
        (["check", "--from", "~nobody-at-all/r.txt", *RUN], "No such file"),
        (["check", "--from", "", *RUN], "The path is empty"),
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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timout = 5", "unknown key 'timout'. Did you mean timeout?"),
        ("timeout = 'long'", "timeout: Input should be a valid number"),
        ("timeout = ", "is not valid TOML"),
        ("checks = ['absent']", "absent is not a folder"),
    ],
)
def test_a_broken_config_is_named_with_its_fault(tool, text, message):
    tool.write("version_matrix.toml", text)
    run = tool("check")
    assert run.code == 2
    assert run.stderr.startswith("error: version_matrix.toml") and message in run.stderr


def test_a_config_saved_on_windows_works(tool):
    (tool.folder / "my.toml").write_bytes(b"\xef\xbb\xbftimeout = 0.2\r\n")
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
