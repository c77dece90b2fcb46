"""Lists and runs the checks, through the harness that lives beside them."""

import json
import signal
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from driftbisect.cache.folders import hold
from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.venvs import Environment, with_bytecode
from driftbisect.machine.hardware import Hardware
from driftbisect.machine.processes import Process
from driftbisect.model.flags import as_flags
from driftbisect.model.report import Result
from driftbisect.util import paths
from driftbisect.util.errors import MachineError, UsageError
from driftbisect.util.text import last_lines
from driftbisect.workloads import causes
from driftbisect.workloads.base import Workload
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.selection import Cases, Selection
from driftbisect.workloads.checks.settings import ProjectChecks, Settings

TIMEOUT = 300.0
# Most processors take minutes for a real model in bf16, and that is no hang.
TIMEOUT_OF_A_REAL_MODEL = 3600.0
# On top of a case's own limit, for importing the stack from a cold disk and compiling its ops.
START_SECONDS = 3600.0
# The time limit holds for each of a case's baselines, its subject and its plain runs.
MOST_RUNS = 5
_CRASHES = {128 + number: number.name for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL)}
_CASES = TypeAdapter(Cases)


class HarnessDied(MachineError):
    def __init__(self, code: int, log: str) -> None:
        super().__init__(f"The harness ended early, with exit code {code}:\n{last_lines(log)}")
        self.code = code
        self.log = log


class Checks(Workload):
    def __init__(
        self,
        options: CheckOptions,
        project: ProjectChecks,
        hardware: Hardware,
        timeout: float | None,
        packages: Collection[str] | None = None,
    ) -> None:
        """With `packages`, the default is to select only the cases that test those."""
        self.hardware = hardware
        self._options = options
        self._selection = Selection(options, packages)
        self._settings = Settings(options, project, hardware.ranks)
        self._folders = list(dict.fromkeys([paths.CHECKS, *map(Path, project.folders)]))
        self._request = {
            "settings": self._settings.values,
            "folders": list(map(str, self._folders[1:])),
        }
        self._cases = self._select(_catalogue(self._folders, self._request))
        self.needs = {name: case.needs for name, case in self._cases.items()}

        # Cases that save a model always shrink it first.
        if not all(case.saves for case in self._cases.values()):
            self._settings.fetch_weights()
        is_large = options.model and not options.tiny
        self.timeout = timeout or (TIMEOUT_OF_A_REAL_MODEL if is_large else TIMEOUT)
        self._jobs = options.jobs or (1 if is_large else hardware.jobs)

        shared = [*(paths.CHECKS / "harness").rglob("*.py"), *paths.DS_CONFIGS.glob("*.json")]
        # A check of the user's may import or read whatever lies beside it.
        shared += [file for folder in self._folders[1:] for file in _sources(folder)]
        self._fingerprints = {
            file: paths.digest([(f.name, f.read_bytes()) for f in sorted([Path(file), *shared])])
            for file in {case.file for case in self._cases.values()}
        }

    def _select(self, listed: Cases) -> Cases:
        """If -k asks only for cases that a stack must find, their check's others stand in."""
        try:
            return self._selection.choose(listed)
        except UsageError:
            if stand_ins := self._selection.to_discover(listed):
                return stand_ins
            raise

    def discover(self, install: Callable[[], Environment], cases: list[str]) -> list[str]:
        files = sorted({self._cases[case].file for case in cases if self._cases[case].discovers})
        if not files or self._selection.suite != "full":
            return cases
        environment, request = install(), {**self._request, "files": files, "discover": True}
        (listing,) = _ask([environment.python], environment.variables(), request, START_SECONDS)
        found = self._selection.choose(_CASES.validate_python(listing))
        self._cases |= found
        self.needs = {name: case.needs for name, case in self._cases.items()}
        return [*(case for case in cases if self._cases[case].file not in files), *found]

    def loads_saved_files(self, case: str) -> bool:
        return self._cases[case].saves

    def is_seeded(self, case: str) -> bool:
        return Path(self._cases[case].file).parent == paths.CHECKS

    def fingerprint(self, case: str) -> str:
        info = self._cases[case]
        return paths.digest(self._fingerprints[info.file], self._settings.fingerprint(info))

    def _saving_fingerprint(self) -> str:
        """Return a digest of all that saved files depend on, besides the stack that saves them."""
        saving = [name for name, case in self._cases.items() if case.saves]
        return paths.digest(sorted(set(map(self.fingerprint, saving))))

    def file(self, case: str) -> str | None:
        file, here = Path(self._cases[case].file), Path.cwd()
        return str(file.relative_to(here)) if file.is_relative_to(here) else None

    def flags(self, case: str) -> list[str]:
        options = replace(self._options, expression=case, suite=None, jobs=None)
        if self._cases[case].ranks > 1 and self.hardware.gpus:
            # The default depends on the number of GPUs, and is part of the case's id.
            options = replace(options, ranks=self._settings.values["ranks"])
        return as_flags(options)

    def run(
        self, environment: Environment, cases: Sequence[str], folders: TraceFolders
    ) -> Iterator[Result]:
        hold(Path(self._settings.values["ops"]))
        request = {
            **self._request,
            "files": sorted({self._cases[case].file for case in cases}),
            "cases": cases,
            "device": self.hardware.device,
            "gpus": [gpu.address for gpu in self.hardware.gpus],
            "jobs": self._jobs,
            "timeout": self.timeout,
            "traces": str(folders.own),
            "saved": str(folders.saver / f"saved-{self._saving_fingerprint()}"),
            "may_save": folders.own == folders.saver,
        }
        python, patience = [str(environment.python), "-u"], MOST_RUNS * self.timeout + START_SECONDS
        answered = False
        try:
            for answer in _ask(python, environment.variables(), request, patience):
                answered = True
                result = causes.classified(answer)
                result.trace = result.trace and f"{folders.own.name}/{result.trace}"
                yield result
        except HarnessDied as death:
            if answered or death.code not in _CRASHES:
                raise
            signature = f"{_CRASHES[death.code]} on import"
            failure = Result(case="", outcome="crash", cause="import", log=death.log)
            failure.signature = failure.message = signature
            yield from (failure.model_copy(update={"case": case}) for case in cases)


def _catalogue(folders: Sequence[Path], request: Mapping[str, Any]) -> Cases:
    files = [str(file) for folder in folders for file in sorted(folder.glob("[!_.]*.py"))]
    try:
        # -S hides installed packages: a check must be able to list its cases with no stack.
        (cases,) = _ask([sys.executable, "-S"], with_bytecode(), {**request, "files": files}, 60)
        return _CASES.validate_python(cases)
    except HarnessDied as death:
        raise UsageError(last_lines(death.log)) from None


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
