import json
from pathlib import Path

import pytest

from driftbisect.watch import state

RELEASED = Path(__file__).parents[2] / "commands" / "released"


@pytest.mark.parametrize("name", ["watch-1.json", "watch-2.json"])
def test_a_state_of_each_format_opens_whole_and_is_saved_in_the_newest(name):
    written = json.loads((RELEASED / name).read_text())
    assert json.loads(state.load(RELEASED / name).text()) == written | {"format": state.FORMAT}
