import json
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from driftbisect.model.report import Probe, Report
from driftbisect.model.result import Result
from driftbisect.reports import markdown, output_folder
from driftbisect.util.redact import clean

HOSTILE = "<img src=x> ``` | **b** [a](http://b) @someone #1 \x1b[31m\x00 ]]> &amp;"


def written(out, *results, **fields):
    report = Report(command="check", probes=[Probe(name="p")], **fields)
    output_folder.prepare(out)
    for result in results:
        output_folder.add(report, result, out)
    output_folder.write(report, out)
    return ElementTree.parse(out / "junit.xml").getroot()


def test_junit_counts_each_outcome(tmp_path):
    outcomes = ["pass", "mismatch", "crash", "hang", "skip"]
    root = written(tmp_path, *(Result(case=outcome, outcome=outcome) for outcome in outcomes))
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("5121")


def test_a_run_with_no_answer_is_red_in_junit(tmp_path):
    assert written(tmp_path, error="the index is down").get("errors") == "1"


def test_hostile_text_stays_text(tmp_path):
    result = Result(case=f"../{HOSTILE}", outcome="crash", message=HOSTILE, log=HOSTILE)
    root = written(tmp_path, result, title=HOSTILE, error=HOSTILE)
    assert root.find(".//error").text == clean(HOSTILE)
    html = MarkdownIt().enable("table").render((tmp_path / "report.md").read_text())
    assert not any(tag in html for tag in ("<img", "<strong>b", "<a "))
    assert html.count("<td>") == 8
    (saved,) = json.loads((tmp_path / "report.json").read_text())["probes"][0]["results"]
    assert (tmp_path / saved["log_file"]).parent == tmp_path / "logs"


@given(st.text(alphabet="ab `*_[]()<>|&~#@!\\\n-"))
def test_escaped_text_renders_as_itself(raw):
    (inline,) = MarkdownIt().parseInline(markdown.text(raw))
    assert {token.type for token in inline.children} <= {"text"}
    shown = "".join(token.content for token in inline.children)
    assert shown.replace("\u200b", "") == " ".join(raw.split())
