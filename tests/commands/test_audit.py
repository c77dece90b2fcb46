import json

import pytest

from driftbisect.known_bugs import bug_list

ACCUMULATION = "zero2-accumulation"


def audit(tool, line, *options):
    tool.write("requirements.txt", f"{line}\n")
    return tool("audit", "requirements.txt", *options)


def found(run):
    return {advisory["id"]: advisory for advisory in run.report["advisories"]}


def notes(run):
    return json.dumps(run.report["notes"])


@pytest.mark.parametrize("pin", ["==0.18.0", "==0.18.0+cu121", ">=0.17,<0.18.3"])
def test_a_bad_release_is_named_with_its_fix(tool, pin):
    run = audit(tool, f"deepspeed{pin}")
    assert run.code == 1
    assert found(run)[ACCUMULATION]["fixed_in"] == "0.18.3"
    assert "in deepspeed 0.17.6 to 0.18.2; fixed in 0.18.3" in run.stdout


@pytest.mark.parametrize("version", ["0.17.5", "0.18.3"])
def test_its_neighbours_are_not(tool, version):
    assert ACCUMULATION not in found(audit(tool, f"deepspeed=={version}"))


@pytest.mark.parametrize(("stage", "is_reached"), [(2, True), ("auto", True), (3, False)])
def test_a_deepspeed_file_keeps_only_what_reaches_it(tool, stage, is_reached):
    tool.write("ds.json", json.dumps({"zero_optimization": {"stage": stage}}))
    run = audit(tool, "deepspeed==0.18.0", "--ds-config", "ds.json")
    assert (ACCUMULATION in found(run)) == is_reached


def test_an_accelerate_file_without_deepspeed_meets_none_of_its_bugs(tool):
    tool.write("ddp.yaml", "distributed_type: MULTI_GPU\nnum_processes: 2\n")
    run = audit(tool, "deepspeed==0.18.0", "--accelerate-config", "ddp.yaml")
    assert (run.code, found(run)) == (0, {})
    assert run.report["verdicts"][0]["safe"]


def test_a_bug_can_be_ignored_and_a_misspelt_id_is_refused(tool):
    everything = found(audit(tool, "deepspeed==0.18.0")).keys()
    rest = found(audit(tool, "deepspeed==0.18.0", "--ignore", ACCUMULATION)).keys()
    assert everything - rest == {ACCUMULATION}
    misspelt = audit(tool, "deepspeed==0.18.0", "--ignore", "zero2-acumulation")
    assert misspelt.code == 2
    assert ACCUMULATION in misspelt.stderr


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("deepspeed==99.0", "newer than the list"),
        ("deepspeed>=99.0", "no release that the list knows"),
        ("deepspeed @ git+https://example.com/DeepSpeed@abc", "a commit or a file"),
        ("six==1.16.0", "has no release of"),
    ],
)
def test_silence_is_not_called_safety(tool, line, note):
    run = audit(tool, line)
    assert (run.code, run.report["verdicts"][0]["safe"]) == (0, False)
    assert run.stdout.startswith("NOT KNOWN")
    assert note in notes(run)


def test_a_date_stands_for_the_releases_that_were_newest_then(tool):
    assert ACCUMULATION in found(tool("audit", "2025-10-15"))
    assert ACCUMULATION not in found(tool("audit", "2025-09-01"))


def test_the_list_names_only_cases_that_exist(tool):
    listed = {line.split()[0] for line in tool("list").stdout.splitlines()}
    assert {
        case.id for bug in bug_list.load().bugs.values() for case in bug.cases
    } - listed == set()
