import pytest

from driftbisect.model.result import Result
from driftbisect.probes.prober import may_be_stored


@pytest.mark.parametrize(
    ("fields", "stored"),
    [
        ({"outcome": "pass"}, True),
        ({"outcome": "crash", "message": "exit 1, KeyError: 'labels'"}, True),
        ({"outcome": "hang"}, False),
        ({"outcome": "mismatch", "message": "exit 124"}, False),
        ({"outcome": "crash", "message": "exit 1, TimeoutExpired: Command 'x'"}, False),
        ({"outcome": "crash", "cause": "machine"}, False),
        ({"outcome": "crash", "cause": "memory"}, False),
        ({"outcome": "skip", "message": "exit 125"}, False),
    ],
)
def test_only_what_the_stack_caused_is_stored(fields, stored):
    assert may_be_stored(Result(case="run", **fields)) == stored
