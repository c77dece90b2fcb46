"""A cell with pins is red if it skips a case that it ran at the base revision."""

import pytest

from support import git, toy

# Case b is skipped where the release's VALUE is 0.
SKIPPING = toy.CHECK.replace("import Case,", "import Case, Skip,").replace(
    "import VALUE",
    """import VALUE
        if not VALUE and self.name == 'b': raise Skip('gone')
        VALUE = 1""",
)
ACCEPTED = "[[accepted]]\npackage = 'lib'\nrelease = '1.1'\ncases = 'toy[b]'\nreason = 'unused'"


@pytest.fixture
def upgrade(tool, index):
    """Commits the cell with one release of lib, and runs it with another."""
    index.series("lib", [1, 0, 0])
    toy.install(tool, SKIPPING)

    def write(cell, version):
        tool.write("requirements.txt", f"lib=={version}")
        text = f"checks = ['mine']\n[cells.c]\nk = 'toy'\n{cell.format(version)}"
        tool.write("version_matrix.toml", text)

    def run(cell, old, new, *options):
        write(cell, old)
        git.commit(tool.folder)
        write(cell, new)
        return tool("matrix", *options)

    return run


@pytest.mark.parametrize(
    "cell", ["pins = ['lib=={}']", "versions.lib = ['{}']", "from = 'requirements.txt'"]
)
def test_a_case_that_ran_at_the_base_and_is_skipped_now_is_red(upgrade, cell):
    run = upgrade(cell, "1.0", "1.1")
    assert (run.code, [found["case"] for found in run.report["differences"]]) == (1, ["toy[b]"])
    assert "ran before, and is skipped now: gone" in run.stdout
    assert "<failure" in (run.out / "junit.xml").read_text()


def test_a_case_that_the_base_skipped_too_is_green(upgrade):
    run = upgrade("pins = ['lib=={}']", "1.1", "1.2")
    assert (run.code, run.report["differences"]) == (0, [])


def test_a_lost_case_can_be_accepted(upgrade):
    run = upgrade("pins = ['lib=={}']\n" + ACCEPTED, "1.0", "1.1")
    assert (run.code, [found["accepted"] for found in run.report["differences"]]) == (0, ["unused"])


def test_a_base_that_cannot_be_read_is_noted(upgrade):
    run = upgrade("pins = ['lib=={}']", "1.0", "1.1", "--base", "missing")
    assert run.code == 0 and "cannot tell whether its skipped cases ran before" in run.stdout
