"""A library that driftbisect has never heard of, described in a folder of the user's."""

import subprocess
import sys

import pytest

from support import git

LIBRARY = """
[config]
syntax = "yaml"
suffixes = [".yaml"]
marks = [["abacus.beads"]]
"""
READER = """
from harness.libraries import BadConfig, Library

def read(contents):
    if contents["abacus"]["beads"] < 1:
        raise BadConfig("an abacus needs a bead.")
    return contents["abacus"]

LIBRARY = Library("abacus", modules=("abacus",), read_config=read, labels={"carry": "carrying"})
"""
CHECK = '''
"""An abacus adds as Python does."""

from dataclasses import dataclass

from harness import Case, Reads, Title, settings, trace

TITLE = Title("adding on an abacus", quantities={"total": "sums"})


@dataclass(frozen=True)
class Adding(Case):
    file: str
    carry: bool

    needs = ("abacus",)

    @property
    def reads(self):
        return Reads(configs=(self.file,))

    @property
    def beads(self):
        return settings.CONFIGS["abacus"][self.file]["beads"]

    def plain(self, precision, device):
        return trace.of(total=self.beads + 9)

    def subject(self, rank, device):
        import abacus

        return trace.of(total=abacus.add(self.beads, 9))


FULL = [Adding(file, carry=True) for file in settings.CONFIGS["abacus"]]
'''
SOUND, BROKEN = "def add(a, b): return a + b", "def add(a, b): return (a + b) % 10"
CASE = "adding[ours.yaml,carry]"


@pytest.fixture
def project(tool):
    tool.write("version_matrix.toml", 'checks = ["mine"]')
    tool.write("mine/libraries/abacus/library.toml", LIBRARY)
    tool.write("mine/libraries/abacus/__init__.py", READER)
    tool.write("mine/adding.py", CHECK)
    tool.write("conf/ours.yaml", "abacus:\n  beads: 7")
    tool.write("conf/other.yaml", "beads: 7\nabacus: no")
    tool.write("requirements.txt", "abacus==1.0")
    git.git(tool.folder, "init")
    return tool


def test_the_gate_finds_its_file_selects_its_check_and_names_its_bug(project, index):
    index.add("abacus", "1.0", SOUND)
    index.add("abacus", "1.1", BROKEN, date="2024-02-01")

    found = project("init", "--action", "team/tool@v1").stdout
    assert 'library_config = ["conf/ours.yaml"]' in found
    assert "names no library" not in found

    project.write("new.txt", "abacus==1.1")
    run = project("compare", "requirements.txt", "new.txt", "--library-config", "conf/ours.yaml")
    assert (run.code, run.findings) == (1, [("abacus", "regression", "1.0", "1.1")])
    assert list(run.by_case) == [CASE]
    (finding,) = run.report["findings"]
    assert finding["title"] == "Wrong sums in adding on an abacus (ours.yaml, carrying)"
    assert finding["title"] in (run.out / finding["issue_file"]).read_text()
    assert finding["title"] in (run.out / finding["script"]).read_text()
    for release, (code, word) in {BROKEN: (1, "WRONG"), SOUND: (0, "OK")}.items():
        project.write("elsewhere/abacus.py", release)
        script = project.write("elsewhere/script.py", (run.out / finding["script"]).read_text())
        done = subprocess.run([sys.executable, "-E", script], capture_output=True, text=True)
        assert (done.returncode, word in done.stdout) == (code, True)
    assert "--library-config conf/ours.yaml" in finding["reproduce"]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("conf/ours.yaml", "abacus: {beads: 0}", "ours.yaml: an abacus needs a bead."),
        ("conf/ours.yaml", "abacus: {}", "abacus by abacus.beads"),
        ("mine/libraries/abacus/library.toml", "is_tol = true", "Did you mean is_tool"),
        ("mine/libraries/abacus/__init__.py", "", "no attribute 'LIBRARY'"),
    ],
)
def test_a_mistake_in_its_files_is_named(project, file, text, cause):
    project.write(file, text)
    run = project("list", "--library-config", "conf/ours.yaml")
    assert (run.code, cause in run.stderr) == (2, True)


@pytest.mark.parametrize(
    ("pattern", "options", "code"),
    [("abacus*", [], 1), ("abacus/other.py", [], 0), ("abacus*", ["--suite=quick"], 0)],
)
def test_a_changed_file_adds_the_cases_that_ask_for_it(project, index, pattern, options, code):
    index.add("abacus", "1.0", SOUND)
    index.add("abacus", "1.1", BROKEN, date="2024-02-01")
    lists = f"""
settings.CONFIGS["abacus"] |= {{"none": {{"beads": 0}}, "seven": {{"beads": 7}}}}
QUICK = [Adding("none", carry=False)]
ON_CHANGE = {{"{pattern}": [Adding("seven", carry=True)]}}
"""
    project.write("mine/adding.py", CHECK.replace("configs=(self.file,)", "") + lists)
    project.write("new.txt", "abacus==1.1")
    run = project("compare", "requirements.txt", "new.txt", "--no-blame", *options)
    assert (run.code, "adding[seven,carry]" in run.by_case) == (code, bool(code))
