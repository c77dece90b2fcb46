"""From the release to the commit, with real git and real builds."""

import pytest

from support import toy
from support.git import commit, git
from support.index import source_tree, wheel

TEST = "python -c 'import lib; exit(lib.VALUE != 1)'"
RELEASE = [("lib", "regression", "1.0", "1.1")]


@pytest.fixture
def clone(tmp_path):
    return tmp_path / "my clone"


def history(clone, values):
    """A commit for each value, from the tag of 1.0 to that of 1.1. None does not build."""
    hashes = []
    for number, value in enumerate(values):
        built = wheel("lib", "1.0", {"lib/__init__.py": f"VALUE = {value}"})
        files = source_tree("lib", "1.0", built, "1/0" if value is None else "")
        hashes.append(commit(clone, files, f"Change <b>{number}</b> (#{100 + number})"))
    git(clone, "tag", "v1.0", hashes[0])
    git(clone, "tag", "--annotate", "-mRelease", "v1.1", hashes[-1])
    return hashes


def bisect(tool, *options):
    return tool("bisect", "lib", "1.0", "1.1", "--commits", *options)


def test_names_the_commit_and_leaves_the_clone_untouched(tool, index, clone):
    index.series("lib", [1, 2])
    hashes = history(clone, [1, 1, None, 1, 2, 2])
    git(clone, "remote", "add", "origin", "https://me:secret@example.com/our/lib.git")
    (clone / "backend.py").write_text("work in progress")
    before = {file: file.stat().st_mtime_ns for file in clone.rglob("*")}

    run = bisect(tool, "--repo", clone, "--run", TEST)
    (finding,) = run.report["findings"]
    assert (run.code, finding["commit"]) == (0, hashes[4])
    assert finding["suspects"][0]["link"] == f"https://example.com/our/lib/commit/{hashes[4]}"
    assert "Change <b>4</b> (#104) https://example.com/our/lib/pull/104" in run.stdout
    assert "<b>" not in (run.out / "report.md").read_text()
    assert before == {file: file.stat().st_mtime_ns for file in clone.rglob("*")}


def test_a_partial_clone_will_do(tool, index, clone):
    index.series("lib", [1, 2])
    commit(clone, {"film.gif": b"large"})
    hashes = history(clone, [1, 2, 2])
    blob = git(clone, "rev-parse", "HEAD:film.gif")
    (clone / ".git" / "objects" / blob[:2] / blob[2:]).unlink()
    assert bisect(tool, "--repo", clone, "--run", TEST).report["findings"][0]["commit"] == hashes[1]


def test_commits_that_do_not_build_stay_suspects(tool, index, clone):
    index.series("lib", [1, 2])
    hashes = history(clone, [1, None, 2, 2])
    (finding,) = bisect(tool, "--repo", clone.as_uri(), "--run", TEST).report["findings"]
    assert finding["commit"] is None
    assert [suspect["hash"] for suspect in finding["suspects"]] == hashes[1:3]


@pytest.mark.slow
def test_two_changes_in_one_release_become_two_findings(tool, index, clone):
    index.series("lib", [1, 2])
    hashes = history(clone, [1, {"b": 2}, 2])
    tool.write("mine/toy.py", toy.CHECK)
    tool.write("version_matrix.toml", "checks = ['mine']")
    findings = bisect(tool, "--repo", clone, "-k", "toy").report["findings"]
    assert {f["commit"]: f["cases"] for f in findings} == {
        hashes[1]: ["toy[b]"],
        hashes[2]: ["toy[a]"],
    }


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no repository named", "lib names no repository in its metadata"),
        ("missing", "Cannot read the repository"),
        ("no tags", "has no tag for lib 1.0. It has no tags at all"),
        ("wrong tag", "differs from the release"),
    ],
)
def test_the_release_stays_the_answer_when_the_commit_step_fails(
    tool, index, clone, fault, message
):
    index.series("lib", [1, 2])
    if fault == "no tags":
        commit(clone)
    elif fault == "wrong tag":
        history(clone, [1, 1])
    run = bisect(tool, *["--repo", clone] * (fault != "no repository named"), "--run", TEST)
    assert (run.code, run.findings) == (3, RELEASE)
    assert message in run.stderr
    assert "BROKEN in lib 1.1" in run.stdout
