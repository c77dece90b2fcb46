import os
import sys
from pathlib import Path

import numpy
import pytest
from hypothesis import settings

from support.github import GitHub
from support.index import Index
from support.tool import Tool

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

AMBIENT = ("PYTHONDONTWRITEBYTECODE", "UV_", "GITHUB_", "SLACK_", "TEAMS_")


@pytest.fixture(scope="session")
def numpy_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numpy")
    for part in Path(numpy.__file__).parents[1].glob("numpy*"):
        if part.suffix != ".dist-info":
            (folder / part.name).symlink_to(part)
    return folder


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    """Saves compiling numpy and the standard library for each test."""
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture(scope="session")
def python_folder(tmp_path_factory):
    """Holds this Python under one name. With an empty cache, uv starts each one that it finds."""
    folder = tmp_path_factory.mktemp("python")
    (folder / "python3").symlink_to(Path(sys.executable).resolve())
    return folder


@pytest.fixture
def index(numpy_folder):
    """Holds the two packages that stacks get unasked. Its numpy points at the tests' own."""
    with Index() as index:
        index.add("setuptools", "1.0", date="2020-01-01")
        index.add("numpy", "1.0", date="2020-01-01", files={"numpy.pth": str(numpy_folder)})
        yield index


@pytest.fixture
def github():
    with GitHub() as github:
        yield github


@pytest.fixture
def tool(tmp_path, index, bytecode, python_folder):
    """In an empty folder, with empty caches and only the tiny index."""
    (tmp_path / "my cache").mkdir()
    (tmp_path / "my cache" / "bytecode").symlink_to(bytecode)
    folder = tmp_path / "my project"
    folder.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith(AMBIENT)}
    return Tool(
        folder,
        {
            **env,
            "CUDA_VISIBLE_DEVICES": "",
            "DRIFTBISECT_CACHE": str(tmp_path / "my cache"),
            "OPENBLAS_NUM_THREADS": "1",
            "PYENV_ROOT": str(tmp_path),
            "UV_PYTHON_SEARCH_PATH": str(python_folder),
            "UV_CACHE_DIR": str(tmp_path / "uv"),
            "UV_DEFAULT_INDEX": f"{index.url}/simple",
            "UV_HTTP_RETRIES": "0",
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
        },
    )
