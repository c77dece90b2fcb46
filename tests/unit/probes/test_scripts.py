import pytest

from driftbisect.model.finding import Change, Finding
from driftbisect.model.result import Result
from driftbisect.probes import script_text
from driftbisect.probes.scripts import shows
from driftbisect.reports import upstream_issue


@pytest.mark.parametrize(
    ("outcome", "signature", "log", "is_shown"),
    [
        ("mismatch", "weights off", "noise\nWRONG: weights off from step 1", True),
        ("mismatch", "weights off", "expected weights: [1]\nWRONG: loss off from step 1", False),
        ("mismatch", "weights off", "KeyError: 'weights'", False),
        ("crash", "KeyError in lib:step", "KeyError: 'a'\nCRASH", True),
        ("crash", "KeyError in lib:step", "NameError: a\nCRASH", False),
        ("crash", "exit 3", "CRASH: a process ended with exit 3", True),
        ("crash", "exit 3", "NameError: a\nCRASH: a process ended with exit 1", False),
        ("hang", "hang", "HANG: no answer in 60 s", True),
        ("hang", "hang", "ValueError: nothing to change", False),
    ],
)
def test_a_script_must_fail_as_its_case_did(outcome, signature, log, is_shown):
    assert shows(Result(case="a[]", outcome=outcome, signature=signature), log) == is_shown


def test_secrets_and_paths_are_masked_and_ordinary_code_is_not(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "sesame-opens-it")
    private = [
        "sesame-opens-it",
        "/home/ann/data.txt",
        "~/ann/data",
        "file:///mnt/ann",
        "A=b:/ann/lib",
    ]
    public = ["/dev/null", "https://example.org/a/b", "{folder}/group/a", "trained/checkpoint-2"]
    text = script_text.assemble("", "A title", [], f"a = {[*private, *public]}\nb = a[0]/a[1]/a[2]")
    assert "ann" not in text and "sesame" not in text
    assert all(part in text for part in [*public, "a[0] / a[1] / a[2]"])


@pytest.mark.parametrize(("lines", "is_embedded"), [(1000, True), (3000, False)])
def test_an_issue_fits_into_githubs_limit(lines, is_embedded):
    before, after = (Result(case="a[]", outcome=outcome) for outcome in ("pass", "mismatch"))
    finding = Finding(
        name="lib",
        kind="regression",
        cases=["a[]"],
        before="1",
        after="2",
        changes=[Change(before=before, after=after)],
        script="upstream-issue-1.py",
        script_text="a_long_name = another_long_name\n" * lines,
    )
    issue = upstream_issue.issue(finding)
    assert len(issue) < 65_536 and "Both stacks" in issue
    assert (finding.script_text in issue, finding.script in issue) == (is_embedded, not is_embedded)
