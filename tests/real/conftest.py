import os

import pytest

from support.tool import Tool
from support.traced import TracedJobs


@pytest.fixture
def real(tmp_path):
    """On the real index, and with the usual cache, so that torch is installed only once."""
    return Tool(tmp_path, dict(os.environ))


@pytest.fixture(scope="session")
def forked_jobs(tmp_path_factory):
    """Traces jobs that need only torch."""
    folder = tmp_path_factory.mktemp("traced")
    jobs = TracedJobs(os.environ["DEV_PYTHON"], ["torch._dynamo"], folder)
    yield jobs
    jobs.close()
