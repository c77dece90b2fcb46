"""Small changes to a job in bf16: each wrong one is found and placed, and no harmless one is."""

import pytest

from driftbisect.model.judgement import NotJudged
from driftbisect.workloads.command.tracing import job_trace, rules
from support.traced import records

pytestmark = pytest.mark.real

# The step, the phase, and some of the message.
WRONG = {
    "rates_rounded": (1, "forward", "in positions: rounding error"),
    "scale_in_half": (1, "forward", "in scale: rounding error"),
    "gradient_rounded": (1, "backward", "rounding error of total gradient"),
    "saved_rounded": (9, "save", "rounding error of saved"),
    "norm_epsilon": (1, "forward", "in layers.0.norm"),
    "gelu_by_tanh": (1, "forward", "in layers.0.mlp.1"),
    "padded_logits": (1, "forward", "shape of output"),
    "mean_of_means": (1, "forward", "the loss"),
    "label_smoothing": (1, "forward", "the loss"),
    "clipped": (1, "update", "max_grad_norm of"),
    "no_decay": (1, "update", "weight_decay of"),
    "coupled_decay": (1, "update", "AdamW -> Adam"),
    "adam_epsilon": (1, "update", "1e-08 -> 1e-07"),
    "momentum": (1, "update", "statistics.running_mean"),
    "wider_weights": (1, "init", "distribution of layers.0.mlp.2.weight"),
    "same_order": (5, "data", "input 0"),
    "late_rate": (7, "update", "lr of"),
    "other_in_evaluation": (9, "forward", "eval output"),
    "batch_dropped": (9, "data", "for evaluation, 4 -> 3"),
    "saved_in_half": (9, "save", "float32 -> bfloat16"),
    "not_saved": (9, "save", "layers.1.q.weight, not saved"),
}
HARMLESS = [
    *("rates_by_exp", "attention_by_einsum", "recomputed", "loss_by_mean", "two_groups"),
    *("built_in_another_order", "tied_saved_once", "evaluated_twice"),
]
# The rules that each change breaks, and its ranks.
BREAKS = {
    "last_micro_batch_only": ({"gradient"}, 1),
    "never_zeroed": ({"gradient"}, 1),
    "phantom_step": ({"update"}, 1),
    "left_out": ({"moves"}, 1),
    "frozen_decays": ({"frozen"}, 1),
    "untied": ({"tied"}, 1),
    "no_reduce": ({"gradient", "replicas"}, 2),
    "same_data": ({"data"}, 2),
}


@pytest.fixture(scope="module")
def good(forked_jobs):
    return forked_jobs.run("small.py")


@pytest.mark.parametrize("change", WRONG)
def test_a_wrong_change_is_placed_and_no_side_is_taken(forked_jobs, good, change):
    found = forked_jobs.compare(good, forked_jobs.run("small.py", change)).distance
    step, phase, words = WRONG[change]
    assert found.ratio > 1 and words in found.message
    assert (found.divergence.step, found.divergence.phase, found.right_side) == (step, phase, None)


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_is_no_difference(forked_jobs, good, change):
    found = forked_jobs.compare(good, forked_jobs.run("small.py", change)).distance
    assert found.ratio <= 1, found.message


def test_an_evaluation_with_further_data_differs(forked_jobs, good):
    found = forked_jobs.compare(forked_jobs.run("small.py", "batch_dropped"), good).distance
    assert "for evaluation, 3 -> 4" in found.message


def test_a_fault_shows_behind_a_harmless_change_and_other_initial_weights(forked_jobs, good):
    changes = "attention_by_einsum", "built_in_another_order", "label_smoothing"
    comparison = forked_jobs.compare(good, forked_jobs.run("small.py", *changes))
    assert comparison.distance.divergence.tensor == "the loss"
    assert any("from equal weights" in note for note in comparison.notes)


def test_a_weight_that_is_loaded_wrongly_is_not_taken_for_a_random_one(forked_jobs):
    old, new = (forked_jobs.run("small.py", how) for how in ("loaded", "loaded_transposed"))
    found = forked_jobs.compare(old, new).distance.divergence
    assert (found.phase, found.tensor) == ("init", "layers.0.q.weight")


@pytest.mark.parametrize(("changes", "ranks"), [("", 1), ("", 2), ("sgd", 1)])
def test_a_healthy_job_is_judged_and_breaks_no_rule(forked_jobs, changes, ranks):
    result = forked_jobs.run("small.py", changes, ranks=ranks)
    assert (result.outcome, result.violations) == ("pass", [])
    assert set(result.rules_not_judged) == {"settings", *(["replicas", "data"] * (ranks == 1))}


@pytest.mark.parametrize("change", BREAKS)
def test_a_broken_rule_shows_in_one_run_and_says_which_side_is_wrong(forked_jobs, change):
    broken, ranks = BREAKS[change]
    good, bad = (forked_jobs.run("small.py", one, ranks=ranks) for one in ("", change))
    assert {violation.rule for violation in bad.violations} == broken
    assert forked_jobs.compare(good, bad).distance.right_side == "old"


@pytest.mark.parametrize("fault", ["last_micro_batch_only", "phantom_step", "loss_halved"])
def test_a_fix_is_better_only_if_it_explains_the_whole_difference(forked_jobs, good, fault):
    bad = forked_jobs.run("small.py", fault)
    assert forked_jobs.compare(bad, good).distance.right_side == "new"
    for other in ("label_smoothing", "no_decay", "same_order"):
        found = forked_jobs.compare(bad, forked_jobs.run("small.py", other)).distance
        assert (other, found.right_side, found.ratio > 1) == (other, None, True)


def test_a_release_that_rounds_less_is_better_unless_it_changes_more(forked_jobs, good):
    blunt = forked_jobs.run("small.py", "scale_in_half")
    assert forked_jobs.compare(blunt, good).distance.right_side == "new"
    found = forked_jobs.compare(blunt, forked_jobs.run("small.py", "saved_in_half")).distance
    assert (found.ratio > 1, found.right_side) == (True, None)


def test_a_release_that_mends_a_rule_and_scales_the_loss_wrongly_is_worse(forked_jobs):
    old, new = (forked_jobs.run("small.py", one) for one in ("phantom_step", "loss_halved"))
    found = forked_jobs.compare(old, new).distance
    assert found.right_side == "old" and "weighs its losses 0.5 times" in found.message


@pytest.mark.slow
def test_a_model_of_dtensors_can_be_moved_after_its_first_call(forked_library_jobs):
    result = forked_library_jobs.run("unusual.py", "moved_dtensor", ranks=2)
    assert (result.outcome, result.message) == ("pass", "")


@pytest.mark.slow
def test_steps_that_overflow_under_a_fused_optimizer_do_not_count(forked_library_jobs):
    forked_jobs = forked_library_jobs
    good, bad = (forked_jobs.run("small.py", "fp16", one) for one in ("", "norm_epsilon"))
    assert all(record.is_finite for _, record in records(good, "total gradient"))
    assert not all(record.is_finite for _, record in records(good, "gradient"))
    assert rules.judge(job_trace.stored(good.trace)).holds("update") and not good.violations
    assert forked_jobs.compare(good, bad).distance.divergence.module == "layers.0.norm"


@pytest.mark.slow
def test_rounding_that_grows_for_hundreds_of_steps_is_no_difference_and_hides_no_jump(forked_jobs):
    old = forked_jobs.run("small.py", "long")
    harmless = forked_jobs.run("small.py", "long", "attention_by_einsum")
    found = forked_jobs.compare(old, harmless).distance
    assert found.ratio <= 1, found.message
    jolted = forked_jobs.run("small.py", "long", "attention_by_einsum", "late_jolt")
    assert forked_jobs.compare(old, jolted).distance.divergence.step in (61, 62)


def test_complex_weights_are_seen_to_move(good):
    moves = [record for key, record in records(good, "update") if key.name == "phases"]
    assert len(moves) == 3 and all(any(record.sketch) for record in moves)


@pytest.mark.parametrize(
    ("way", "judged"),
    [
        ("gan", {"gradient", "update", "moves"}),
        ("closure", {"gradient", "update", "moves"}),
        ("line_search", {"gradient", "moves"}),
        ("frozen_in_turns", {"gradient", "update", "moves"}),
        ("moving_average", {"gradient", "update", "moves", "frozen"}),
        ("clipped_in_part", {"gradient", "update", "moves"}),
        ("clipped_by_value", {"moves"}),
        ("pure_bf16", {"gradient", "update", "moves"}),
        ("resumed", {"gradient", "update", "moves"}),
    ],
)
def test_a_healthy_job_of_an_unusual_shape_breaks_no_rule(forked_jobs, way, judged):
    result = forked_jobs.run("unusual.py", way)
    assert (result.outcome, result.message) == ("pass", "")
    assert set(rules.RULES) - set(result.rules_not_judged) == judged


def test_a_module_that_is_compiled_in_place_is_noted(forked_jobs):
    result = forked_jobs.run("unusual.py", "compiled_in_place")
    assert "Inside compiled modules" in job_trace.stored(result.trace).notes[0]


def test_a_job_that_cannot_run_in_float32_is_not_judged_within_rounding(forked_jobs):
    old, new = (forked_jobs.run("small.py", "needs_half", c) for c in ("", "attention_by_einsum"))
    found = forked_jobs.compare(old, new).distance
    assert isinstance(found, NotJudged) and "cannot be run in float32" in found.reason, (
        found.message
    )
    assert forked_jobs.compare(old, new, tolerance=0.02).distance.ratio <= 1
