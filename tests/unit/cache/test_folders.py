import fcntl
import os

from driftbisect.cache import folders, traces


def test_traces_are_listed_and_pruned_unless_a_run_is_using_them(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path))
    unused, in_use = traces.location("old"), traces.folder("current")
    unused.with_suffix(".lease").touch()
    os.utime(unused.with_suffix(".lease"), (0, 0))
    for folder in (unused, in_use):
        folder.mkdir()
        (folder / "case.npz").write_bytes(os.urandom(50_000))
    assert [(e.kind, e.folder.name) for e in folders.entries()] == [
        ("traces", "old"),
        ("traces", "current"),
    ]
    assert [entry.folder for entry in folders.prune(0)] == [unused]
    assert (unused.exists(), in_use.exists()) == (False, True)


def test_pruning_leaves_the_users_folders_in_a_cache_that_holds_other_things(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path))
    mine = [tmp_path / name / "data" for name in ("slurm/logs", "environments/conda", "ops")]
    for file in mine:
        file.parent.mkdir(parents=True)
        file.write_bytes(os.urandom(50_000))
    assert folders.prune(0) == []
    assert all(file.exists() for file in mine)


def test_a_folder_can_be_held_where_locks_need_the_right_mode(tmp_path, monkeypatch):
    """NFS implements flock with the locks of lockf, and so has their rules."""
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path))
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    folder = folders.create(tmp_path / "builds" / "one")
    assert [entry.folder for entry in folders.entries()] == [folder]
