"""The rule that says where two traced runs part, on traces that are written out here."""

import math

import pytest

from driftbisect.model.report import Report
from driftbisect.reports.html import page
from driftbisect.workloads.command.tracing import description, job_trace
from driftbisect.workloads.command.tracing.comparison import RunComparison
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key, Record

# In the order of execution: kind, name and part.
STEP = [
    ("input", "", "input_ids"),
    ("output", "block.attention", "0"),
    ("output", "block", "0"),
    ("output", "", "logits"),
    ("gradient", "block.attention.weight", ""),
    ("total gradient", "block.attention.weight", ""),
    ("update", "block.attention.weight", ""),
]
DATA, ATTENTION, BLOCK, MODEL, GRADIENT, TOTAL, UPDATE = range(len(STEP))


def trace(off=None, dtype="float32", step=STEP):
    """`off` gives the relative error of some tensors, by their position."""
    records = {}
    for position, (kind, name, part) in enumerate(step):
        value = 1 + (off or {}).get(position, 0.0)
        record = Record(position, (100,), dtype, (value, 0.0, value), facts={"group": "1.1"})
        if kind == "input":
            record = Record(position, (100,), "int64", checksum=hash(value))
        records[Key("0-0", 1, kind, name, part, 0)] = record
    return JobTrace([], records)


def place(new, old=None, noise=None):
    found = description.distance(TracePair(old or trace(), new, noise or {})).divergence
    return found and (found.phase, found.module)


def from_on(position, error=0.1):
    return dict.fromkeys(range(position, len(STEP)), error)


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        (DATA, ("data", None)),
        (ATTENTION, ("forward", "block.attention")),
        (MODEL, ("forward", None)),
        (GRADIENT, ("backward", "block.attention")),
        (UPDATE, ("update", "block.attention")),
    ],
)
def test_the_first_tensor_that_differs_is_named(position, expected):
    assert place(trace(from_on(position))) == expected


def test_a_value_that_is_no_longer_finite_differs():
    assert place(trace(from_on(BLOCK, math.nan))) == ("forward", "block")


def test_rounding_may_grow_but_not_jump():
    growing = {ATTENTION: 5e-6, BLOCK: 3e-5, MODEL: 2e-4, GRADIENT: 1e-3, TOTAL: 1e-3, UPDATE: 0.1}
    assert place(trace(growing)) is None
    assert place(trace(growing | {BLOCK: 2e-4})) == ("forward", "block")


def test_half_precision_has_a_wider_floor():
    assert place(trace(from_on(ATTENTION, 0.01), "bfloat16"), trace(dtype="bfloat16")) is None


def test_a_gap_that_is_gone_again_is_only_noted():
    for off in ({ATTENTION: 1.0}, {GRADIENT: 3.0}):
        comparison = TracePair(trace(), trace(off), {})
        assert description.distance(comparison).divergence is None
        assert "no effect on the job's results" in description.notes(comparison)[0]
    assert place(trace({BLOCK: 1.0} | from_on(TOTAL))) == ("backward", "block.attention")


def test_a_hidden_output_is_the_cause_of_its_own_parameters_gradient():
    assert place(trace({ATTENTION: 1.0} | from_on(GRADIENT))) == ("forward", "block.attention")


def test_a_small_fault_that_fades_does_not_pass_for_growing_rounding():
    fading = {ATTENTION: 2e-4, BLOCK: 9e-6, MODEL: 5e-5, GRADIENT: 1e-4, TOTAL: 1e-4}
    assert place(trace(fading)) == ("forward", "block.attention")


def test_two_tensors_that_overflow_excuse_nothing():
    overflow = dict.fromkeys([GRADIENT, TOTAL, UPDATE], math.inf)
    new = trace(from_on(ATTENTION) | overflow)
    assert place(new, trace(overflow)) == ("forward", "block.attention")


def test_the_jobs_own_noise_is_no_divergence():
    noise = dict.fromkeys(trace().records, 0.05)
    assert place(trace(from_on(ATTENTION)), noise=noise) is None
    assert place(trace(from_on(ATTENTION, 0.5)), noise=noise) == ("forward", "block.attention")


def test_what_only_one_run_has_is_named_and_never_called_equal():
    comparison = TracePair(trace(step=STEP[1:]), trace(from_on(TOTAL)), {})
    assert "the data" not in description.distance(comparison).divergence.equal_before
    assert "1 tensor of the data" in description.notes(comparison)[0]


def test_a_run_that_stands_still_where_the_other_went_on_is_not_judged(monkeypatch):
    runs = {
        "ends": JobTrace([], trace().records, exited=frozenset(["0-0"])),
        "hangs": JobTrace([job_trace.STALLED], trace().records),
    }
    monkeypatch.setattr(job_trace, "stored", runs.get)
    assert "may hang" in RunComparison(("ends", "hangs"), {}, None, None).distance.reason
    assert RunComparison(("hangs", "hangs"), {}, None, None).distance.ratio == 0


def test_the_page_draws_each_module_and_keeps_its_name_as_text(tmp_path):
    step = [(kind, name.replace("block", "<b>"), part) for kind, name, part in STEP]
    pair = TracePair(trace(step=step), trace(from_on(ATTENTION), step=step), {})
    found = description.distance(pair)
    page.write(Report(command="bisect", divergence=found.divergence), tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert html.count("<rect") == len(found.divergence.cells) == 6
    assert html.count('class="bad first"') == 1
    assert "<b>" not in html
