from xml.etree import ElementTree

import pytest

from support import git, toy
from support.index import source_tree, wheel
from support.tool import PYTHON

KNOWN = """
[[known_failures]]
cases = "toy[a]"
versions = ["lib>=1.1,<1.4"]
signature = "value off"
link = "https://example.invalid/1"
"""


@pytest.fixture
def matrix(tool, index):
    index.series("lib", [1, {"a": 2}, 1, {"a": "text"}, {"a": 2}])
    tool.write("mine/toy.py", toy.CHECK)

    def run(text, *arguments):
        tool.write("version_matrix.toml", f"checks = ['mine']\n{text}")
        return tool("matrix", "-k", "toy", "--python", PYTHON, *arguments)

    return run


def versions(run):
    return {probe["name"]: probe["versions"].get("lib") for probe in run.report["probes"]}


def test_cells_by_pin_date_product_and_latest(matrix):
    run = matrix("""
        cells.pinned.pins = ["lib==1.0"]
        cells.twin.pins = ["lib==1.0"]
        cells.dated.as_of = 2024-02-03
        cells.all.versions.lib = ["1.1", "v1.2", "latest"]
        cells.all.exclude = [{ lib = "1.1" }]
    """)
    assert run.code == 1
    assert versions(run) == {
        "pinned": "1.0",
        "twin": "1.0",
        "dated": "1.2",
        "all-lib-1.2": "1.2",
        "all-lib-latest": "1.4",
    }


def test_a_cell_that_cannot_be_resolved_does_not_stop_the_others(matrix):
    run = matrix("""
        cells.clash.pins = ["lib==1.0", "lib==1.2"]
        cells.typo.pins = ["lib==7"]
        cells.fine.pins = ["lib==1.0"]
    """)
    assert (run.code, versions(run)) == (3, {"clash": None, "typo": None, "fine": "1.0"})
    assert "unsatisfiable" in run.stdout and "lib has no release 7" in run.stdout
    assert ElementTree.parse(run.out / "junit.xml").getroot().get("errors") == "3"


@pytest.mark.parametrize(
    ("version", "code", "shown"),
    [
        ("1.1", 0, "KNOWN    toy[a]"),
        ("1.2", 1, "UNEXPECTED PASS toy[a]"),
        ("1.3", 1, "known to fail as 'value off', but is now 'ValueError"),
        ("1.4", 1, "MISMATCH toy[a]"),
    ],
)
def test_a_known_failure_is_green_only_as_it_is_known(matrix, version, code, shown):
    run = matrix(f"cells.one.pins = ['lib=={version}']\n{KNOWN}")
    assert run.code == code and shown in run.stdout
    red = ElementTree.parse(run.out / "junit.xml").findall(".//testcase[@file='mine/toy.py']/*")
    assert [entry.tag != "skipped" for entry in red] == [bool(code)]


def test_a_cell_follows_a_branch(matrix, tmp_path):
    repository = tmp_path / "upstream"

    def commit(value):
        built = wheel("lib", "2", {"lib.py": f"VALUE = {value}"})
        git.commit(repository, source_tree("lib", "2", built))

    cell = f"cells.main.pins = ['lib @ git+{repository.as_uri()}@main']"
    commit(1)
    assert matrix(cell).code == 0
    commit(2)
    assert matrix(cell).code == 1


def test_a_known_failure_excuses_no_other_case_when_that_alone_is_selected(tool, index):
    index.series("lib", [1, 2])
    toy.install(tool, toy.CHECK.replace('name="ab"', 'name=["adam", "adamw"]'))
    known = KNOWN.replace("toy[a]", "toy and adam")
    tool.write("version_matrix.toml", f"checks = ['mine']\n{known}")
    codes = [tool("check", "lib==1.1", "-k", f"toy[{name}]").code for name in ("adam", "adamw")]
    assert codes == [0, 1]
