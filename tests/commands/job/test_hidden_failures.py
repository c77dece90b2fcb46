"""A command may exit with 0 though its job failed."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def scripts(job):
    job.write("good.py", "import lib")
    job.write("bad.py", "import lib; {}['labels']")
    job.write("inner.sh", "python bad.py > log 2>&1\necho done")
    job.write("optional.sh", "if python bad.py; then echo fast; fi\npython good.py")
    job.write("expected", "2")
    job.write("value.py", "import lib; print(lib.VALUE)")
    job.write("compares.sh", "python value.py > found\ncmp found expected")
    job.write("pipes.sh", "#!/bin/sh\npython value.py | diff - expected | tee log\necho done")
    Path("pipes.sh").chmod(0o755)
    job.write("outer.sh", "sh optional.sh")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("python bad.py 2>&1 | tee log", "exit 1, KeyError: 'labels'"),
        ("python bad.py | tee log || exit 1", "exit 1, KeyError: 'labels'"),
        ("python bad.py; python good.py", "exit 1, KeyError: 'labels'"),
        ("python bad.py & wait", "exit 1, KeyError: 'labels'"),
        ("python -m bad | cat", "exit 1, KeyError: 'labels'"),
        ("sh inner.sh", "exit 1, KeyError: 'labels'"),
        ("python bad.py 2>&1 | grep -v Warning", "exit 1, KeyError: 'labels'"),
        ("python bad.py 2>&1 | grep -q import", "exit 1, KeyError: 'labels'"),
        ("python value.py | diff - expected | tee log", "exit 1"),
        ("python value.py | grep -x 2 | cat; python good.py", "exit 1"),
        ("python value.py | awk '{ exit 4 }' | cat", "exit 4"),
        ("python value.py > found && cmp found expected | tail -n 1", "exit 1"),
        ("sh compares.sh 2>&1 | tee log", "exit 1"),
        ("sh pipes.sh", "exit 1"),
        ("A=1 ./pipes.sh", "exit 1"),
        ("(cd . && python value.py | cmp - expected | cat)", "exit 1"),
        ("f() { python value.py | cmp - expected | cat; }; f", "exit 1"),
        ("bash pipes.sh", "exit 1"),
        ("python -c 'import os; os._exit(3)' | cat", "exit 3"),
        ("python -c 'import os; os.abort()' | cat", "exit 134"),
        ("python -c 'exit(125)' | cat", "exit 125"),
    ],
)
def test_a_failure_that_the_shell_hid_is_the_result(job, line, message):
    result = job(line)
    assert result.message == message
    assert "the job hid that" in result.warnings[0]


@pytest.mark.parametrize(
    "line",
    [
        "python good.py; python bad.py || true",
        "sh outer.sh",
        "! python bad.py",
        "python bad.py 2>&1 | grep -q KeyError",
    ],
)
def test_a_failure_that_the_command_expects_is_only_noted(job, line):
    result = job(line)
    assert result.outcome == "pass"
    assert "`python bad.py` ended with exit code 1 (KeyError: 'labels')" in result.warnings[0]


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("", "python bad.py || echo failed"),
        ("import threading as t; t.Thread(target=lambda: {}['labels']).start()", "python job.py"),
        ("import os; os.system('python bad.py')", "python job.py"),
        (
            "import multiprocessing as m; m.Process(target=lambda: {}['labels']).start()",
            "python job.py",
        ),
    ],
)
def test_a_crash_that_nothing_looks_at_leaves_the_job_not_judged(job, code, line):
    job.write("job.py", f"import lib; {code}")
    result = job(line)
    assert result.outcome == "skip"
    assert result.message.endswith("code 1 (KeyError: 'labels'), and the job ignored that")


@pytest.mark.parametrize(
    "line",
    [
        "python good.py > log; echo best: $(grep accuracy log | tail -n 1)",
        "python good.py 2>&1 | grep -v Warning | tee log",
        "no-such-smi | tee gpus; python good.py; ls missing | wc -l; python good.py",
        "python good.py; yes | head -n 1; if ls missing | grep -q .; then exit 1; fi",
        "python value.py | { diff - expected || true; } | tee log",
        "python -c 'import apex' || echo slow; python good.py",
        "python -c 'import lib\nwhile 1: print(1)' | head -n 1",
        'python -c \'import lib, time; open("up", "w"); time.sleep(60)\' & '
        "until test -e up; do sleep 0.01; done; kill $!; wait; rm up",
    ],
)
def test_ordinary_shell_raises_no_alarm(job, line):
    result = job(line)
    assert (result.outcome, result.warnings) == ("pass", [])


def test_the_shell_is_watched_without_changing_what_it_does(job, monkeypatch, tmp_path):
    (tmp_path / "modules.sh").write_text("loaded=yes")
    monkeypatch.setenv("BASH_ENV", str(tmp_path / "modules.sh"))
    line = (
        "set -eu; python good.py; mkdir new && cd $_; ls missing 2>&- || echo $?; echo 'a\\nb';"
        "(trap 'echo own' EXIT; true; true); f() { return 3; }; f || echo $?;"
        "bash -c 'echo $loaded'; set -x; echo ${loaded-no}"
    )
    assert job(line).log.split() == ["2", "a", "b", "own", "3", "yes", "+", "echo", "no", "no"]
