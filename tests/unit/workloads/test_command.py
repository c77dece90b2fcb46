import pytest

from driftbisect.model.failure import kind
from driftbisect.workloads.command.exit_status import judge

HEAD = 'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n    go()\n'
IMPORTING = '  File "/env/site-packages/deepspeed/__init__.py", line 2, in <module>\n    x\n'
THEN = "\nDuring handling of the above exception, another exception occurred:\n\n"


@pytest.mark.parametrize(
    ("code", "output", "outcome", "signature", "cause"),
    [
        (0, HEAD + "KeyError: 1\n", "pass", "", None),
        (125, "", "skip", "", None),
        (1, "loss: 3\n", "mismatch", "exit 1", None),
        (1, HEAD + "AssertionError\n", "mismatch", "exit 1, AssertionError", None),
        (1, HEAD + "a.b.Oops: two\nlines\n", "crash", "exit 1, Oops", None),
        (1, HEAD + "KeyError\n" + THEN + HEAD + "OSError: x\n", "crash", "exit 1, OSError", None),
        (1, HEAD + IMPORTING + "ImportError: log\n", "crash", "exit 1, ImportError", "import"),
        (1, HEAD + IMPORTING + "A\n" + THEN + HEAD + "B\n", "crash", "exit 1, B", "import"),
        (1, HEAD + IMPORTING + "A\ngoing on\n" + HEAD + "B\n", "crash", "exit 1, B", None),
        (139, "", "crash", "exit 139", None),
        (137, "", "crash", "exit 137", "memory"),
        (1, HEAD + "OSError: No space left on device\n", "crash", "exit 1, OSError", "machine"),
    ],
)
def test_verdicts(code, output, outcome, signature, cause):
    result = judge(code, output)
    assert (result.outcome, kind(result.signature), result.cause) == (outcome, signature, cause)


def test_a_ranks_prefix_does_not_hide_its_exception():
    output = "".join(f"[rank1]: {line}\n" for line in (HEAD + "ValueError: x").splitlines())
    assert judge(1, output).signature.startswith("exit 1, ValueError: ")
