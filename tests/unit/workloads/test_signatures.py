"""A job's signature tells its failures apart, and stays the same while a failure does."""

import pytest

from driftbisect.workloads.command.exit_status import judge


def raised(message, function="check", statement="assert ok, problem"):
    frame = f'  File "job.py", line 7, in {function}\n    {statement}\n'
    return f"Traceback (most recent call last):\n{frame}{message}\n"


def signature(output):
    return judge(1, output).signature


def test_it_holds_the_message_and_the_function():
    output = raised("AssertionError: the loss is 2.31 at step 4")
    assert signature(output) == "exit 1, AssertionError: the loss is # at step # (in check)"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (raised("ValueError: no config"), raised("ValueError: shapes do not match")),
        (raised("KeyError: 'labels'"), raised("KeyError: 'input_ids'")),
        (raised("OSError: broken", "load"), raised("OSError: broken", "step")),
        (raised("AssertionError", "f", "assert a"), raised("AssertionError", "f", "assert b")),
        (
            raised("AssertionError: 2", "f", "assert a"),
            raised("AssertionError: 3", "f", "assert b"),
        ),
        ("step 1\nthe weights are zero\n", "step 1\nthe default is another\n"),
        ("FAILED t.py::test_a - x\n1 failed in 2s\n", "FAILED t.py::test_b - x\n1 failed in 2s\n"),
    ],
)
def test_two_failures_with_one_exit_code_and_type_differ(one, other):
    assert signature(one) != signature(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (raised("ValueError: off by 1.2e-3"), raised("ValueError: off by -inf")),
        (raised("OSError: no /tmp/aqzx/model.bin"), raised("OSError: no /tmp/wert/model.bin")),
        (raised("ValueError: got [1, 2] in {'a': 1}"), raised("ValueError: got [[3]] in {'b': 2}")),
        (raised("TypeError: <A at 0x7fab> is odd"), raised("TypeError: <A at 0xffee> is odd")),
        ("WRONG 0.31\n", "WRONG 0.5\nx.py:1: FutureWarning: soon\n  warnings.warn(\n[INFO] bye\n"),
    ],
)
def test_numbers_paths_values_and_logging_make_no_other_failure(one, other):
    assert signature(one) == signature(other)
