from pathlib import Path

import pytest

from driftbisect.workloads.command.shell_line import drops, handles_failure, redirected


@pytest.mark.parametrize(
    ("script", "handled"),
    [
        ("python a.py > log 2>&1 || true", True),
        ("python a.py \\\n  --lr 1 && echo ok || echo bad", True),
        ("! python src/a.py", True),
        ('python -u "$SCRIPT" || true', True),
        ("python a.py; test $? = 3", True),
        ("for i in 1 2; do python a.py && break; done", True),
        ("python a.py 2>&1 | grep -q Error", True),
        ("python a.py 2>&1 | grep -q loss", False),
        ("python a.py 2>&1 | grep -qv Error", False),
        ("python a.py 2>&1 | grep -E 'loss|Error'", False),
        ("python a.py | grep loss | tee log", False),
        ("if python a.py | tee log; then :; fi", False),
        ("python a.py --text 'x || y'", False),
        ("python data.py || true\npython a.py  # || true", False),
    ],
)
def test_which_scripts_handle_a_failure(script, handled):
    assert handles_failure(script, "a.py", "print(loss)\nKeyError: 1") == handled


@pytest.mark.parametrize(
    ("script", "dropped"),
    [
        ("python a.py || true", True),
        ("python a.py && echo ok || echo failed; date", True),
        ("if python a.py; then echo ok; else echo bad; fi", True),
        ("for i in 1 2; do python a.py && break; done", True),
        ("python a.py > log || true; grep -q done log", False),
        ("if python a.py; then exit 1; fi", False),
        ("python a.py; test $? = 3", False),
        ("! python a.py", False),
    ],
)
def test_which_scripts_drop_a_failure(script, dropped):
    assert drops(script, "a.py") == dropped


def test_the_files_that_output_is_sent_to(monkeypatch):
    monkeypatch.setenv("LOGS", "/logs")
    line = 'a > one 2>&1; b 2>>"$LOGS/two" | tee -a ../three  # > four'
    assert redirected(line, Path("/my/project")) == {"/my/project/one", "/logs/two", "/my/three"}
