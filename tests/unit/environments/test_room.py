import fcntl
import shutil
from types import SimpleNamespace

import pytest

from driftbisect.cache import folders
from driftbisect.environments import room
from driftbisect.environments.environment import Environment
from driftbisect.model.stack import Recipe, Stack
from driftbisect.model.variant import Variant

TORCH = Stack(Recipe((), "3.12", None), {"torch": "2.5.1"})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs environments of 5 GB on a disk of 20 GB."""
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path))
    monkeypatch.delenv("RUNNER_ENVIRONMENT", raising=False)
    monkeypatch.setattr(room, "_installed", {})
    monkeypatch.setattr(
        shutil,
        "disk_usage",
        lambda _: SimpleNamespace(free=(20 - 5 * len(present(tmp_path))) << 30),
    )

    def run(name):
        room.make_for(TORCH)
        venv = folders.create(tmp_path / "environments" / name)
        room.note_installed(venv)
        return room.in_use(Environment(Variant(TORCH), venv, None, {venv: None}))

    return run


def present(cache):
    return sorted(folder.name for folder in cache.glob("environments/*") if folder.is_dir())


def test_the_oldest_finished_environment_goes_when_room_is_short(install, tmp_path):
    running = install("a")
    for name in "bcd":
        install(name)
    assert present(tmp_path) == [running.root.name, "c", "d"]


def test_environments_of_other_runs_stay(install, tmp_path):
    (tmp_path / "environments" / "earlier").mkdir(parents=True)
    with install("shared").root.with_suffix(".lease").open("a+b") as other_run:
        fcntl.flock(other_run, fcntl.LOCK_SH)
        for name in "ab":
            install(name)
    assert present(tmp_path) == ["b", "earlier", "shared"]
