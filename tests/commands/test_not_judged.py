"""What was not judged never ends as a success, and a verdict does not wait for blame."""

import json
from xml.etree import ElementTree

import pytest

from support import git, toy
from support.tool import eventually

KNOWN = """
[[known_failures]]
cases = "run"
versions = ["lib"]
signature = "{}"
link = ""
"""
CELLS = "[cells.upgrade]\ncompare = 'new.txt'\n[cells.pinned]\npins = ['lib==1.1']\n"


@pytest.fixture
def upgrade(tool, index):
    def write(values, job):
        index.series("lib", values)
        tool.write("job.py", f"import lib\n{job}")
        tool.write("old.txt", "lib==1.0")
        tool.write("new.txt", f"lib==1.{len(values) - 1}")
        return "--run", "python job.py"

    return write


def test_no_command_succeeds_where_everything_crashes_before_it_computes(tool, upgrade):
    job = upgrade([0, 0], "import forgotten")
    tool.write("version_matrix.toml", CELLS + KNOWN.format("exit 1, ModuleNotFoundError"))
    tool.write("new.txt", "lib==1.0")
    git.commit(tool.folder)
    tool.write("new.txt", "lib==1.1")
    for command in [
        ("compare", "old.txt", "new.txt"),
        ("bisect", "lib", "1.0", "1.1"),
        ("scan", "lib", "1.0", "1.1"),
        ("blame", "old.txt", "new.txt"),
        ("watch", "lib"),
        ("check", "lib==1.1"),
        ("matrix", "upgrade"),
        ("matrix", "pinned"),
    ]:
        run = tool(*command, *job)
        errors = ElementTree.parse(run.out / "junit.xml").getroot().get("errors")
        assert (command, run.code, errors != "0") == (command, 3, True)


def test_crashes_of_two_kinds_are_no_success_either(tool, upgrade):
    job = upgrade(["1 / 0", "{}[0]"], "eval(lib.VALUE)")
    run = tool("bisect", "lib", "1.0", "1.1", *job)
    assert (run.code, run.findings) == (3, [("lib", "change", "1.0", "1.1")])


def test_a_case_that_crashes_on_both_stacks_is_named_in_every_report(tool, upgrade):
    upgrade([{"b": None}] * 2, "")
    check = toy.CHECK.replace("import VALUE", "import VALUE\n        VALUE.get(self.name, 1) + 1")
    run = tool("compare", "old.txt", "new.txt", *toy.install(tool, check))
    assert (run.code, run.stdout.startswith("SAFE: no difference in 1 case ")) == (0, True)
    assert [found["case"] for found in run.report["not_judged"]] == ["toy[b]"]
    texts = [run.stdout, *((run.out / f"report.{kind}").read_text() for kind in ("md", "html"))]
    assert all("Not judged: 1 case failed alike" in text for text in texts)
    junit = ElementTree.parse(run.out / "junit.xml")
    assert junit.find(".//testcase[@name='toy[b]']/skipped") is not None


def test_a_second_failure_of_a_job_shows_behind_a_known_one(tool, upgrade):
    job = upgrade(["no clipping", "no weights"], "assert False, lib.VALUE")
    first = tool("check", "lib==1.0", *job).results[0]["signature"]
    tool.write("version_matrix.toml", KNOWN.format(first))
    assert [tool("check", pin, *job).code for pin in ("lib==1.0", "lib==1.1")] == [0, 1]


def test_a_red_verdict_outlives_a_kill_during_blame(tool, upgrade):
    # Only blame runs the release in the middle.
    wait = "if lib.VALUE is None: open('blaming', 'w'); __import__('time').sleep(60)"
    job = upgrade([1, None, 0], f"{wait}\nassert lib.VALUE")
    process = tool.start("compare", "old.txt", "new.txt", *job)
    eventually((tool.folder / "blaming").exists)
    process.kill()
    run = tool.finish(process)
    assert "NOT SAFE: 1 case got worse" in run.stderr
    report = json.loads((run.out / "report.json").read_text())
    assert (report["exit_code"], report["verdicts"][0]["safe"]) == (1, False)


USES = "def scale(x):\n    return 2 * x"


@pytest.fixture
def bump(tool, index):
    """Upgrade a package that is built on torch, and one that is not."""
    index.add("torch", "1.0")
    for version in ("1.0", "1.1"):
        index.add("kernels", version, USES, requires=["torch"])
        index.add("tables", version, USES)
        tool.write(f"{version}.txt", f"kernels=={version}\ntables=={version}")

    def run(code, *options):
        return tool("compare", "1.0.txt", "1.1.txt", "--run", f"python -c '{code}'", *options)

    return run


def test_a_package_that_computes_must_run_or_be_waived(bump):
    imported = bump("import kernels")
    assert (imported.code, imported.stdout.startswith("NOT TESTED: kernels changed")) == (3, True)
    assert [
        (e["package"], e["before"], e["after"], e["exercised"]) for e in imported.report["coverage"]
    ] == [
        ("kernels", "1.0", "1.1", False),
        ("tables", "1.0", "1.1", False),
    ]
    junit = ElementTree.parse(imported.out / "junit.xml")
    assert junit.find(".//testcase[@name='package kernels']/error") is not None

    waived = bump("import kernels", "--untested", "Kernels")
    assert (waived.code, "Changed and not run, but waived: kernels" in waived.stdout) == (0, True)

    used = bump("import kernels; kernels.scale(1)")
    assert (used.code, "Changed and run: kernels" in used.stdout) == (0, True)
    assert "not a package that computes: tables" in used.stdout
