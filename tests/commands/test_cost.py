"""--cost with each command. The jobs move their own clock on, so that no test rests on a timing."""

import json

import pytest

from support.git import commit, git
from support.tool import PYTHON

LIB = """import time

def work(hours={hours}, megabytes={megabytes}):
    kept = b"x" * (megabytes * 10**6)
    time.sleep({pause})
    clock = time.monotonic
    time.monotonic = lambda: clock() + 3600 * hours
"""
COST = ["--cost", "--run", "python job.py", "--python", PYTHON]


@pytest.fixture
def releases(tool, index):
    """Makes releases 1.0, 1.1 and so on of lib, each from the hours and megabytes that it takes."""
    tool.write("job.py", "import lib\nlib.work()")

    def make(*costs, pause=0):
        for minor, (hours, megabytes) in enumerate(costs):
            code = LIB.format(hours=hours, megabytes=megabytes, pause=pause)
            index.add("lib", f"1.{minor}", code, f"2024-02-{minor + 1:02}")
            tool.write(f"{minor}.txt", f"lib==1.{minor}")

    return make


def differences(run):
    return [(one["kind"], round(one["ratio"], 1)) for one in run.report["differences"]]


def test_a_slower_release_is_red_with_its_ratio(tool, releases):
    releases((1, 0), (1.5, 0))
    run = tool("compare", "0.txt", "1.txt", *COST)
    assert (run.code, differences(run)) == (1, [("slower", 1.5)])
    assert run.stdout.startswith("NOT SAFE: SLOWER at 1.50 times (1.50 to 1.50) the time of the")
    assert run.report["findings"][0]["constraint"] == "lib<1.1"
    assert 'id="costs"' in (run.out / "report.html").read_text()
    assert 'type="slower"' in (run.out / "junit.xml").read_text()


def test_a_larger_release_is_red_and_its_function_is_named(tool, releases):
    releases((1, 0), (1, 200), pause=0.1)
    run = tool("compare", "0.txt", "1.txt", *COST)
    assert (run.code, [kind for kind, _ in differences(run)]) == (1, ["larger"])
    assert [code["function"] for code in run.report["findings"][0]["changed_code"]] == ["work"]
    assert run.stderr.index("LARGER in lib 1.1") > run.stderr.index("NOT SAFE")


def test_a_profile_goes_on_while_python_waits_for_its_program(tool, releases):
    releases((1, 0), (1, 200), pause=0.1)
    pipe = '"$DRIFTBISECT_OUTPUT/job.py"'
    late = f"--run=mkfifo {pipe}; (sleep 0.7; cat job.py > {pipe}) & python {pipe}; rm {pipe}"
    run = tool("compare", "0.txt", "1.txt", "--cost", late, "--python", PYTHON)
    assert [code["function"] for code in run.report["findings"][0]["changed_code"]] == ["work"]


@pytest.mark.parametrize(
    ("hours", "options", "code", "kinds"),
    [(1.05, [], 0, []), (1.05, ["--cost-limit=2%"], 1, ["slower"]), (0.5, [], 0, ["better"])],
)
def test_the_limit_decides_and_faster_is_green(tool, releases, hours, options, code, kinds):
    releases((1, 0), (hours, 0))
    run = tool("compare", "0.txt", "1.txt", *COST, "--no-blame", *options)
    assert (run.code, [kind for kind, _ in differences(run)]) == (code, kinds)
    assert [cost["case"] for cost in run.report["costs"]] == ["cost[memory]", "cost[time]"]


@pytest.mark.parametrize(
    "command", [["compare", "0.txt", "1.txt"], ["bisect", "lib", "1.0", "1.1"]]
)
def test_too_noisy_is_no_answer(tool, releases, github, tmp_path, command):
    releases((1, 0), (1, 0))
    tool.env["HF_HOME"] = str(tmp_path)  # a cache, where the runs may count themselves
    count = f"file = open('{tmp_path}/runs', 'a'); file.write('x')"
    tool.write("job.py", f"import lib\n{count}\nlib.work(1 + file.tell() % 3)")
    run = tool(*command, *COST, "--cost-runs=3")
    assert (run.code, run.findings) == (3, [])
    assert "too noisy to tell" in run.report["error"] and "SAFE" not in run.stdout


def test_a_job_that_now_fails_is_worse_and_no_more(tool, releases):
    releases((1, 0), (1, "None"))
    run = tool("compare", "0.txt", "1.txt", *COST, "--no-blame")
    assert [(one["case"], one["kind"]) for one in run.report["differences"]] == [("run", "worse")]


def test_a_bisect_names_a_release_for_each_cost(tool, releases):
    releases((1, 0), (1, 0), (2, 0), (2, 100), (4, 100))
    run = tool("bisect", "lib", "1.0", "1.4", *COST)
    found = [(one["after"], one["cases"]) for one in run.report["findings"]]
    assert found == [("1.2", ["cost[time]"]), ("1.3", ["cost[memory]"]), ("1.4", ["cost[time]"])]


def test_small_steps_blame_no_release(tool, releases):
    releases((1, 0), (1.07, 0), (1.14, 0))
    run = tool("bisect", "lib", "1.0", "1.2", *COST)
    assert (run.code, run.findings) == (3, []) and "small steps" in run.report["error"]


def test_a_scan_finds_a_slowdown_that_comes_and_goes(tool, releases):
    releases((1, 0), (2, 0), (1, 0))
    run = tool("scan", "lib", "1.0", "1.2", *COST)
    assert run.findings == [("lib", "regression", "1.0", "1.1"), ("lib", "fix", "1.1", "1.2")]
    assert "FASTER in lib 1.2" in run.stdout


def test_a_config_key_is_blamed(tool, releases):
    releases((1, 0))
    read = "json.load(open(os.environ['DRIFTBISECT_CONFIG']))"
    tool.write("job.py", f"import json, lib, os\nlib.work({read}['hours'])")
    tool.write("good.json", json.dumps({"hours": 1, "other": 1}))
    tool.write("bad.json", json.dumps({"hours": 2, "other": 2}))
    run = tool("blame", "good.json", "bad.json", *COST, "--with=lib")
    assert run.code == 0 and "SLOWER by the key hours" in run.stdout


def test_a_commit_is_blamed(tool, releases):
    releases((1, 0))
    commit(tool.folder, {"requirements.txt": b"lib==1.0", "job.py": b"import lib\nlib.work(1)"})
    git(tool.folder, "tag", "good")
    guilty = commit(tool.folder, {"job.py": b"import lib\nlib.work(2)"})
    commit(tool.folder, {"note": b""})
    assert f"SLOWER by commit {guilty[:9]}" in tool("bisect", ".", "good", "main", *COST).stdout


def test_the_watch_opens_an_issue_and_closes_it(tool, releases, github):
    releases((1, 0), (2, 0), (1, 0))
    tool.env |= github.env
    states = []
    for day in (1, 2, 3):
        assert tool("watch", "lib", "--as-of", f"2024-02-{day:02}", *COST).code == 0
        states.append([(issue["title"], issue["state"]) for issue in github.issues])
    assert states == [[], [("SLOWER in lib 1.1", "open")], [("SLOWER in lib 1.1", "closed")]]


def test_a_cell_judges_cost_beside_metrics_and_accepts_it(tool, releases):
    releases((1, 0), (2, 0))
    cell = """[cells.gate]
compare = "requirements.txt"
run = "python job.py"
metric = ["loss"]
cost = true
[[accepted]]
package = "lib"
release = "1.1"
reason = "worth it"
"""
    job = b"import lib\nlib.work()\nprint('loss=1.0')"
    commit(tool.folder, {"requirements.txt": b"lib==1.0", "job.py": job})
    tool.write("requirements.txt", "lib==1.1")
    tool.write("version_matrix.toml", cell)
    run = tool("matrix", "--python", PYTHON)
    (found,) = run.report["differences"]
    assert (run.code, found["kind"], found["accepted"]) == (0, "slower", "worth it")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bisect", "lib", "1.0", "1.1", "--cost"], "needs a command to --run"),
        (["bisect", "lib", "1.0", "1.1", "--cost-runs=5"], "need --cost"),
        (["bisect", "lib", "1.0", "1.1", *COST, "--tiny"], "cannot go with --tiny"),
        (["bisect", "lib", "1.0", "1.1", *COST, "--parallel=2"], "cannot go with --parallel"),
        (["bisect", "lib", "1.0", "1.1", *COST, "--slurm="], "cannot go with --slurm"),
        (["check", "lib==1.0", *COST], "needs two stacks"),
    ],
)
def test_what_cannot_be_measured_is_refused(tool, releases, arguments, message):
    releases((1, 0), (1, 0))
    run = tool(*arguments)
    assert run.code == 2 and message in run.stderr
