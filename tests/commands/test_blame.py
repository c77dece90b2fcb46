"""From two stacks to a package and a release, with real uv on a tiny index."""

import shlex

import pytest

BYSTANDERS = [f"other{number}" for number in range(6)]


@pytest.fixture
def blame(tool, index):
    """Every package goes from 1.0 to 1.3. The condition says when the script fails."""
    for name in ["a", "b", *BYSTANDERS]:
        index.series(name, [0, 1, 2, 3])

    def run(condition, good="", bad="", *options):
        for file, version, more in [("good.txt", "1.0", good), ("bad.txt", "1.3", bad)]:
            pins = [f"{name}=={version}" for name in ["a", "b", *BYSTANDERS]]
            tool.write(file, "\n".join([*pins, more]))
        tool.write("job.py", f"import a, b, importlib.util as u\nexit({condition})")
        return tool("blame", "good.txt", "bad.txt", "--run", "python job.py", *options)

    return run


def test_finds_the_package_and_then_the_release(blame, tool):
    run = blame("b.VALUE >= 2")
    assert (run.code, run.findings) == (0, [("b", "regression", "1.1", "1.2")])
    (finding,) = run.report["findings"]
    assert finding["constraint"] == "b<1.2"
    issue = (run.out / finding["issue_file"]).read_text()
    assert "| b | 1.1 | 1.2 |" in issue
    assert finding["reproduce"] in issue
    assert tool(*shlex.split(finding["reproduce"])[1:]).code == 1


def test_a_package_that_only_forces_the_guilty_one_is_not_blamed(blame, index):
    index.add("user", "1.0", requires=["b"])
    index.add("user", "2.0", requires=["b>=1.3"])
    run = blame("b.VALUE >= 2", "user==1.0", "user==2.0")
    assert run.findings == [("b", "regression", "1.1", "1.2")]


def test_packages_that_can_only_move_together_do(blame, index):
    for version in ("1.0", "2.0"):
        index.add("core", version)
        index.add("shell", version, f"V = {version}", requires=[f"core=={version}"])
    run = blame("__import__('shell').V > 1", "core==1.0\nshell==1.0", "core==2.0\nshell==2.0")
    (finding,) = run.report["findings"]
    assert finding["moved_with"] in (["core 1.0 -> 2.0"], ["shell 1.0 -> 2.0"])
    assert all(p["versions"]["core"] == p["versions"]["shell"] for p in run.report["probes"])


def test_a_package_that_is_new_can_be_blamed(blame, index):
    index.add("plugin", "1.0")
    run = blame("bool(u.find_spec('plugin'))", "", "plugin==1.0")
    assert run.findings == [("plugin", "regression", "absent", "1.0")]


def test_a_local_build_and_pins_that_conflict_are_taken_as_people_have_them(blame, index):
    index.add("strict", "1.0", requires=["a<1.1"])
    index.add("fast", "1.0")
    both = "strict==1.0\nfast==1.0+cu121\nprivate==3.0\n-e ."
    run = blame("a.VALUE >= 2", both, both)
    assert run.findings == [("a", "regression", "1.1", "1.2")]
    assert "fast==1.0 stands in" in run.stdout
    assert "private==3.0 is not on the index" in run.stdout


def test_stacks_that_agree_say_so(blame):
    run = blame("0")
    assert (run.code, run.findings) == (0, [])
    assert "Nothing changed" in run.stdout


def test_dates_stand_for_stacks(tool, index):
    index.series("a", [0, 1, 2, 3])
    index.series("lib", [0, 0, 0, 0], requires=["a"])
    script = "python -c 'import a; exit(a.VALUE > 1)'"
    run = tool("blame", "2024-02-01", "2024-02-04", "--with", "lib", "--run", script)
    assert run.findings == [("a", "regression", "1.1", "1.2")]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("same.txt", "give the same stack"),
        ("gone.txt", "Cannot read gone.txt"),
        ("typo.txt", "typo.txt: a has no release 1.9"),
        ("2024-13-01", "is not a date"),
        ("2024-02-01", "A date names no packages"),
    ],
)
def test_bad_input_is_refused(tool, index, bad, message):
    index.series("a", [0])
    for name, text in {"good": "a==1.0", "same": "A == 1.0  # held", "typo": "a==1.9"}.items():
        tool.write(f"{name}.txt", text)
    run = tool("blame", "good.txt", bad, "--run", "true")
    assert run.code == 2
    assert message in run.stderr
