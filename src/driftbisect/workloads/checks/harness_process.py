"""Starts the harness with a request, and reads its answers. `harness/__main__.py` lists both."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from driftbisect.environments.environment import HOOK, Environment, with_bytecode
from driftbisect.machine.processes import Process
from driftbisect.util import paths
from driftbisect.util.errors import MachineError, UsageError
from driftbisect.util.text import last_lines

# For importing the stack from a cold disk and compiling its ops.
START_SECONDS = 3600.0
# With -S, Python hides installed packages, and so also does not load the startup hook by itself.
_WITHOUT_A_STACK = [
    *(sys.executable, "-S", "-c"),
    f"import runpy; runpy.run_path({str(HOOK)!r}); "
    "runpy.run_module('harness', run_name='__main__')",
]


class HarnessDied(MachineError):
    def __init__(self, code: int, log: str) -> None:
        super().__init__(f"The harness ended early, with exit code {code}:\n{last_lines(log)}")
        self.code = code
        self.log = log


def ask_without_a_stack(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return the one answer. With no package in sight, a failure is that of the user's files."""
    try:
        with scratch_folder() as scratch:
            (answer,) = ask(_WITHOUT_A_STACK, with_bytecode(), request, scratch, 60)
    except HarnessDied as death:
        raise UsageError(last_lines(death.log)) from None
    return answer


def ask_inside(environment: Environment, request: Mapping[str, Any]) -> dict[str, Any]:
    """Return the one answer to a question about the installed stack."""
    harness = [str(environment.python), "-m", "harness"]
    with scratch_folder() as scratch:
        (answer,) = ask(harness, environment.variables(), request, scratch, START_SECONDS)
    return answer


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="driftbisect-") as folder:
        yield Path(folder).resolve()


def ask(
    harness: Sequence[str | Path],
    variables: Mapping[str, str],
    request: Mapping[str, Any],
    scratch: Path,
    patience: float,
) -> Iterator[dict[str, Any]]:
    """Give the harness the request, and yield its answers until it is silent for too long."""
    file = scratch / "request.json"
    file.write_text(json.dumps(request))
    variables = {**variables, "PYTHONPATH": str(paths.CHECKS), "TMPDIR": str(scratch)}
    # Away from the user's folder, whose files could hide a library's modules.
    with Process([*harness, file], variables, answers=True, cwd=str(scratch)) as process:
        yield from map(json.loads, process.answers(patience))
        if code := process.wait():
            raise HarnessDied(code, process.log)
