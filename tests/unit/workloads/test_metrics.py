import io
import json
from pathlib import Path

import pytest
import tqdm.std
from tensorboardX import SummaryWriter

from driftbisect.model.result import Result
from driftbisect.util.errors import UsageError
from driftbisect.workloads.command.metrics import NO_METRIC, Readings, parse

TRAINING = [f"step {step} loss={4 - step}.0" for step in (1, 2, 3)]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(metric, *lines, writes=lambda: None):
    readings, result = Readings(parse([metric])), Result(case="run", outcome="pass")
    for line in lines:
        readings.read_line(line)
    writes()
    readings.finish(result, Path("output").absolute())
    return result


def read(metric, *lines, **options):
    return run(metric, *lines, **options).metrics.series


def by_step(metric, *lines, **options):
    result = run(metric, *lines, **options)
    (name,) = result.metrics.series
    return dict(zip(result.metrics.steps[name], result.metrics.series[name], strict=True))


@pytest.mark.parametrize(
    "line",
    [
        "{'loss': 2.5, 'grad_norm': 1e-03, 'epoch': 0.1}",
        "{'loss': '2.5', 'grad_norm': '0.001'}",
        "{'loss': 2.5, 'grad_norm': tensor(0.0010, device='cuda:0')}",
        ' 50%|##   | 6/12 [00:00<00:00]\r{"loss": 2.5, "grad_norm": 0.001}',
        " 50%|##   | 6/12 [00:00<00:00]{'loss': 2.5, 'grad_norm': 0.001}",
        "step 3 loss=2.5 grad_norm: 0.001 eval_loss=9",
        " iteration 3/ 10 | lm loss: 2.500000E+00 | loss scale: 1.0 | grad norm: 0.001 |",
        "iter 3: loss 2.5000, grad_norm 0.001, time 120.5ms",
        '{"note": "loss=9", "metrics": {"loss": 2.5, "grad_norm": 1e-3}, "step": 3}',
    ],
)
def test_the_ways_in_which_commands_log(line):
    assert read("loss, grad_norm", line) == {"loss": [2.5], "grad_norm": [0.001]}


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        ("1,990  mfu: 31.00%", 1990),
        ("1,234,567.5,lr=1", 1234567.5),
        ("1_990", 1990),
        ("1.5k", 1500),
        ("2 M tokens/s", 2e6),
        ("31.5%", 31.5),
        ("500ms", 0.5),
        ("1.5 s", 1.5),
        ("2GiB(10%)", 2**31),
        ("4.00s/it", 0.25),
        ("2.5 (2.7)", 2.5),
        ("2.5 T=0.7", 2.5),
        ("2.5 100 samples", 2.5),
        ("7.", 7),
    ],
)
def test_separators_and_units(printed, value):
    assert read("rate", f"rate: {printed}") == {"rate": [value]}


@pytest.mark.parametrize(
    "printed", ["0,532", "2,5", "1.234,5", "1 990", "1:30", "1m30s", "1.2.3", "45/50"]
)
def test_a_number_that_could_be_misread_is_refused(printed):
    result = run("rate", f"rate: {printed}")
    assert (result.outcome, result.signature, result.metrics.series) == ("skip", NO_METRIC, {})
    assert f'not a plain number here:\n  "rate: {printed}"' in result.message


def test_nan_and_infinity_are_kept_as_such():
    assert read("loss", "{'loss': nan}", "{'loss': -inf}", "{'loss': 1}") == {
        "loss": [None, None, 1]
    }
    assert run("loss", *TRAINING, "step 4 loss=nan").message == "loss is NaN or infinite at step 4"


@pytest.mark.parametrize(
    "others",
    [
        ["config {'weights': {'loss': 1.0, 'aux': 0.01}}"],
        ['{"loss": 1.0, "lr": 0.1}'] * 2,
        ["{'lr': 0.1, 'loss': 1.0}"],
        ["Namespace(loss=1, steps=3)", "final loss: 7.0"],
        ["[eval] step 2 loss=9.0", "[eval] step 3 loss=8.0"],
        ["step 2 loss=9.0 (validation)", "step 3 loss=8.0 (validation)"],
        ['{"step": 2, "loss": 9, "split": "val"}', '{"step": 3, "loss": 8, "split": "val"}'],
        ["step 2 aux loss=9.0", "step 3 aux loss=8.0"],
        ["epoch 1 done, loss=9.0", "epoch 2 done, loss=8.0"],
        ["\r1/3 [00:01<00:01, loss=9]\r2/3 [00:01<00:01, loss=8]"],
    ],
)
def test_other_text_with_the_name_is_left_out_and_named(others):
    assert by_step("loss", *others, *TRAINING) == {1: 3, 2: 2, 3: 1}
    assert (
        run("loss", *others, *TRAINING)
        .metrics.sources["loss"]
        .startswith('3 values from the output, steps 1 to 3, as in "step 1 loss=3.0", and not from')
    )


def test_a_printed_config_does_not_join_the_printed_log():
    log = ["{'loss': 3.0, 'epoch': 0.5}", "{'loss': 2.0, 'grad_norm': 1.0, 'epoch': 1.0}"]
    assert read("loss", "{'lr': 0.1, 'loss': 1.0}", *log) == {"loss": [3, 2]}


def test_evaluation_is_read_when_it_is_asked_for():
    lines = ["step 1: train loss 3.0, val loss 5.0", "step 2: train loss 2.0, val loss 4.0"]
    assert read("loss,val_loss", *lines) == {"loss": [3, 2], "val_loss": [5, 4]}


@pytest.mark.parametrize(
    "lines",
    [
        [f"step {n} {model} loss={n}{len(model)}" for n in (1, 2) for model in ("actor", "critic")],
        ["config {'loss': 1.0}", "result: loss=2.0"],
        [*TRAINING, "step 3 loss=9.0"],
        ["loss=1ms", "loss=2MB"],
        [f"\r{n}/9 [00:01<00:01, loss={n}]" for n in (5, 6, 5, 6)],
    ],
)
def test_what_is_ambiguous_is_refused_with_its_lines_and_a_remedy(lines):
    result = run("loss", *lines)
    _, *shown, remedy = result.message.splitlines()
    assert (result.signature, len(shown)) == (NO_METRIC, 2)
    assert all(any(line.strip() in quote for line in lines) for quote in shown)
    assert "regular expression" in remedy


@pytest.mark.parametrize(
    "lines",
    [
        ["step 1 loss=3", "step 2 loss=2", "step 1 loss=3", "step 2 loss=2"],
        ["step 1 loss=4", "step 2 loss=3", "step 1 loss=2", "step 2 loss=1"],
        ["step 1 loss=4step 1 loss=2", "step 2 loss=1step 2 loss=3"],
        [f"[rank{r}] step {n} loss={5 - n - 2 * r}" for r in (1, 0) for n in (1, 2)],
        ["epoch 0 step 1 loss=3", "epoch 1 step 1 loss=2"],
    ],
)
def test_ranks_and_epochs_give_one_value_for_each_step(lines):
    assert by_step("loss", *lines) == {1: 3, 2: 2}


def test_a_progress_bar_does_not_double_the_log():
    assert read("loss", "3/9 loss=2.49", "{'loss': 2.5}", "3/9 loss=2.49") == {"loss": [2.5]}


@pytest.mark.parametrize("style", ["iterate", "iterate quietly", "update first", "update last"])
def test_a_real_progress_bar_gives_the_same_values_at_any_speed(monkeypatch, style):
    def drawn(seconds_a_step):
        clock, screen = [0.0], io.StringIO()
        monkeypatch.setattr(tqdm.std, "time", lambda: clock[0])
        with tqdm.std.tqdm(range(60), file=screen, miniters=1) as bar:
            for step in bar if style.startswith("iterate") else range(60):
                clock[0] += seconds_a_step
                if style == "update first":
                    bar.update()
                bar.set_postfix(loss=100 - step, refresh=style != "iterate quietly")
                if style == "update last":
                    bar.update()
        return by_step("loss", screen.getvalue())

    slow, fast = drawn(0.2), drawn(0.03)
    assert len(fast) >= 15
    assert fast.items() <= slow.items()


def test_a_regular_expression_names_its_metric():
    assert read(r"(?P<speed>\S+) tokens/s", "got 12,345.5 tokens/s") == {"speed": [12345.5]}
    assert by_step(r"#(?P<step>\d+) L(?P<loss>\S+)", "#5 L2", "#10 L1") == {5: 2, 10: 1}


def test_a_regular_expression_that_cuts_a_number_still_reads_all_of_it():
    assert read(r"(?P<speed>[\d.]+) tokens/s", "got 12,345.5 tokens/s") == {"speed": [12345.5]}
    assert read(r"tps: (?P<speed>[\d.]+)", "tps: 1,990") == {"speed": [1990]}
    assert read(r"^\d+,(?P<speed>[\d.]+)", "5,234.5") == {"speed": [234.5]}


def test_the_longest_whole_trainer_state_counts():
    def save():
        texts = [json.dumps({"log_history": [{"loss": 3.0}] * n}) for n in (1, 2)] + ['{"log_hi']
        for number, text in enumerate(texts):
            Path(f"checkpoint-{number}").mkdir()
            Path(f"checkpoint-{number}/trainer_state.json").write_text(text)

    assert read("loss", writes=save) == {"loss": [3.0, 3.0]}


def test_only_this_runs_tensorboard_log_is_read():
    def log(folder, first):
        with SummaryWriter(folder) as writer:
            for step in (10, 20):
                writer.add_scalar("train/loss", first / step, step)
                writer.add_scalar("eval/loss", 9, step)
        with next(Path(folder).iterdir()).open("ab") as file:
            file.write(b"\xff" * 20)

    log("runs/old", 80)
    assert by_step("loss", writes=lambda: log("runs/new", 40)) == {10: 4, 20: 2}
    assert by_step("eval/loss", writes=lambda: log("output/tb", 40)) == {10: 9, 20: 9}


@pytest.mark.parametrize("mode", ["w", "a"])
def test_only_this_runs_json_lines_are_read(mode):
    def log(loss):
        with Path("metrics.jsonl").open(mode) as file:
            file.writelines(json.dumps({"step": n, "loss": loss * n}) + "\n" for n in (1, 2))

    log(5)
    assert by_step("loss", writes=lambda: log(100)) == {1: 100, 2: 200}
    assert "never appeared" in run("loss").message


def test_names_may_be_typed_as_they_are_logged():
    lines = [f"step {step} val loss: {step}.5 损失: {step}" for step in (1, 2)]
    assert read("val loss, 损失,", *lines) == {"val_loss": [1.5, 2.5], "损失": [1, 2]}


@pytest.mark.parametrize("metric", ["loss (", r"loss \d+", r"(\d) (\d)"])
def test_a_pattern_needs_one_group(metric):
    with pytest.raises(UsageError, match="regular expression"):
        parse([metric])


def test_a_curve_that_is_too_long_is_refused_and_not_cut(monkeypatch):
    monkeypatch.setattr("driftbisect.workloads.command.metrics.MOST_VALUES", 2)
    result = run("loss", *TRAINING)
    assert (result.outcome, "loss has over 2 values" in result.message) == ("skip", True)


def test_an_overflow_hides_neither_a_missing_metric_nor_a_crash():
    lines = ["step 1 norm=inf", "step 2 norm=1"]
    assert run("loss,norm", *lines).signature == NO_METRIC
    readings, crash = Readings(parse(["norm"])), Result(case="run", outcome="crash")
    for line in lines:
        readings.read_line(line)
    readings.finish(crash, Path("output").absolute())
    assert (crash.outcome, crash.metrics.series) == ("crash", {})
