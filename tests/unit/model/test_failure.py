import pytest

from driftbisect.model.failure import same_failure
from driftbisect.model.result import Result

JOB = "exit 1, KeyError: 'lr' (in main)"


@pytest.mark.parametrize(
    ("seen", "known", "is_same"),
    [
        ((JOB, None), (JOB, None), True),
        ((JOB, None), ("exit 1, KeyError", None), True),
        ((JOB, None), ("exit 1", None), False),
        ((JOB, None), ("exit 1, KeyError: 'labels' (in main)", None), False),
        (("weights off", 0.3), ("weights off", None), True),
        (("weights off", 0.3), ("weights off", 0.25), True),
        (("weights off", 0.3), ("weights off", 0.2), False),
        (("weights off", None), ("weights off", 0.2), False),
        (("weights off", 0.3), ("loss off", 0.3), False),
    ],
)
def test_the_signature_and_any_size_must_agree(seen, known, is_same):
    result = Result(case="a", outcome="mismatch", signature=seen[0], error=seen[1])
    assert same_failure(result, *known) == is_same


def test_a_pass_is_no_failure():
    assert not same_failure(Result(case="a", outcome="pass"), "")
