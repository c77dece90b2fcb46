import shlex
from pathlib import Path

import pytest

from driftbisect.cli import driftbisect
from driftbisect.commands import flags
from driftbisect.config import matrix_file
from driftbisect.investigation.options import UpgradeOptions


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load():
    """Read this text as the matrix file ci/matrix.toml."""

    def load(text):
        file = Path("ci/matrix.toml")
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return matrix_file.load(file)

    return load


@pytest.fixture
def typed():
    """Return the options that `matrix` gets from these flags."""

    def typed(line):
        command = driftbisect.get_command(None, "matrix")
        parsed = command.make_context("matrix", shlex.split(line)).params
        return flags.run_options(UpgradeOptions)(lambda options, **rest: options)(**parsed)

    return typed
