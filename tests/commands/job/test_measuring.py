"""What a run for --cost counts as the job's memory. Sizes are in blocks of 100 MB."""

import pytest

from driftbisect.model.cost import MEMORY

START = """import lib, multiprocessing, subprocess, sys
def hold(blocks):
    return b'x' * (blocks * 10**8)
"""
CHILD = "subprocess.run([sys.executable, '-c', 'b\"x\" * 10**8'])"
FORK = "child = multiprocessing.Process(target=hold, args=[{}]); child.start(); child.join()"
JOBS = {
    "a peak that is over at once": ("hold(2)", 2),
    "what an import holds": ("import heavy; hold(1)", 1),
    "a module of the user's own": ("import mine", 1),
    "a child beside its parent": (f"kept = hold(1); {CHILD}", 2),
    "one child after another": (f"{CHILD}; {CHILD}", 1),
    "a fork that only shares": (f"kept = hold(2); {FORK.format(0)}", 2),
    "a fork with memory of its own": (f"kept = hold(1); {FORK.format(2)}", 3),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_peak_is_of_all_processes_without_imports(job, name):
    code, blocks = JOBS[name]
    job.write(job.site / "heavy.py", "kept = b'x' * 10**8")
    job.write("mine.py", "kept = b'x' * 10**8")
    job.write("job.py", START + code)
    assert job("python job.py", cost=True).usage.peak[MEMORY] / 1e8 == pytest.approx(
        blocks, abs=0.3
    )


def test_a_job_that_is_stopped_with_no_steps_is_not_measured(job, tmp_path):
    (tmp_path / "kept").write_text("the user's")
    result = job(f"python -c 'import lib, os; os.remove(\"{tmp_path}/kept\")'", cost=True)
    assert (result.outcome, result.usage) == ("skip", None)
    assert "before it would remove" in result.message and (tmp_path / "kept").exists()
