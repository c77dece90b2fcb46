"""The user's own job under real launchers. All share one torch with the other real tests."""

import shutil
from pathlib import Path

import pytest

from support.stack import SHARED

pytestmark = pytest.mark.real
EXAMPLE = Path(__file__).parents[2] / "examples" / "trainer"
WORKER = """
import os, sys, time
if os.environ["LOCAL_RANK"] == "1":
    {failure}
time.sleep(60)
"""
LAUNCHERS = [
    "torchrun --nproc_per_node 2",
    pytest.param("LOCAL_SIZE=2 deepspeed", marks=pytest.mark.slow),
    pytest.param("accelerate launch --multi_gpu --num_processes 2", marks=pytest.mark.slow),
]
STACK = ["deepspeed==0.14.1", *SHARED]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_workers_code_and_exception_come_through_its_launcher(real, launcher):
    real.write("untestable.py", WORKER.format(failure="sys.exit(125)"))
    real.write("raising.py", WORKER.format(failure="raise KeyError('labels')"))
    line = f"DS_ACCELERATOR=cpu {launcher}"
    (skipped,) = real("check", *STACK, "--run", f"{line} untestable.py").results
    (crashed,) = real("check", *STACK, "--run", f"{line} raising.py").results
    assert (skipped["outcome"], skipped["message"]) == ("skip", "exit 125")
    assert crashed["message"] == "exit 1, KeyError: 'labels'"


@pytest.fixture
def job(real):
    shutil.copytree(EXAMPLE, real.folder, dirs_exist_ok=True)
    flags = "--max_steps 4 --logging_steps 1 --gradient_accumulation_steps 4"
    return ["--run", f"python train.py --output_dir out {flags}", "--metric", "loss,grad_norm"]


def test_the_metrics_of_the_example_job_are_read(real, job):
    (result,) = real("check", *STACK, *job).results
    assert result["outcome"] == "pass"
    assert [len(result["series"][name]) for name in ("loss", "grad_norm")] == [4, 4]


@pytest.mark.slow
def test_the_example_job_shows_the_accumulation_bug_in_its_log(real, job):
    pins = ["torch==2.2.2", "accelerate==0.29.2", "deepspeed==0.14.1", "numpy<2"]
    stack = ["--from", "requirements.txt", *(f"--with={pin}" for pin in pins)]
    run = real("bisect", "transformers", "4.46.3", "4.47.0", *stack, *job, "--device", "cpu")
    assert run.findings == [("transformers", "regression", "4.46.3", "4.47.0")]


@pytest.mark.slow
def test_an_extension_is_built_once_for_a_whole_bisect(real):
    shutil.copytree(Path(__file__).with_name("extension"), real.folder / "extension")
    real.write("requirements.txt", "torch==2.2.2\nnumpy<2\nwheel\n./extension")
    wrong = "doubler.twice(2) != 4 or six.__version__ > '1.13.0'"
    real.write("job.py", f"import torch, doubler, six\nexit({wrong})")
    options = ["--from", "requirements.txt", "--run", "python job.py", "--device", "cpu"]
    run = real("bisect", "six", "1.12.0", "1.14.0", *options)
    assert run.findings == [("six", "regression", "1.13.0", "1.14.0")]
    assert run.stderr.count("Building extension from source against torch 2.2.2") == 1
