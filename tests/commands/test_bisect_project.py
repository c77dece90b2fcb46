"""From two commits of the user's repository to the guilty one, and on to a release."""

import pytest

from support.git import add_submodule, commit, git
from support.tool import eventually

JOB = b"import lib, mine\nexit(lib.VALUE != 1 or mine.VALUE != 1)"
RUN = ["--run", "python job.py"]


@pytest.fixture
def history(tool, index):
    """Makes 60 commits, every tenth of which merges a branch of three. Returns the guilty one."""
    index.series("lib", [1, 1, 2, 2])
    index.series("other", [1, 1])

    def make(guilty_files):
        start = {
            "job.py": JOB,
            "mine.py": b"VALUE = 1",
            "requirements.txt": b"lib==1.0\nother==1.0",
        }
        commit(tool.folder, {**start, ".gitignore": b"driftbisect-out"})
        git(tool.folder, "tag", "good")
        for number in range(1, 60):
            if number % 10 == 5:
                git(tool.folder, "switch", "-qc", f"branch{number}")
            if number % 10 == 8:
                git(tool.folder, "switch", "-q", "main")
            if number % 10 == 9:
                git(tool.folder, "merge", "-q", "--no-ff", "--no-edit", f"branch{number - 4}")
            elif number == 36:
                guilty = commit(tool.folder, guilty_files, "The guilty one")
            else:
                commit(tool.folder, {f"note{number}": b""})
        return guilty

    return make


def causes(run):
    return [(cause["axis"], cause["name"]) for cause in run.report["causes"]]


def test_a_bump_is_followed_to_its_release(tool, history):
    guilty = history({"requirements.txt": b"lib==1.3\nother==1.1"})
    run = tool("bisect", ".", "good", "main", *RUN)
    assert (run.code, causes(run)) == (0, [("commit", guilty)])
    assert run.findings == [("lib", "regression", "1.1", "1.2")]
    assert f"BROKEN by commit {guilty[:9]}   The guilty one" in run.stdout


def test_own_code_is_blamed_and_not_the_bump_beside_it(tool, history):
    guilty = history({"mine.py": b"VALUE = 2", "requirements.txt": b"lib==1.1\nother==1.1"})
    run = tool("bisect", ".", "good", "main", *RUN)
    assert (causes(run), run.findings) == ([("commit", guilty)], [])
    assert "alone do not bring the change" in run.stdout


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("pyproject.toml", b'[project]\nname = "a"\ndependencies = ["lib==1.0"]', []),
        ("requirements/train.txt", b"lib==1.0", ["--from", "requirements/train.txt"]),
    ],
)
def test_each_commit_has_the_lock_file_of_its_time(tool, index, name, text, flags):
    index.series("lib", [1])
    first = "pins.txt" if flags else "requirements.txt"
    good = commit(tool.folder, {"job.py": JOB, "mine.py": b"VALUE = 1", first: b"lib==1.0"})
    guilty = commit(tool.folder, {"mine.py": b"VALUE = 2"})
    git(tool.folder, "rm", first)
    commit(tool.folder, {name: text})
    assert causes(tool("bisect", ".", good, "main", *flags, *RUN)) == [("commit", guilty)]


def test_each_commit_has_its_own_submodules(tool, tmp_path):
    model = tmp_path / "model"
    versions = [commit(model, {"layers.py": f"VALUE = {n}".encode()}) for n in (0, 1)]
    add_submodule(tool.folder, model, "model")
    ends = []
    for version in versions:
        git(tool.folder / "model", "checkout", version)
        ends.append(commit(tool.folder, {"job.py": b"import model.layers as m; exit(m.VALUE)"}))
    assert causes(tool("bisect", ".", *ends, *RUN)) == [("commit", ends[1])]

    git(tmp_path, "clone", tool.folder, "clone")
    tool.folder = tmp_path / "clone"
    run = tool("bisect", ".", *ends, *RUN)
    assert (run.code, "The submodule model moves" in run.stderr) == (2, True)


def test_uncommitted_work_is_untouched_also_after_a_kill(tool, history, tmp_path):
    history({"mine.py": b"VALUE = 2"})
    tool.write("mine.py", "VALUE = 'staged'")
    git(tool.folder, "add", "mine.py")
    tool.write("mine.py", "VALUE = 'edited'")

    def state():
        files = (file for file in tool.folder.rglob("*") if "driftbisect-out" not in file.parts)
        return {file: file.read_bytes() for file in files if file.is_file()}

    before, started = state(), tmp_path / "started"
    line = f"echo > mine.py; git stash; git checkout -b x; touch {started}; python job.py; sleep 60"
    process = tool.start("bisect", ".", "good", "main", "--run", line)
    eventually(started.exists)
    process.kill()
    tool.finish(process)
    assert state() == before


def test_code_from_the_work_tree_is_refused(tool, history):
    history({"mine.py": b"VALUE = 2"})
    run = tool("bisect", ".", "good", "main", "--run", f"python '{tool.folder}/job.py'")
    assert (run.code, "from your work tree" in run.stderr) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "main", *RUN], "has no revision nowhere"),
        (["main", "HEAD", *RUN], "are the same commit"),
        (["main~1", "main"], "needs a command to --run"),
    ],
)
def test_ends_that_cannot_be_searched_are_named(tool, arguments, message):
    commit(tool.folder), commit(tool.folder)
    run = tool("bisect", ".", *arguments)
    assert (run.code, message in run.stderr) == (2, True)
