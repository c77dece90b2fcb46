import json

import pytest

from driftbisect.util.errors import UsageError
from driftbisect.workloads.command.metrics import Readings, parse


def read(metric, *lines, states=()):
    readings = Readings(parse([metric]))
    for line in lines:
        readings.read_line(line)
    readings.read_states(states)
    return readings.series


@pytest.mark.parametrize(
    "line",
    [
        "{'loss': 2.5, 'grad_norm': 1e-03, 'epoch': 0.1}",
        "{'loss': '2.5', 'grad_norm': '0.001'}",
        "{'loss': 2.5, 'grad_norm': tensor(0.0010, device='cuda:0')}",
        ' 50%|##   | 6/12 [00:00<00:00]\r{"loss": 2.5, "grad_norm": 0.001}',
        "step 3 loss=2.5 grad_norm: 0.001 eval_loss=9",
    ],
)
def test_the_ways_in_which_jobs_log(line):
    assert read("loss, grad_norm", line) == {"loss": [2.5], "grad_norm": [0.001]}


def test_nan_and_infinity_are_kept_as_such():
    assert read("loss", "{'loss': nan}", "{'loss': -inf}", "{'loss': 1}") == {
        "loss": [None, None, 1]
    }


def test_a_progress_bar_does_not_double_the_log():
    assert read("loss", "3/9 loss=2.49", "{'loss': 2.5}", "3/9 loss=2.49") == {"loss": [2.5]}


def test_a_regular_expression_names_its_metric():
    assert read(r"(?P<speed>\S+) tokens/s", "got 12,345.5 tokens/s") == {"speed": [12345.5]}


def test_the_longest_whole_trainer_state_counts(tmp_path):
    texts = [json.dumps({"log_history": [{"loss": 3.0}] * n}) for n in (1, 2)] + ['{"log_hi']
    for number, text in enumerate(texts):
        (tmp_path / str(number)).write_text(text)
    assert read("loss", states=sorted(tmp_path.iterdir())) == {"loss": [3.0, 3.0]}


@pytest.mark.parametrize("metric", ["loss (", r"loss \d+", r"(\d) (\d)"])
def test_a_pattern_needs_one_group(metric):
    with pytest.raises(UsageError, match="regular expression"):
        parse([metric])
