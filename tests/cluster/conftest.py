import os

import pytest

from support.slurm import Slurm
from support.tool import Tool, eventually


@pytest.fixture(scope="session")
def daemons(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.fixture
def slurm(daemons):
    yield daemons
    daemons("scancel", "--me")
    eventually(lambda: not daemons.jobs("pending,running,completing"))


@pytest.fixture
def login(tool, slurm):
    """The tool on the cluster's login node, with the tiny index."""
    tool.env |= slurm.variables
    return tool


@pytest.fixture
def real(tmp_path, slurm):
    """The same with the real index and the usual cache."""
    return Tool(tmp_path, os.environ | slurm.variables)
