"""A result of the user's command is reused only while all that it read is the same."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("code", "edited"),
    [
        ("", "job.py"),
        ("import sys; sys.path.append('../far'); import helper", "../far/helper.py"),
        ("import sys; sys.path.append('../far'); import helper", "helper.py"),
        ("open('data/' + 'rows.csv').read()", "data/rows.csv"),
        ("import os; os.chdir('data'); open('rows.csv')", "data/rows.csv"),
        ("import os; os.path.exists('local.yaml')", "local.yaml"),
        ("import glob; glob.glob('data/*.csv')", "data/more.csv"),
        ("try: import optional\nexcept ImportError: pass", "optional.py"),
    ],
)
def test_an_edit_to_what_was_read_outdates_the_result(job, code, edited):
    for name, text in {"job.py": code, "../far/helper.py": "", "data/rows.csv": "1"}.items():
        job.write(name, text)
    assert job("python job.py").outcome == "pass"
    job.write("notes.txt", "never read")
    assert job.is_reusable
    job.write(edited, "2")
    assert not job.is_reusable


def test_a_link_that_now_leads_elsewhere_outdates_the_result(job):
    job.write("one/config", "1")
    job.write("two/config", "2")
    Path("current").symlink_to("one")
    job("python -c 'import os; open(os.path.realpath(\"current/config\"))'")
    assert job.is_reusable
    Path("current").unlink()
    Path("current").symlink_to("two")
    assert not job.is_reusable


def test_a_variable_of_the_session_counts_only_if_the_code_names_it(job, monkeypatch):
    job.write("job.py", "import os; os.getenv('SLURM_JOB_ID')")
    job("python job.py")
    monkeypatch.setenv("GITHUB_RUN_ID", "other")
    assert job.is_reusable
    monkeypatch.setenv("SLURM_JOB_ID", "other")
    assert not job.is_reusable


def test_the_jobs_own_output_is_no_input(job):
    job.write("job.py", "import lib, time; open('out.json', 'w').write(str(time.time()))")
    for _ in range(2):
        assert job("python job.py 2>&1 | tee log").warnings == []
        assert job.is_reusable


@pytest.mark.parametrize(
    "line",
    [
        "sh job.sh",
        "python - < job.py",
        "python job.py $(cat job.sh)",
        "python -c 'import os; os.system(\"true\")'",
        "python -c 'import sqlite3; sqlite3.connect(\"rows.db\")'",
        "python -c 'import socket; socket.create_server((\"127.0.0.1\", 0))'",
        "python -c 'import os; [os.path.exists(str(n)) for n in range(2001)]'",
    ],
)
def test_a_run_that_may_have_read_unobserved_is_not_reused(job, line):
    job.write("job.py", "")
    job.write("job.sh", "python job.py")
    assert job(line).outcome == "pass"
    assert not job.is_reusable


def test_bytecode_does_not_hide_an_edit_within_the_same_second(job):
    line = "for n in 1 2 3; do echo X=$n > new.py; python -c 'import new; print(new.X)'; done"
    assert job(line).log.split() == ["1", "2", "3"]
