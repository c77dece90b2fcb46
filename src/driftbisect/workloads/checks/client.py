"""Lists and runs the checks, through the harness that lives beside them."""

import signal
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from driftbisect.cache.folders import create, hold
from driftbisect.cache.folders import scratch as shared_scratch
from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import (
    Environment,
    packages_in,
    site_packages,
)
from driftbisect.environments.provenance import Provenance
from driftbisect.environments.recording import Recording
from driftbisect.machine.hardware import Hardware
from driftbisect.model import library
from driftbisect.model.flags import as_flags
from driftbisect.model.result import Result
from driftbisect.util import paths
from driftbisect.util.errors import UsageError
from driftbisect.workloads import causes
from driftbisect.workloads.base import Case, Workload
from driftbisect.workloads.changes import Changes
from driftbisect.workloads.checks import harness_process
from driftbisect.workloads.checks.harness_process import START_SECONDS, HarnessDied
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.selection import Cases, Selection
from driftbisect.workloads.checks.settings import ProjectChecks, Settings

TIMEOUT = 300.0
# Most processors take minutes for a real model in bf16, and that is no hang.
TIMEOUT_OF_A_REAL_MODEL = 3600.0
# The time limit holds for each of a case's baselines, its subject and its plain runs.
MOST_RUNS = 5
_CRASHES = {128 + number: number.name for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL)}
_CASES = TypeAdapter(Cases)


class Checks(Workload):
    def __init__(
        self,
        options: CheckOptions,
        project: ProjectChecks,
        hardware: Hardware,
        timeout: float | None,
        packages: Collection[str] | None = None,
        blamed: tuple[str, Path] | None = None,
    ) -> None:
        """With `packages`, the default is to select only the cases that test those, or a library
        whose config file is named.

        `blamed` is a library and a config file of its, which counts as named in the options.
        """
        self.hardware = hardware
        self._options = options
        ranks = _default_ranks(hardware, options.nodes or 1)
        self._settings = Settings(options, project, ranks, blamed)
        libraries = library.find(project.folders)
        if packages is not None:
            packages = {*packages, *self._settings.libraries}
        self._selection = Selection(options, libraries, self._settings.named_files, packages)
        self._folders = list(dict.fromkeys([paths.CHECKS, *map(Path, project.folders)]))
        self._request = {
            "settings": self._settings.values,
            "folders": list(map(str, self._folders[1:])),
        }
        self._catalogue = _catalogue(self._folders, self._request)
        self._listed = self._select(self._catalogue)
        self.unselected = self._catalogue.keys() - self._listed.keys()

        # Cases that save a model always shrink it first.
        if not all(case.saves for case in self._listed.values()):
            self._settings.fetch_weights(hardware.memory_bytes)
        is_large = options.model and not options.tiny
        self.timeout = timeout or (TIMEOUT_OF_A_REAL_MODEL if is_large else TIMEOUT)
        self._chosen_jobs = options.jobs or (1 if is_large else None)
        self._plain_runs = shared_scratch(self)

        shared = [*(paths.CHECKS / "harness").rglob("*.py"), *self._settings.bundled_files]
        # A check of the user's may import or read whatever lies beside it.
        shared += [file for folder in self._folders[1:] for file in _sources(folder)]
        sources = paths.digest([(file.name, file.read_bytes()) for file in sorted(shared)])
        self._fingerprints = {
            file: paths.digest(sources, Path(file).name, Path(file).read_bytes())
            for file in {case.file for case in self._catalogue.values()}
        }
        self.cases = self._described(self._listed)

    def _described(self, listed: Cases) -> dict[str, Case]:
        """Return what the rest of the tool knows of these cases."""
        here, only_if_asked = Path.cwd(), self._selection.only_if_asked
        files = {file: Path(file) for file in self._fingerprints}
        near = {f: str(p.relative_to(here)) for f, p in files.items() if p.is_relative_to(here)}
        bundled = {file for file, path in files.items() if path.parent == paths.CHECKS}
        return {
            name: Case(
                needs=case.needs,
                fingerprint=self._fingerprints[case.file] + self._settings.fingerprint(case),
                wording=case.wording,
                only_if_asked=only_if_asked.intersection(case.needs),
                is_cacheable=case.file in bundled,
                is_seeded=case.file in bundled,
                # The user's own checks may write anywhere, and so disturb each other.
                may_overlap=case.file in bundled and not self._chosen_jobs,
                loads_saved_files=case.saves,
                discovers_more=case.discovers and self._selection.suite == "full",
                file=near.get(case.file),
                bundled_case=self._settings.bundled_case(name),
            )
            for name, case in listed.items()
        }

    def _select(self, catalogue: Cases) -> Cases:
        """Return the selected cases.

        -k may ask only for cases that are discovered later. Until then, their checks' other cases
        say which packages the stack needs.
        """
        try:
            return self._selection.choose(catalogue)
        except UsageError:
            if stand_ins := self._selection.to_discover(catalogue):
                return stand_ins
            raise

    def discover(self, install: Callable[[], Environment], cases: list[str]) -> list[str]:
        files = sorted(
            {self._listed[case].file for case in cases if self.cases[case].discovers_more}
        )
        if not files:
            return cases
        question = {"files": files, "discover": True}
        listing = harness_process.ask_inside(install(), self._request | question)
        found = self._selection.choose(_CASES.validate_python(listing))
        self._listed |= found
        self.cases = {**self.cases, **self._described(found)}
        return [*(case for case in cases if self._listed[case].file not in files), *found]

    def for_changes(self, changes: Changes) -> list[str]:
        """Add the cases that ask for a changed file, and drop those that no change can reach."""
        if not self._selection.is_by_change:
            return list(self.cases)
        touched = [
            name
            for name, case in self._catalogue.items()
            if changes.on_both.issuperset(case.needs)
            and not changes.packages.isdisjoint(case.needs)
            if changes.touch(case.on_change)
        ]
        self._listed |= self._selection.choose(self._catalogue, touched)
        self.cases = self._described(self._listed)
        self.unselected -= self._listed.keys()
        # Any library may use a package that is not itself one, and a user's check may use anything.
        if not changes.packages.issubset(self._selection.libraries):
            return list(self.cases)
        reached = [
            name
            for name, case in self._listed.items()
            if not (self._is_bundled(name) and changes.packages.isdisjoint(case.needs))
        ]
        return reached or list(self.cases)

    def library_options(self, install: Callable[[], Environment], package: str) -> set[str]:
        by_class = harness_process.ask_inside(install(), self._request | {"options": package})
        return {f"{owner}.{name}" for owner, names in by_class.items() for name in names}

    def script(self, failure: Result) -> str | None:
        if failure.case not in self._catalogue:  # only a stack knows of it
            return None
        script = {
            "case": failure.case,
            "adapters": failure.check.adapters,
            "device": self.hardware.device,
            "hangs": failure.outcome == "hang",
        }
        request = {**self._request, "files": [self._listed[failure.case].file], "script": script}
        return harness_process.ask_without_a_stack(request).get("program")

    def _is_bundled(self, case: str) -> bool:
        return Path(self._listed[case].file).parent == paths.CHECKS

    def _saved_folders(self, cases: Sequence[str], saver: Path) -> dict[str, str]:
        """Return where each case keeps its saved files.

        A stored result stands for those files, so the place depends on nothing that the result
        does not, such as which other cases are selected.
        """
        return {
            name: str(saver / f"saved-{paths.digest(self.cases[name].fingerprint)}")
            for name in cases
            if self.cases[name].loads_saved_files
        }

    def flags(self, case: str) -> list[str]:
        options = replace(self._options, expression=case, suite=None, jobs=None)
        if self._listed[case].ranks > 1 and self.hardware.gpus:
            # The default depends on the number of GPUs, and is part of the case's id.
            options = replace(options, ranks=self._settings.values["ranks"])
        return as_flags(options)

    def run(
        self,
        environment: Environment,
        cases: Sequence[str],
        folders: TraceFolders,
        confirms: bool = False,
    ) -> Iterator[Result]:
        hold(Path(self._settings.values["ops"]))
        request: dict[str, Any] = {
            **self._request,
            "files": sorted({self._listed[case].file for case in cases}),
            "cases": cases,
            "device": self.hardware.device,
            "gpus": [gpu.address for gpu in self.hardware.gpus],
            "nodes": list(map(asdict, self.hardware.peers[: self._settings.values["nodes"] - 1])),
            "jobs": self._chosen_jobs or self.hardware.jobs,
            "timeout": self.timeout,
            "traces": str(folders.own),
            "saved": self._saved_folders(cases, folders.saver),
            "may_save": folders.own == folders.saver,
        }
        if not confirms:
            request |= self._shortcuts(environment, cases)
        with harness_process.scratch_folder() as scratch:
            recording = Recording(environment, scratch)
            provenance = Provenance(recording)
            variables = recording.variables() | self.hardware.gpu_variables()
            for result in self._results(environment, variables, request, scratch):
                result.warnings += provenance.verify()
                result.imported = provenance.imported()
                result.ran = recording.ran(result.case)
                result.trace = result.trace and f"{folders.own.name}/{result.trace}"
                yield result

    def _shortcuts(self, environment: Environment, cases: Sequence[str]) -> dict[str, Any]:
        """Return the part of a request that lets cases share processes, and probes plain runs."""
        shortcuts: dict[str, Any] = {}
        # Kept processes save starting CUDA. On a CPU they save nothing, and a failure runs twice.
        if self.hardware.gpus and self._settings.values["nodes"] == 1 and not self._options.model:
            shortcuts["warm"] = list(filter(self._is_bundled, cases))
        if environment.base:
            alike = environment.base, environment.variant.changes, repr(self.hardware)
            key = paths.digest(alike, self._settings.values)
            (create(self._plain_runs) / key).mkdir(exist_ok=True)
            # A package's RECORD has its version, and the hash of each of its files.
            overlay = packages_in(site_packages(environment.root))
            varied = {name: paths.digest(p.read_text("RECORD")) for name, p in overlay.items()}
            sharing = {"varied": varied, "shared": str(self._plain_runs / key)}
            shortcuts["settings"] = self._settings.values | sharing
        return shortcuts

    def _results(
        self,
        environment: Environment,
        variables: Mapping[str, str],
        request: Mapping[str, Any],
        scratch: Path,
    ) -> Iterator[Result]:
        """Run the harness. If importing the stack crashes it, that is every case's result."""
        harness = [str(environment.python), "-u", "-m", "harness"]
        patience, answered = MOST_RUNS * self.timeout + START_SECONDS, False
        try:
            for answer in harness_process.ask(harness, variables, request, scratch, patience):
                answered = True
                yield causes.classified(answer)
        except HarnessDied as death:
            if answered or death.code not in _CRASHES:
                raise
            signature = f"{_CRASHES[death.code]} on import"
            failure = Result(case="", outcome="crash", cause="import", log=death.log)
            failure.signature = failure.message = signature
            yield from (failure.model_copy(update={"case": case}) for case in request["cases"])


def _default_ranks(hardware: Hardware, nodes: int) -> int:
    """Return the number of processes for multi-rank cases, so that each node gets equally many."""
    if nodes == 1:
        return hardware.ranks
    return nodes * (hardware.ranks if len(hardware.gpus) > 1 else 1)


def _catalogue(folders: Sequence[Path], request: Mapping[str, Any]) -> Cases:
    """List the cases of every check. A check must be able to do that with no stack installed."""
    files = [str(file) for folder in folders for file in sorted(folder.glob("[!_.]*.py"))]
    return _CASES.validate_python(harness_process.ask_without_a_stack({**request, "files": files}))


def _sources(folder: Path) -> list[Path]:
    patterns = ("*.py", "*.json", "*.toml", "*.yaml")
    return [file for pattern in patterns for file in folder.rglob(pattern)]
