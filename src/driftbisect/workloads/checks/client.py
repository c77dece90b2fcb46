"""Lists and runs the checks, through the harness that lives beside them."""

import json
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from driftbisect.cache.folders import hold
from driftbisect.environments.venvs import Environment, with_bytecode
from driftbisect.machine.hardware import Hardware
from driftbisect.machine.processes import Process
from driftbisect.model import case_id
from driftbisect.model.flags import as_flags
from driftbisect.model.report import Result
from driftbisect.util import paths
from driftbisect.util.errors import MachineError, UsageError, did_you_mean
from driftbisect.util.text import last_lines
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.settings import ProjectChecks, Settings

TIMEOUT = 300.0
# Most processors take minutes for a real model in bf16, and that is no hang.
TIMEOUT_OF_A_REAL_MODEL = 3600.0
# On top of a case's own limit, for importing the stack from a cold disk and compiling its ops.
START_SECONDS = 3600.0
# The time limit holds for each of a case's baselines, its subject and its plain runs.
MOST_RUNS = 5
_CRASHES = {128 + number: number.name for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL)}


class HarnessDied(MachineError):
    def __init__(self, code: int, log: str) -> None:
        super().__init__(f"The harness ended early, with exit code {code}:\n{last_lines(log)}")
        self.code = code
        self.log = log


class Checks:
    def __init__(
        self,
        options: CheckOptions,
        project: ProjectChecks,
        hardware: Hardware,
        timeout: float | None,
    ) -> None:
        self.hardware = hardware
        self.timeout = timeout or (TIMEOUT_OF_A_REAL_MODEL if options.model else TIMEOUT)
        self._options = options
        self._settings = Settings(options, project, hardware.ranks)
        self._folders = list(dict.fromkeys([paths.CHECKS, *map(Path, project.folders)]))
        self._request = {
            "settings": self._settings.values,
            "folders": list(map(str, self._folders[1:])),
        }
        cases = _catalogue(self._folders, self._request)
        named = {
            name: case for name, case in cases.items() if self._settings.is_from_named_file(name)
        }
        chosen = options.expression is not None or options.suite
        self._cases = (
            _select(cases, options.expression, options.suite) if chosen or not named else named
        )
        self.needs: Mapping[str, Sequence[str]] = {
            name: case["needs"] for name, case in self._cases.items()
        }
        shared = [*(paths.CHECKS / "harness").rglob("*.py"), *paths.DS_CONFIGS.glob("*.json")]
        # A check of the user's may import or read whatever lies beside it.
        shared += [file for folder in self._folders[1:] for file in _sources(folder)]
        self._fingerprints = {
            file: paths.digest([(f.name, f.read_bytes()) for f in sorted([Path(file), *shared])])
            for file in {case["file"] for case in self._cases.values()}
        }

    def fingerprint(self, case: str) -> str:
        return paths.digest(
            self._fingerprints[self._cases[case]["file"]], self._settings.fingerprint(case)
        )

    def file(self, case: str) -> str | None:
        file, here = Path(self._cases[case]["file"]), Path.cwd()
        return str(file.relative_to(here)) if file.is_relative_to(here) else None

    def flags(self, case: str) -> list[str]:
        options = replace(self._options, expression=case, suite=None, jobs=None)
        if self._cases[case]["ranks"] > 1 and self.hardware.gpus:
            # The default depends on the number of GPUs, and is part of the case's id.
            options = replace(options, ranks=self._settings.values["ranks"])
        return as_flags(options)

    def run(self, environment: Environment, cases: Sequence[str]) -> Iterator[Result]:
        hold(Path(self._settings.values["ops"]))
        request = {
            **self._request,
            "files": sorted({self._cases[case]["file"] for case in cases}),
            "cases": cases,
            "device": self.hardware.device,
            "gpus": [gpu.address for gpu in self.hardware.gpus],
            "jobs": self._options.jobs or (1 if self._options.model else self.hardware.jobs),
            "timeout": self.timeout,
        }
        python, patience = [str(environment.python), "-u"], MOST_RUNS * self.timeout + START_SECONDS
        answered = False
        try:
            for answer in _ask(python, environment.variables(), request, patience):
                answered = True
                yield Result(**answer)
        except HarnessDied as death:
            if answered or death.code not in _CRASHES:
                raise
            signature = f"{_CRASHES[death.code]} on import"
            failure = Result(case="", outcome="crash", cause="import", log=death.log)
            failure.signature = failure.message = signature
            yield from (failure.model_copy(update={"case": case}) for case in cases)


def _catalogue(folders: Sequence[Path], request: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    files = [str(file) for folder in folders for file in sorted(folder.glob("[!_.]*.py"))]
    try:
        # -S hides installed packages: a check must be able to list its cases with no stack.
        (cases,) = _ask([sys.executable, "-S"], with_bytecode(), {**request, "files": files}, 60)
        return cases
    except HarnessDied as death:
        raise UsageError(last_lines(death.log)) from None


def _select(
    cases: dict[str, dict[str, Any]], expression: str | None, suite: str | None
) -> dict[str, dict[str, Any]]:
    suite = suite or ("quick" if expression is None else "full")
    names = [name for name, case in cases.items() if suite == "full" or case["quick"]]
    chosen = case_id.select(expression or "", names)
    if not chosen:
        labels = {label for name in names for label in case_id.labels(name)}
        unknown = [word for word in case_id.words(expression or "") if word not in labels]
        hint = did_you_mean(unknown[0], labels) if unknown else ""
        example = f" Case ids look like {names[-1]}."
        raise UsageError(
            f"-k '{expression}' matches no case of the {suite} suite.{hint or example}"
        )
    return {name: cases[name] for name in chosen}


def _sources(folder: Path) -> list[Path]:
    return [file for pattern in ("*.py", "*.json", "*.yaml") for file in folder.rglob(pattern)]


def _ask(
    python: Sequence[str | Path],
    env: Mapping[str, str],
    request: Mapping[str, Any],
    patience: float,
) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="driftbisect-") as scratch:
        file = Path(scratch, "request.json")
        file.write_text(json.dumps(request))
        env = {**env, "PYTHONPATH": str(paths.CHECKS), "TMPDIR": scratch}
        # Away from the user's folder, whose files could hide a library's modules.
        with Process([*python, "-m", "harness", file], env, answers=True, cwd=scratch) as process:
            yield from map(json.loads, process.answers(patience))
            if code := process.wait():
                raise HarnessDied(code, process.log)
