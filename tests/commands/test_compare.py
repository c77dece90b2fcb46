"""Two stacks compared directly: the `compare` command, and cells that gate a pull request."""

import json
from xml.etree import ElementTree

import pytest

from support import git, toy

# Case a passes, whatever the release computes: its reference moves with it. Case b needs a 1.
MOVING_REFERENCE = toy.CHECK.replace(
    "return trace.of(value=1)",
    "return self.subject(0, device) if self.name == 'a' else trace.of(value=1)",
)


@pytest.fixture
def compare(tool, index):
    """Compare the first and the last of lib's releases, beside a harmless bump."""

    def run(values, *options, matrix=""):
        index.series("lib", values)
        index.series("other", [0, 0])
        toy.install(tool, MOVING_REFERENCE)
        tool.write("version_matrix.toml", f'checks = ["mine"]\n{matrix}')
        tool.write("old.txt", "lib==1.0\nother==1.0")
        tool.write("new.txt", f"lib==1.{len(values) - 1}\nother==1.1")
        return tool("compare", "old.txt", "new.txt", *(options or ["-k", "toy"]))

    return run


def differences(run):
    return [(found["case"], found["kind"]) for found in run.report["differences"]]


def test_each_difference_is_blamed_on_its_release(compare):
    run = compare([1, {"a": 2}, {"a": 2, "b": 3}])
    assert (run.code, differences(run)) == (1, [("toy[a]", "moved"), ("toy[b]", "worse")])
    assert run.stdout.startswith("NOT SAFE: 1 case got worse, 1 case moved; see lib 1.1, lib 1.2\n")
    assert run.findings == [("lib", "change", "1.0", "1.1"), ("lib", "regression", "1.1", "1.2")]
    assert [finding["constraint"] for finding in run.report["findings"]] == [None, "lib<1.2"]
    assert [choice["version"] for choice in run.report["findings"][0]["choices"]] == ["1.0", "1.1"]
    assert "CHANGED in lib 1.1" in run.stdout
    assert ElementTree.parse(run.out / "junit.xml").getroot().get("failures") == "3"


def test_a_shared_failure_fails_nothing(compare, tool):
    run = compare([{"b": 3}, {"b": 3.00001}])
    assert (run.code, differences(run)) == (0, [])
    assert run.stdout.startswith(
        "SAFE: no difference in 2 cases on the CPU, without your own job\n"
    )
    assert "1 case failed alike on both stacks" in run.stdout
    assert ElementTree.parse(run.out / "junit.xml").getroot().get("failures") == "0"


@pytest.mark.parametrize(("release", "code"), [("1.2", 0), ("1.1", 1)])
def test_an_intended_change_is_accepted_for_its_own_release_alone(compare, release, code):
    entry = f'[[accepted]]\npackage = "lib"\nrelease = "{release}"\nreason = "a new default"'
    run = compare([1, 1, {"a": 2}], "-k", "toy[a]", "--no-blame", matrix=entry)
    assert (run.code, differences(run)) == (code, [("toy[a]", "moved")])


def test_a_case_that_no_longer_runs_is_worse_and_is_not_blamed(tool, index):
    index.series("lib", [1, 2])
    skipping = (
        "from harness import Skip\n        if VALUE == 2 and self.name == 'b': raise Skip('gone')"
    )
    check = toy.CHECK.replace(
        "import VALUE", f"import VALUE\n        {skipping}\n        VALUE = 1"
    )
    tool.write("old.txt", "lib==1.0")
    tool.write("new.txt", "lib==1.1")
    run = tool("compare", "old.txt", "new.txt", *toy.install(tool, check))
    assert (run.code, differences(run), run.findings) == (1, [("toy[b]", "worse")], [])
    assert "ran before, and is skipped now: gone" in run.stdout


@pytest.mark.parametrize(("new", "found"), [(2, [("toy[b]", "moved")]), (1, [])])
def test_what_a_skipped_case_recorded_can_move_but_is_never_the_same(tool, index, new, found):
    index.series("lib", [1, {"b": new}])
    check = toy.CHECK.replace(
        "    def subject(",
        """    def subject(self, rank, device):
        recorded = self.computed(rank, device)
        recorded.skip = "no formula" if self.name == "b" else ""
        return recorded

    def computed(""",
    )
    tool.write("old.txt", "lib==1.0")
    tool.write("new.txt", "lib==1.1")
    run = tool("compare", "old.txt", "new.txt", *toy.install(tool, check))
    assert (run.code, differences(run)) == (len(found), found)
    assert (
        "moved by 5.0e-01" if found else "1 case skipped on both stacks (no formula)"
    ) in run.stdout


@pytest.mark.parametrize(
    ("values", "found"), [([1e-8, 3e-8], []), ([1e-8, 0.1], [("toy[a]", "worse")])]
)
def test_rounding_in_what_should_be_zero_is_no_move(tool, index, values, found):
    index.series("lib", values)
    check = toy.CHECK.replace("return trace.of(value=1)", "return trace.of(value=0)")
    tool.write("old.txt", "lib==1.0")
    tool.write("new.txt", "lib==1.1")
    toy.install(tool, check)
    assert differences(tool("compare", "old.txt", "new.txt", "-k", "toy[a]")) == found


CELL = """[cells.upgrade]
compare = "requirements/train.txt"
run = "python -c 'import lib; assert lib.VALUE'"
"""


def test_a_cell_compares_the_pull_requests_base_with_its_head(tool, index):
    index.series("lib", [1, 0])
    tool.write("version_matrix.toml", CELL)
    empty = git.commit(tool.folder)
    tool.write("requirements/train.txt", "-r ../base.txt")
    tool.write("base.txt", "lib==1.0")
    base = git.commit(tool.folder)

    def gate(base):
        event = {"pull_request": {"base": {"sha": base}, "head": {"sha": "head"}}}
        tool.env["GITHUB_EVENT_PATH"] = str(tool.write("../event.json", json.dumps(event)))
        return tool("matrix")

    tool.write("base.txt", "# only a comment is new\nlib==1.0")
    unchanged = gate(base)
    assert (unchanged.code, unchanged.report["probes"]) == (0, [])
    assert "SAFE: no package changed" in unchanged.stdout

    tool.write("base.txt", "lib==1.1")
    git.commit(tool.folder)
    bumped = gate(base)
    assert (bumped.code, bumped.findings) == (1, [("lib", "regression", "1.0", "1.1")])

    without_file = gate(empty)
    assert (without_file.code, "has no requirements/train.txt" in without_file.stderr) == (3, True)
    (tool.folder / ".git" / "shallow").write_text(base)
    shallow = gate("1" * 40)
    assert (shallow.code, "fetch-depth: 0" in shallow.stderr) == (3, True)


def test_an_end_that_cannot_be_read_is_named(tool):
    run = tool("compare", "missing.txt", "missing.txt")
    assert (run.code, "missing.txt" in run.stderr, run.findings) == (2, True, [])
