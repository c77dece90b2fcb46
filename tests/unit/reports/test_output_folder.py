"""The output folder may hold the user's files, and none of them is ever lost."""

import hashlib
import json
import shutil
import tarfile

import pytest

from driftbisect.model.finding import Change, Finding
from driftbisect.model.report import Report
from driftbisect.reports import output_folder
from driftbisect.util import own_files
from driftbisect.util.errors import UsageError

LOG = "logs/probe1-1-p-run.log"
OURS = ["report.md", "report.html", "junit.xml", "upstream-issue-1.md", LOG]


def run(out, meanwhile=lambda: None, killed=False):
    curve = {"case": "run", "outcome": "crash", "log": "output", "series": {"loss": [1.0]}}
    report = Report(command="check", probes=[{"name": "p", "results": [curve]}])
    change = Change(before=curve, after=curve)
    report.findings = [Finding(name="lib", kind="fix", before="1", after="2", changes=[change])]
    report.findings[0].cases = ["run"]
    output_folder.prepare(out)
    meanwhile()
    output_folder.add(report, report.probes[0].results.pop(), out)
    if not killed:
        output_folder.write(report, out)
    return report


def names(out):
    return sorted(str(file.relative_to(out)) for file in out.rglob("*") if file.is_file())


def put(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")


@pytest.mark.parametrize("killed", [False, True])
def test_the_last_run_is_cleared_and_nothing_else(tmp_path, killed):
    mine = ["logs/probe9-1-x.log", "tensorboard/p/run/events.out.tfevents.1", "upstream-issue-7.py"]
    for name in mine:
        put(tmp_path / name)
    run(tmp_path, killed=killed)
    output_folder.prepare(tmp_path)
    assert names(tmp_path) == mine


@pytest.mark.parametrize("name", [*OURS, "logs", "tensorboard"])
def test_a_file_in_the_way_stays_through_several_runs(tmp_path, name):
    put(tmp_path / name)
    run(tmp_path)
    first = len(names(tmp_path))
    report = run(tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    assert (tmp_path / report.probes[0].results[0].log_file).read_text() == "output"
    assert len(names(tmp_path)) == first


@pytest.mark.parametrize("name", OURS)
def test_a_file_of_ours_that_was_edited_stays(tmp_path, name):
    run(tmp_path)
    put(tmp_path / name)
    run(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("target_exists", [False, True])
def test_nothing_is_written_through_a_link(tmp_path, target_exists):
    out, target = tmp_path / "out", tmp_path / "notes"
    out.mkdir()
    (out / "report.md").symlink_to(target)
    if target_exists:
        put(target)
    report = run(out)
    assert (out / "report.md").is_symlink()
    assert target.read_text() == "mine" if target_exists else not target.exists()
    assert "report-2.md" in report.notes[0].text


def test_the_report_of_another_program_is_refused_before_any_work(tmp_path):
    (tmp_path / "report.json").write_text('{"command": "train", "accuracy": 0.9}')
    with pytest.raises(UsageError, match="not written by driftbisect"):
        output_folder.prepare(tmp_path)
    assert names(tmp_path) == ["report.json"]


def test_a_file_that_appears_during_the_run_costs_neither_it_nor_the_run(tmp_path):
    run(tmp_path, meanwhile=lambda: put(tmp_path / "report.json"))
    assert (tmp_path / "report.json").read_text() == "mine"
    assert json.loads((tmp_path / "report-2.json").read_text())["command"] == "check"


def test_the_folder_may_be_removed_during_the_run(tmp_path):
    run(tmp_path / "out", meanwhile=lambda: shutil.rmtree(tmp_path / "out"))
    assert {*OURS, "report.json"} <= set(names(tmp_path / "out"))


def test_a_report_can_be_written_twice(tmp_path):
    report = run(tmp_path)
    first = len(names(tmp_path))
    output_folder.write(report, tmp_path)
    assert (len(names(tmp_path)), report.notes) == (first, [])


def test_the_files_of_a_run_with_no_list_are_archived(tmp_path):
    run(tmp_path)
    (tmp_path / own_files.LIST).unlink()
    earlier = names(tmp_path)
    put(tmp_path / "report.md")
    put(tmp_path / "tensorboard/llama/0/events.out.tfevents.1")
    output_folder.prepare(tmp_path)
    assert names(tmp_path) == ["earlier-run.tar", "tensorboard/llama/0/events.out.tfevents.1"]
    with tarfile.open(tmp_path / "earlier-run.tar") as archive:
        assert sorted(archive.getnames()) == earlier
        assert archive.extractfile("report.md").read() == b"mine"


def test_the_list_reaches_no_file_outside_the_folder(tmp_path):
    put(tmp_path / "notes")
    (tmp_path / "out").mkdir()
    digest = hashlib.sha256(b"mine").hexdigest()
    (tmp_path / "out" / own_files.LIST).write_text(
        f"{digest}  ../notes\n{digest}  {tmp_path}/notes"
    )
    output_folder.prepare(tmp_path / "out")
    assert (tmp_path / "notes").exists()
