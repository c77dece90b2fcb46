"""A command may exit with 0 though its job failed, or did not do its work."""

import pytest

from driftbisect.environments.environment import NotTheStack
from driftbisect.workloads.command.shell_line import handles_failure

RESUMES = """
import lib, os
if os.path.exists("out/latest"):
    open("out/weights").read()
os.makedirs("out", exist_ok=True)
open("out/weights", "w").write("1"), open("out/latest", "w").write("1")
"""
# As save_pretrained() does beside TensorBoard's logs.
SAVES = """
import lib, os
os.makedirs("out", exist_ok=True)
[os.path.isfile(f"out/{name}") for name in os.listdir("out")]
os.system("date > out/weights; date > out/events-$$; mkdir out/checkpoint-$$; echo saved")
"""


@pytest.fixture(autouse=True)
def scripts(job):
    job.write("good.py", "import lib")
    job.write("bad.py", "import lib; {}['labels']")
    job.write("inner.sh", "python bad.py > log 2>&1\necho done")
    job.write("optional.sh", "if python bad.py; then echo fast; fi\npython good.py")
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
        ("python -c 'import os; os._exit(3)' | cat", "exit 3"),
        ("python -c 'import os; os.abort()' | cat", "exit 134"),
        ("python -c 'exit(125)' | cat", "exit 125"),
    ],
)
def test_a_failure_that_the_shell_hid_is_the_result(job, line, message):
    result = job(line)
    assert result.message == message
    assert "the command hid that" in result.warnings[0]


@pytest.mark.parametrize("line", ["python good.py; python bad.py || true", "sh outer.sh"])
def test_a_failure_that_the_command_expects_is_only_noted(job, line):
    result = job(line)
    assert result.outcome == "pass"
    assert "`python bad.py` ended with exit code 1 (KeyError: 'labels')" in result.warnings[0]


@pytest.mark.parametrize(
    "line",
    [
        "python -c 'import apex' || echo slow; python good.py",
        "python -c 'import lib\nwhile 1: print(1)' | head -n 1",
        'python -c \'import lib, time; open("up", "w"); time.sleep(60)\' & '
        "until test -e up; do sleep 0.01; done; kill $!; wait; rm up",
    ],
)
def test_ordinary_shell_raises_no_alarm(job, line):
    result = job(line)
    assert (result.outcome, result.warnings) == ("pass", [])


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
        ("python a.py | grep loss | tee log", False),
        ("if python a.py | tee log; then :; fi", False),
        ("python a.py --text 'x || y'", False),
        ("python data.py || true\npython a.py  # || true", False),
    ],
)
def test_which_scripts_handle_a_failure(script, handled):
    assert handles_failure(script, "a.py") == handled


@pytest.mark.parametrize(
    "code",
    [
        RESUMES,
        "import lib, os; os.path.exists('out/done') or os.system('mkdir out; touch out/done')",
        "import lib, glob, os; glob.glob('out/step-*') or os.system('mkdir out; touch out/step-1')",
    ],
    ids=["checkpoint", "marker", "listing"],
)
def test_a_run_that_uses_what_an_earlier_one_left_is_warned_of(job, code):
    job.write("job.py", code)
    assert job("python job.py").warnings == []
    (warning,) = job("python job.py").warnings
    assert "The command used out" in warning and "checkpoint" in warning


def test_outputs_that_are_only_overwritten_or_appended_to_raise_no_alarm(job):
    job.write("job.py", RESUMES.replace('open("out/weights").read()', "open('log', 'a')"))
    assert [job("python job.py >> all.log").warnings for _ in range(3)] == [[], [], []]


def test_saving_beside_earlier_logs_and_searching_a_new_log_raise_no_alarm(job):
    job.write("job.py", SAVES)
    line = "python job.py | tee log; grep saved log"
    assert [job(line).warnings for _ in range(3)] == [[], [], []]


@pytest.mark.parametrize("file", ["out/last.ckpt", "out/global_step9/mp_rank_00_model_states.pt"])
def test_a_job_that_resumes_from_its_own_checkpoint_gets_no_answer(job, file):
    job.write("job.py", RESUMES.replace("out/weights", file))
    job.write(file, "from before any run")
    job.write("out/latest", "")
    assert len(job("python job.py").warnings) == ("global_step" in file)
    with pytest.raises(NotTheStack, match=f"resumed from the checkpoint {file}"):
        job("python job.py")


def test_weights_that_the_first_run_downloaded_are_only_noted(job):
    job.write(
        "job.py", "import lib, os; open('base.pt', 'r' if os.path.exists('base.pt') else 'w')"
    )
    job("python job.py")
    result = job("python job.py")
    assert (result.outcome, "used base.pt" in result.warnings[0]) == ("pass", True)
