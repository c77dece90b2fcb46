import os

import pytest

from support.stack import SHARED
from support.tool import Tool
from support.traced import TracedJobs


@pytest.fixture
def real(tmp_path):
    """On the real index, and with the usual cache, so that torch is installed only once."""
    return Tool(tmp_path, dict(os.environ))


def _forked(folder, stack, modules):
    (folder / "project").mkdir()
    tool = Tool(folder / "project", dict(os.environ))
    run = tool("check", *stack, "--run", "python -c 'import sys; print(sys.executable)'")
    python = (run.out / run.results[0]["log_file"]).read_text().strip()
    jobs = TracedJobs(python, ["torch._dynamo", *modules], folder)
    yield jobs
    jobs.close()


@pytest.fixture(scope="session")
def forked_jobs(tmp_path_factory):
    """Traces jobs that need only torch."""
    yield from _forked(tmp_path_factory.mktemp("traced"), ["deepspeed==0.14.1", *SHARED], [])


@pytest.fixture(scope="session")
def forked_library_jobs(tmp_path_factory):
    """Traces jobs on a recent stack, on which ZeRO runs on the CPU as it is."""
    pins = [
        "torch==2.5.1",
        "transformers==4.57.1",
        "deepspeed==0.18.6",
        "trl==0.26.2",
        "peft==0.18.0",
    ]
    modules = ["transformers.trainer", "peft", "datasets", "deepspeed"]
    yield from _forked(tmp_path_factory.mktemp("traced"), [*pins, "--device=cpu"], modules)
