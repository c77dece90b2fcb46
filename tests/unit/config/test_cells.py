import pytest

from driftbisect.config import cells
from driftbisect.util.errors import UsageError

PRODUCT = """
    cells.other = {}
    [cells.all]
    pins = ["six"]
    versions = { Lib = ["1.1", "v1.2"], dep = ["1", "latest"] }
    exclude = [{ lib = "1.1", dep = "latest" }]
"""


def test_versions_give_a_cell_for_each_combination_that_is_not_excluded(load):
    assert {name: cell.pins for name, cell in cells.select(load(PRODUCT).cells).items()} == {
        "other": [],
        "all-lib-1.1-dep-1": ["lib==1.1", "dep==1", "six"],
        "all-lib-1.2-dep-1": ["lib==1.2", "dep==1", "six"],
        "all-lib-1.2-dep-latest": ["lib==1.2", "dep", "six"],
    }


@pytest.mark.parametrize(
    ("names", "how_many"), [(["all"], 3), (["all-lib-1.1-dep-1"], 1), (["all", "other"], 4)]
)
def test_a_name_selects_a_table_or_one_combination(load, names, how_many):
    assert len(cells.select(load(PRODUCT).cells, names)) == how_many


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("cells.latest = {}", ["lates"], r"no cell called lates\. Did you mean latest\?"),
        ("", [], "has no cells"),
        ("cells.a.versions.b = ['1']\ncells.a-b-1 = {}", [], "same name as a combination"),
        *(
            ("".join(f"cells.a.versions.p{i} = ['1', '2']\n" for i in range(n)), [], "at most 256")
            for n in (9, 40)
        ),
    ],
    ids=["misspelt", "empty", "twice", "512", "too many to list"],
)
def test_a_bad_selection_is_refused(load, text, names, message):
    with pytest.raises(UsageError, match=message):
        cells.select(load(text).cells, names)
