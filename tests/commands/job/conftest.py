import pytest

from support.job import Job


@pytest.fixture
def job(tmp_path, monkeypatch, bytecode):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "bytecode").symlink_to(bytecode)
    (tmp_path / "my project").mkdir()
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path / "my project")
    return Job(tmp_path / "cache" / "environments" / "one")
