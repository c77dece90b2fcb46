"""Every release of a range, and failures that come and go."""

from support import toy


def test_a_scan_shows_bugs_that_open_and_close_inside_the_range(tool, index):
    index.series("lib", [1, {"a": 2}, {"a": 2, "b": 2}, 1])
    index.add("lib", "1.2.1", requires=["missing"])
    tool.write("mine/toy.py", toy.CHECK)
    tool.write("version_matrix.toml", "checks = ['mine']")
    run = tool("scan", "lib", "1.0", "1.3", "-k", "toy")
    assert run.code == 0
    assert run.report["grid"]["outcomes"] == {
        "toy[a]": ["pass", "mismatch", "mismatch", None, "pass"],
        "toy[b]": ["pass", "pass", "mismatch", None, "pass"],
    }
    assert [(f["kind"], f["after"], f["cases"]) for f in run.report["findings"]] == [
        ("regression", "1.1", ["toy[a]"]),
        ("regression", "1.2", ["toy[b]"]),
        ("fix", "1.3", ["toy[a]", "toy[b]"]),
    ]
    assert "pass 1.0, mismatch 1.1 to 1.2, untested 1.2.1, pass 1.3" in run.stdout


def test_repeats_find_a_failure_that_comes_and_goes(tool, index, tmp_path):
    index.series("lib", [0, 0, 1, 1])
    runs = f"open('{tmp_path}/runs', 'a')"
    every_other = f"n = {runs}.tell(); {runs}.write('x'); exit(VALUE * n % 2)"
    script = f'python -c "from lib import VALUE; {every_other}"'
    run = tool("bisect", "lib", "1.0", "1.3", "--repeat", 12, "--run", script)
    assert (run.code, run.findings) == (0, [("lib", "regression", "1.1", "1.2")])
    (change,) = run.report["findings"][0]["changes"]
    assert change["runs_before"] == {"failed": 0, "total": 24}
    assert "failed 0 of 24 runs -> " in run.stdout
    assert tool("check", "lib==1.2", "--repeat", 2, "--run", script).code == 1
