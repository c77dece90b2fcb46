import os

from driftbisect.cache.folders import READY
from driftbisect.environments import keys
from driftbisect.packages.sources import PackageSources


def test_a_fallback_index_does_not_outdate_a_finished_environment(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path))
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)

    def folder():
        return keys.folder("environments", PackageSources(None, None, None, (), [], False), "pins")

    without = folder()
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", tmp_path.as_uri())
    assert folder() != without
    without.mkdir(parents=True)
    (without / READY).touch()
    assert folder() == without
