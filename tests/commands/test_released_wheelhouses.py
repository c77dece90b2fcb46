"""Each released commit filled one of these with `prefetch`, from the tiny index."""

import json
import shutil
from pathlib import Path

import pytest

from driftbisect.packages.locations import IndexEntry, Locations
from driftbisect.packages.wheelhouse import Wheelhouse
from driftbisect.util.errors import UsageError
from driftbisect.util.paths import digest
from support.tool import PYTHON

RELEASED = Path(__file__).with_name("released")
JOB = ["--wheelhouse", "wheels", "--python", PYTHON, "--run", "python job.py"]


@pytest.mark.parametrize("commit", ["c985f88", "5903247"])
def test_a_released_wheelhouse_works_offline(tool, index, commit):
    shutil.copytree(RELEASED / f"wheelhouse-{commit}", tool.folder / "wheels")
    tool.write("job.py", "import dep, lib; exit(lib.VALUE)")
    tool.env["UV_OFFLINE"] = "1"
    index.status = 503
    run = tool("bisect", "lib", "1.0", "1.2", *JOB)
    assert run.findings == [("lib", "regression", "1.1", "1.2")]
    run = tool("check", "lib==1.0", *JOB)
    assert (run.code, run.report["probes"][0]["versions"]["dep"]) == (0, "1.0")


def test_the_first_releases_wheelhouse_can_be_filled_on_from_its_index_alone(tmp_path):
    manifest = json.loads((RELEASED / "wheelhouse-c985f88" / "wheelhouse.json").read_text())
    manifest["index"] = digest("http://127.0.0.1/simple")  # it had a port of its own
    (tmp_path / "wheelhouse.json").write_text(json.dumps(manifest))
    extra = (IndexEntry("http://127.0.0.1/extra", fallback=True),)

    with pytest.raises(UsageError, match="filled from another index"):
        Wheelhouse.to_fill(tmp_path, Locations(extra, IndexEntry("http://127.0.0.1/other")))
    places = Locations(extra, IndexEntry("http://127.0.0.1/simple"))
    Wheelhouse.to_fill(tmp_path, places).save()
    migrated = Wheelhouse.open(tmp_path)
    assert (migrated.identity, len(migrated.releases("lib"))) == (places.identity, 3)
