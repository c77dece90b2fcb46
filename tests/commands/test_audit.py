from xml.etree import ElementTree

from driftbisect.known_bugs import bug_list
from support import git

LOCK = """
version = 1
requires-python = ">=3.10"

[[package]]
name = "project"
version = "1"
source = { virtual = "." }
dependencies = [{ name = "six" }]

[[package]]
name = "six"
version = "1.16.0"
source = { registry = "https://example.invalid/simple" }
"""


def test_a_bad_release_is_named_with_its_fix(tool):
    tool.write("requirements.txt", "deepspeed==0.18.0\n")
    tool.write("ds.json", '{"zero_optimization": {"stage": 2}}')
    run = tool("audit", "requirements.txt", "--ds-config", "ds.json")
    assert (run.code, run.stdout[:6]) == (1, "FOUND:")
    assert "in deepspeed 0.17.6 to 0.18.2; fixed in 0.18.3" in run.stdout
    found = {bug["id"]: bug for bug in run.report["advisories"]}
    assert found["zero2-accumulation"]["fixed_in"] == "0.18.3"
    assert all(2 in (bug_list.load().bugs[name].needs.stage or [2]) for name in found)


def test_what_was_not_read_is_named_in_the_verdict_and_in_junit(tool):
    tool.write("uv.lock", LOCK)
    tool.write("zero.yaml", "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 2}\n")
    run = tool("audit", "uv.lock", "--accelerate-config", "zero.yaml")
    assert (run.code, run.report["verdicts"][0]["safe"]) == (0, False)
    assert run.stdout.splitlines()[0] == (
        "NOT KNOWN: no bug was found, but some were not ruled out for deepspeed, accelerate, torch"
    )
    tests = ElementTree.parse(run.out / "junit.xml").iter("testcase")
    assert {test.get("name"): test[0].tag for test in tests} == {
        "verdict": "error",
        **dict.fromkeys(["deepspeed", "accelerate", "torch"], "skipped"),
    }


def test_ignored_bugs_do_not_count_and_a_misspelt_id_is_refused(tool):
    tool.write("uv.lock", LOCK.replace("six", "datasets").replace("1.16.0", "3.0.0"))
    assert tool("audit", "uv.lock").code == 1
    run = tool("audit", "uv.lock", *(f"--ignore={name}" for name in bug_list.load().of("datasets")))
    assert (run.code, run.stdout.splitlines()[0]) == (0, "No known bug applies")
    misspelt = tool("audit", "uv.lock", "--ignore", "zero2-acumulation")
    assert misspelt.code == 2 and "zero2-accumulation" in misspelt.stderr


def test_an_upgrade_is_red_for_what_it_brings_in_and_lists_what_it_mends(tool):
    tool.write("requirements.txt", "deepspeed==0.17.5\n")
    git.git(tool.folder, "init")
    git.git(tool.folder, "add", ".")
    git.git(tool.folder, "commit", "--message=base")
    tool.write("requirements.txt", "deepspeed==0.17.6\n")
    tool.write("added.txt", "transformers==4.47.0\n")
    run = tool("audit", "requirements.txt", "added.txt", "--since", "HEAD")
    found = {bug["id"]: bug["package"] for bug in run.report["advisories"]}
    assert (run.code, set(found.values())) == (1, {"deepspeed"})
    assert "zero2-accumulation" in found

    back = tool("audit", "HEAD:requirements.txt", "--since", "requirements.txt")
    assert (back.code, [bug["id"] for bug in back.report["mended"]]) == (0, list(found))
    assert "MENDED zero2-accumulation" in back.stdout


def test_a_bug_of_cost_is_named_with_its_ratio(tool):
    tool.write("old.txt", "datasets==3.2.0\n")
    tool.write("new.txt", "datasets==3.3.0\n")
    run = tool("audit", "new.txt", "--since", "old.txt")
    found = {bug["id"]: bug for bug in run.report["advisories"]}
    assert (run.code, found["filter-slow"]["fixed_in"]) == (1, "3.3.1")
    assert found["filter-slow"]["summary"].startswith("SLOWER, 26 times in one job: filter()")
