"""Gives findings stand-alone scripts. One is kept only if it has shown the change when run."""

import contextlib
import tempfile
import textwrap
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from driftbisect.environments.environment import Environment
from driftbisect.machine.processes import Process
from driftbisect.model.finding import Change, Finding
from driftbisect.model.result import CheckDetails, Result
from driftbisect.model.stack import Pair, Stack, changes
from driftbisect.probes import script_metadata
from driftbisect.probes.prober import Prober
from driftbisect.util import paths, progress
from driftbisect.util.errors import Error
from driftbisect.util.redact import clean
from driftbisect.workloads.checks import scripts, titles

# Scripts are tried for at most this many of a finding's cases.
MOST_TRIES = 3
SECONDS = 120.0


def add_scripts(prober: Prober, findings: Iterable[Finding], pairs: Iterable[Pair]) -> None:
    """Give a script to each finding whose cases fail on one of its two stacks alone."""
    for finding, (before, after) in zip(findings, pairs, strict=True):
        if finding.kind == "change":
            continue
        bad, good = (before, after) if finding.kind == "fix" else (after, before)
        if failures := [_failure(c) for c in finding.changes if scripts.has_template(c.after.case)]:
            # The finding stands without a script.
            with contextlib.suppress(Error), progress.doing("trying a stand-alone script"):
                finding.script_text = _stored_or_new(prober, finding, failures, bad, good)


def _failure(change: Change) -> Result:
    """Return the result that failed, with the adapters that either stack needed."""
    failure = change.before if change.before.failed else change.after
    adapters = change.before.check.adapters + change.after.check.adapters
    return failure.model_copy(update={"check": CheckDetails(adapters=adapters)})


def _stored_or_new(
    prober: Prober, finding: Finding, failures: list[Result], bad: Stack, good: Stack
) -> str:
    cases = [(result.case, prober.workload.fingerprint(result.case)) for result in failures]
    key = paths.digest(
        "script", scripts.fingerprint(), cases, prober.where(bad), prober.where(good)
    )
    if stored := prober.store.get(key, 1, SECONDS):
        return stored.log
    environments = [prober.environment_of(stack) for stack in (bad, good)]
    bodies, text = prober.workload.scripts(failures), ""
    # The shortest script has the fewest settings that do not matter.
    tried = sorted((r for r in failures if r.case in bodies), key=lambda r: len(bodies[r.case]))
    for failure in tried[:MOST_TRIES]:
        wanted = [finding.name, "setuptools", *prober.workload.needs[failure.case]]
        header = script_metadata.header(wanted, environments[0])
        summary = _docstring(titles.title(failure, [failure.case]), changes(bad, good))
        script = clean("\n".join([header, summary, "", bodies[failure.case], ""]))
        if _shows(script, failure, environments):
            text = script
            break
    prober.store.put(key, 1, SECONDS, Result(case="", outcome="pass", log=text))
    return text


def _docstring(title: str, remedies: list[str]) -> str:
    usage = (
        "Run this file with `uv run`. It needs no GPU, and exits 1. "
        f"It exits 0 after this change above: {', '.join(remedies)}."
    )
    text = "\n\n".join(textwrap.fill(part, 96) for part in (f"{title}.", usage))
    return '"""{}\n"""'.format(text.replace("\\", "/").replace('"', "'"))


def _shows(script: str, failure: Result, environments: list[Environment]) -> bool:
    """Return whether the script fails in the case's way, and only in the first environment."""
    with ThreadPoolExecutor() as pool:
        (bad_code, log), (good_code, _) = pool.map(lambda one: _run(script, one), environments)
    sign = "WRONG" if failure.outcome == "mismatch" else failure.signature.partition(" ")[0]
    return (bad_code, good_code) == (1, 0) and sign in log


def _run(script: str, environment: Environment) -> tuple[int, str]:
    with tempfile.TemporaryDirectory(prefix="driftbisect-") as folder:
        Path(folder, "script.py").write_text(script, "utf-8")
        variables = environment.variables() | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": folder}
        with Process([environment.python, "script.py"], variables, cwd=folder) as process:
            return process.wait(SECONDS), process.log
