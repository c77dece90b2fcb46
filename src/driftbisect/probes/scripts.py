"""Gives findings stand-alone scripts. One is kept only if it has shown the change when run."""

import contextlib
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from driftbisect.cache import folders
from driftbisect.environments.environment import Environment
from driftbisect.machine.processes import Process
from driftbisect.model import case_id
from driftbisect.model.finding import Change, Finding
from driftbisect.model.result import CheckDetails, Result
from driftbisect.model.stack import Pair, Stack, changes
from driftbisect.probes import script_metadata, script_text
from driftbisect.probes.prober import Prober
from driftbisect.util import files, paths, progress
from driftbisect.util.errors import Error
from driftbisect.util.redact import clean

# Scripts are tried for at most this many of a finding's cases.
MOST_TRIES = 3
# A script gets this long, and a few times what its case took.
SECONDS = 120.0


def add_script(prober: Prober, finding: Finding, pair: Pair) -> None:
    """Give the finding a script, if its cases fail on one of its two stacks alone."""
    if finding.kind == "change" or finding.axis != "package":
        return
    good, bad = reversed(pair) if finding.kind == "fix" else pair
    failures = sorted(map(_failure, finding.changes), key=lambda f: _complexity(prober, f))
    # The finding stands without a script.
    with contextlib.suppress(Error), progress.doing("trying a stand-alone script"):
        scripts = (
            _stored_or_new(prober, finding.name, f, bad, good) for f in failures[:MOST_TRIES]
        )
        finding.script_text = next(filter(None, scripts), "")


def _failure(change: Change) -> Result:
    """Return the result that failed, with the adapters that either stack needed."""
    failure = change.before if change.before.failed else change.after
    adapters = change.before.check.adapters + change.after.check.adapters
    return failure.model_copy(update={"check": CheckDetails(adapters=adapters)})


def _complexity(prober: Prober, failure: Result) -> tuple[int, int, float]:
    """The best case to show has the fewest packages and settings, and then the plainest error."""
    margin = (failure.error or 0.0) / (failure.limit or 1.0)
    return (
        len(prober.workload.cases[failure.case].needs),
        len(case_id.labels(failure.case)),
        -margin,
    )


def _stored_or_new(prober: Prober, package: str, failure: Result, bad: Stack, good: Stack) -> str:
    """Return the case's script, or "" if it has none. The cache has a file for either answer."""
    if not prober.workload.cases[failure.case].is_cacheable:
        return _verified(prober, package, failure, bad, good)
    stacks = prober.where(bad), prober.where(good)
    key = paths.digest(
        failure.case, prober.workload.cases[failure.case].fingerprint, package, stacks
    )
    file = folders.create(paths.cache() / "scripts") / f"{key}.py"
    if prober.options.rerun or not file.exists():
        files.write_atomically(file, _verified(prober, package, failure, bad, good))
    return clean(file.read_text("utf-8"))


def _verified(prober: Prober, package: str, failure: Result, bad: Stack, good: Stack) -> str:
    """Return the script if it fails in the case's way on the bad stack, and passes on the good."""
    program = prober.workload.script(failure)
    if not program:
        return ""
    environments = [prober.environment_of(stack) for stack in (bad, good)]
    wanted = [package, "setuptools", *prober.workload.cases[failure.case].needs]
    header = script_metadata.header(wanted, environments[0])
    title = failure.title()
    script = script_text.assemble(header, title, changes(bad, good), program)
    seconds = SECONDS + (0 if failure.outcome == "hang" else 5 * failure.seconds)
    with ThreadPoolExecutor() as pool:
        (bad_code, log), (good_code, _) = pool.map(lambda e: _run(script, e, seconds), environments)
    return script if (bad_code, good_code) == (1, 0) and shows(failure, log) else ""


def shows(failure: Result, log: str) -> bool:
    """Return whether a script's output tells of this failure, and not of another."""
    # A signature starts with the quantity that is wrong, or with the exception or the signal.
    start = re.escape(re.split(r" (?!\d)|,", failure.signature)[0])
    sign = {"mismatch": f"^WRONG: {start}", "hang": "^HANG"}.get(failure.outcome, rf"\b{start}\b")
    return bool(re.search(sign, log, re.M))


def _run(script: str, environment: Environment, seconds: float) -> tuple[int, str]:
    with tempfile.TemporaryDirectory(prefix="driftbisect-") as folder:
        Path(folder, "script.py").write_text(script, "utf-8")
        # Where the script is published, nothing of the user's lies on the path.
        variables = environment.variables() | {"PYTHONPATH": "", "TMPDIR": folder}
        with Process([environment.python, "script.py"], variables, cwd=folder) as process:
            code = process.wait(seconds)
            if process.timed_out:  # that may be the machine's doing, so nothing is stored
                raise Error("The stand-alone script did not finish.")
            return code, process.log
