import json
from pathlib import Path

import pytest

from driftbisect.util.errors import UsageError
from driftbisect.watch import state

RELEASED = Path(__file__).parents[2] / "commands" / "released"


@pytest.mark.parametrize("name", ["watch-1.json", "watch-2.json"])
def test_a_state_of_each_format_opens_whole_and_is_saved_in_the_newest(name):
    written = json.loads((RELEASED / name).read_text())
    saved = json.loads(state.load(RELEASED / name).text())
    assert all(regression["finding"].pop("title") for regression in saved["regressions"])
    assert saved == written | {"format": state.FORMAT}


def test_saving_replaces_no_file_of_the_users(tmp_path):
    file = tmp_path / "state.json"
    file.write_text(mine := '{"format": 1, "notes": "three weeks"}')
    with pytest.raises(UsageError, match="cannot be read as a watch's state"):
        state.save(state.State(format=state.FORMAT), file)
    assert file.read_text() == mine


def test_a_state_behind_a_link_is_saved_there(tmp_path):
    link = tmp_path / "link.json"
    link.symlink_to("shared.json")
    state.save(state.State(format=state.FORMAT), link)
    assert link.is_symlink() and (tmp_path / "shared.json").is_file()
