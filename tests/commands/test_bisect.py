"""The rules by which a bisect decides, with real uv on a tiny index."""

import shlex

import pytest

TEST = "python -c 'import lib; exec(lib.VALUE)'"
GOOD, BAD, UNTESTABLE = "", "exit(1)", "exit(125)"


def bisect(tool, last, *options):
    return tool("bisect", "lib", "1.0", last, "--run", TEST, *options)


def test_finds_confirms_and_stores_a_regression(tool, index):
    index.series("lib", [GOOD] * 5 + [BAD] * 4)
    run = bisect(tool, "1.8")
    assert (run.code, run.findings) == (0, [("lib", "regression", "1.4", "1.5")])
    assert "BROKEN in lib 1.5" in run.stdout
    second_runs = [p["versions"]["lib"] for p in run.report["probes"] if p["attempt"] == 2]
    assert second_runs == ["1.4", "1.5"]
    assert not any(result["cached"] for result in run.results)
    reproduce = shlex.split(run.report["findings"][0]["reproduce"])

    assert tool(*reproduce[1:]).code == 1


def test_ends_may_be_reversed_prefixed_or_spelt_otherwise(tool, index):
    index.series("lib", [BAD, BAD, GOOD])
    run = tool("bisect", "LIB", "v1.2.0", "1", "--run", TEST)
    assert run.findings == [("lib", "fix", "1.1", "1.2")]


def test_untestable_releases_are_named_and_yanked_ones_marked(tool, index):
    index.series("lib", [GOOD, UNTESTABLE])
    index.add("lib", "1.2", requires=["missing"])
    index.add("lib", "1.3", build="raise SystemExit('no compiler')")
    index.add("lib", "1.4rc1", f"VALUE = {BAD!r}")
    index.add("lib", "1.4", f"VALUE = {BAD!r}", yanked=True)
    index.add("lib", "1.5", f"VALUE = {BAD!r}", "2024-03-01")
    run = bisect(tool, "1.5")
    (finding,) = run.report["findings"]
    assert (finding["before"], finding["after"]) == ("1.0", "1.4")
    assert (finding["untested"], finding["yanked"]) == (["1.1", "1.2", "1.3"], ["1.4"])
    assert "BROKEN in lib 1.1 or 1.2 or 1.3 or 1.4" in run.stdout


def test_a_release_that_builds_only_beside_its_requirements_is_tested(tool, index):
    index.add("dep", "1.0")
    index.series("lib", [GOOD], requires=["dep"])
    index.add("lib", "1.1", f"VALUE = {BAD!r}", requires=["dep"], build="import dep")
    index.add("lib", "1.2", f"VALUE = {BAD!r}", "2024-03-01", requires=["dep"])
    assert bisect(tool, "1.2").findings == [("lib", "regression", "1.0", "1.1")]


def test_other_packages_are_held_as_of_the_later_end(tool, index):
    index.series("dep", [0, 1, 2, 3, 4])
    index.series("lib", [GOOD, GOOD, BAD], requires=["dep"])
    # A backport that came out after the later end.
    index.add("lib", "1.1.1", f"VALUE = {BAD!r}", "2024-06-01", requires=["dep"])
    run = bisect(tool, "1.2")
    assert run.findings == [("lib", "regression", "1.1", "1.1.1")]
    assert {probe["versions"]["dep"] for probe in run.report["probes"]} == {"1.2"}


def test_a_later_pin_moves_the_date(tool, index):
    index.series("dep", [0, 1, 2, 3, 4])
    index.series("held", [0, 1, 2, 3, 4])
    index.series("lib", [GOOD, BAD], requires=["dep"])
    run = bisect(tool, "1.1", "--with", "held==1.3")
    assert {probe["versions"]["dep"] for probe in run.report["probes"]} == {"1.3"}


def test_an_end_that_cannot_be_imported_moves_the_date_back(tool, index):
    index.add("dep", "1.0", "OLD = 1")
    index.add("dep", "2.0", "", "2024-02-02")
    index.add("lib", "1.0", "from dep import OLD\nVALUE = ''", "2024-02-01", requires=["dep"])
    index.add("lib", "1.1", "VALUE = ''", "2024-02-03", requires=["dep"])
    index.add("lib", "1.2", f"VALUE = {BAD!r}", "2024-02-04", requires=["dep"])
    run = bisect(tool, "1.2")
    assert run.findings == [("lib", "regression", "1.1", "1.2")]
    assert "so they are as of 2024-02-01" in run.stdout


def test_ends_that_share_no_stack_each_get_their_own_date(tool, index):
    index.add("dep", "1.0", "OLD = 1")
    index.add("dep", "2.0", "NEW = 1", "2024-02-02")
    for minor, (name, value) in enumerate([("OLD", GOOD), ("NEW", GOOD), ("NEW", BAD)]):
        code = f"from dep import {name}\nVALUE = {value!r}"
        index.add("lib", f"1.{minor}", code, f"2024-02-0{2 * minor + 1}", requires=["dep"])
    run = bisect(tool, "1.2")
    assert run.findings == [("lib", "regression", "1.1", "1.2")]
    assert "as of each release" in run.stdout


def test_a_release_that_cannot_be_imported_anywhere_is_a_regression(tool, index):
    index.series("lib", [GOOD, GOOD])
    index.add("lib", "1.2", "import nowhere", "2024-03-01")
    assert bisect(tool, "1.2").findings == [("lib", "regression", "1.1", "1.2")]


def test_a_result_that_follows_another_package_is_blamed_on_that_one(tool, index):
    index.series("bystander", [0, 1, 2])
    index.series("dep", [GOOD, GOOD, GOOD, BAD, BAD])
    code = "from dep import VALUE"
    index.add("lib", "1.0", code, "2024-03-01", requires=["dep<1.1", "bystander<1.1"])
    index.add("lib", "1.1", code, "2024-03-02", requires=["dep", "bystander"])
    run = bisect(tool, "1.1")
    assert (run.code, run.findings) == (0, [("dep", "regression", "1.2", "1.3")])
    assert "follows dep and not lib" in run.stdout


def test_packages_that_can_only_move_together_are_named_together(tool, index):
    index.series("dep", [0, 1])
    index.add("lib", "1.0", "VALUE = ''", "2024-03-01", requires=["dep==1.0"])
    index.add("lib", "1.1", f"VALUE = {BAD!r}", "2024-03-02", requires=["dep==1.1"])
    assert bisect(tool, "1.1").report["findings"][0]["moved_with"] == ["dep 1.0 -> 1.1"]


def test_the_same_failure_at_both_ends_shows_its_output(tool, index):
    index.series("lib", ["print('typo in my script'); exit(2)"] * 3)
    run = bisect(tool, "1.2")
    assert (run.code, run.findings) == (3, [])
    assert "Both stacks fail before there is anything to compare" in run.stderr
    assert "typo in my script" in run.stderr


def test_ends_that_pass_say_what_that_leaves_open(tool, index):
    index.series("lib", [GOOD, BAD, GOOD])
    run = bisect(tool, "1.2")
    assert (run.code, run.findings) == (0, [])
    assert "says nothing about the releases between" in run.stdout


@pytest.mark.parametrize(
    ("release", "message"),
    [
        ({"requires": ["missing"]}, "lib 1.1 cannot be installed"),
        ({"code": f"VALUE = {UNTESTABLE!r}"}, "Nothing could be tested on lib 1.1"),
    ],
)
def test_an_end_that_cannot_be_tested_gives_no_answer(tool, index, release, message):
    index.series("lib", [GOOD])
    index.add("lib", "1.1", date="2024-03-01", **release)
    run = bisect(tool, "1.1")
    assert (run.code, run.findings) == (3, [])
    assert message in run.stderr


def test_an_edited_script_is_run_again(tool, index):
    index.series("lib", [0, 1, 2])
    for limit in (1, 2):
        tool.write("test.py", f"import lib\nassert lib.VALUE < {limit}")
        run = tool("bisect", "lib", "1.0", "1.2", "--run", "python test.py")
        assert run.report["findings"][0]["after"] == f"1.{limit}"


def test_a_launcher_from_the_base_sees_the_overlay(tool, index):
    index.add(
        "launcher", "1.0", "def main(): import lib; exec(lib.VALUE)", scripts="go=launcher:main"
    )
    index.series("lib", [GOOD, BAD])
    run = tool("bisect", "lib", "1.0", "1.1", "--with", "launcher", "--run", "go")
    assert run.findings == [("lib", "regression", "1.0", "1.1")]


def test_releases_may_come_from_a_folder_of_wheels(tool, index):
    index.series("lib", [GOOD, GOOD, BAD])
    (tool.folder / "wheels").mkdir()
    for name, content in index.files.items():
        (tool.folder / "wheels" / name).write_bytes(content)
    del index.pages["lib"]
    tool.env["UV_FIND_LINKS"] = "wheels"
    assert bisect(tool, "1.2").findings == [("lib", "regression", "1.1", "1.2")]


def test_runs_side_by_side_each_read_their_own_file(tool, index):
    index.series("lib", [1, 2, 2])
    line = "python -c 'import lib; print(lib.VALUE)' > loss; sleep 0.2; grep -qx 1 loss"
    run = tool("bisect", "lib", "1.0", "1.2", "--parallel", 2, "--run", line)
    assert run.findings == [("lib", "regression", "1.0", "1.1")]


def test_a_job_that_never_imports_the_package_gives_no_answer(tool, index):
    index.series("lib", [1, 2])
    run = tool("bisect", "lib", "1.0", "1.1", "--run", "python -c pass")
    assert (run.code, "never imported lib" in run.stderr) == (3, True)
