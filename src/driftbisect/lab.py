"""Runs cases on stacks, at most once each, and writes every probe into the report."""

import contextlib
import time
from collections.abc import Collection, Iterator, Sequence

from . import disk, lockfiles, paths, pythons, reproduce
from .builds import Builds, Sites
from .environments import Environment, Environments
from .errors import MachineError, Unbuildable
from .job import exits
from .job.baseline import NOT_FINITE, Baseline
from .model import Probe, Report, Result
from .options import Options
from .progress import Progress
from .projects import Project
from .reports import files
from .reports.words import tally
from .resolver import Resolver
from .stacks import Stack
from .store import Store
from .supply import Supply
from .work import Work

Results = dict[str, Result]


class Lab:
    def __init__(self, report: Report, options: Options) -> None:
        paths.cache().mkdir(parents=True, exist_ok=True)
        self.report = report
        self.options = options
        self.progress = Progress()
        given = filter(None, [options.origin, *options.compared])
        listings = [lockfiles.read(file, options.python or pythons.RUNNING) for file in given]
        self.supply = Supply(
            options.python,
            options.host_torch,
            options.wheelhouse,
            options.overrides,
            listings,
            options.rerun,
        )
        self.index = self.supply.index
        self._store = Store(paths.cache() / "results.sqlite", options.rerun)
        local = [local.path for local in listings[0].local] if options.origin else []
        self.projects = [Project.at(path, [options.out]) for path in local if path.exists()]
        self.builds = Builds(self.supply, options.machine, self.progress)
        self.environments = Environments(self.supply, self.builds, self.progress, self.projects)
        self.resolver = Resolver(
            self.supply, options.machine, self.environments, self._store, self.progress
        )
        # Also holds what may not be stored, such as running out of memory.
        self._known: dict[tuple[str, int], Result] = {}
        self.baseline: Baseline | None = None

    def sites_beside(self, stack: Stack, name: str) -> Sites:
        return lambda: self.environments.base(stack.without(name)).sites

    def probe(
        self,
        name: str,
        stack: Stack,
        work: Work,
        cases: Sequence[str],
        attempt: int = 1,
        overlaid: Collection[str] = (),
    ) -> Results:
        installed = stack.python, stack.pins, [project.digest for project in self.projects]
        where = paths.digest(self.supply.identity, installed, repr(work.hardware))
        keys = {case: paths.digest(where, case, work.fingerprint(case)) for case in cases}
        new = [case for case in cases if (keys[case], attempt) not in self._known]
        if not new:
            return {case: self._judged(self._known[keys[case], attempt]) for case in cases}

        started = time.monotonic()
        missing = [c for c in new if not self._store.has(keys[c], attempt, work.timeout)]
        environment = self.environments.get(stack, overlaid) if missing else None
        probe = Probe(name=name, python=stack.python, versions=stack.versions, attempt=attempt)
        probe.device = work.hardware.device
        self.report.probes.append(probe)
        for case in sorted(set(new).difference(missing)):
            files.add(self.report, self._store.result(keys[case], attempt), self.options.out)
        if environment:
            with self.progress.doing(f"{name}: starting"):
                for result in _run(work, environment, missing):
                    if _lasting(result):
                        self._store.put_result(keys[result.case], attempt, work.timeout, result)
                    files.add(self.report, result, self.options.out)
                    self.progress.now(f"{name}: {len(probe.results)} of {len(new)} cases")

        order = {case: position for position, case in enumerate(new)}
        probe.results.sort(key=lambda result: order[result.case])
        for result in probe.results:
            result.file = work.file(result.case)
            if result.failed and not any("file://" in pin for pin in stack.pins):
                arguments = self.options, self.supply, work, stack, result.case
                result.reproduce = reproduce.command(*arguments)
            self._known[keys[result.case], attempt] = self._judged(result)
            for warning in result.warnings:
                self.report.note(warning)
        if any("shared_gpu" in result.adapters for result in probe.results):
            self.report.note("There are fewer free GPUs than ranks, so ranks shared a GPU.")
        cost = f"{time.monotonic() - started:.0f} s" if missing else "stored"
        again = f", run {attempt}" if attempt > 1 else ""
        self.progress.say(f"{name}{again}: {tally(probe.results)} ({cost})")
        return {case: self._known[keys[case], attempt] for case in cases}

    def _judged(self, result: Result) -> Result:
        """The store has metrics as they were read. Their verdict depends on the baseline."""
        if self.baseline and result.series and result.signature != NOT_FINITE:
            self.baseline.judge(result)
        return result

    @contextlib.contextmanager
    def stepping_around(self, name: str) -> Iterator[None]:
        """Record a stack that cannot be built, and go on."""
        try:
            yield
        except Unbuildable as problem:
            probe = Probe(name=name, problem=str(problem))
            if probe not in self.report.probes:
                self.report.probes.append(probe)
                self.progress.say(f"{name}: cannot be installed")


def _run(work: Work, environment: Environment, cases: Sequence[str]) -> Iterator[Result]:
    """A case that runs out of memory is tried once more, alone: another may have taken it."""
    starved = []
    for result in map(_sound, work.run(environment, cases)):
        if result.cause == "memory":
            starved.append(result.case)
        else:
            yield result
    for case in starved:
        yield from map(_sound, work.run(environment, [case]))


def _sound(result: Result) -> Result:
    if result.cause == "machine" and result.failed:
        raise MachineError(f"The machine failed in {result.case}: {result.message}")
    if result.outcome != "pass":
        disk.require_room(result.log)
    return result


def _lasting(result: Result) -> bool:
    """A command says "untestable" for passing reasons too, such as a download that failed."""
    untestable = (result.outcome, result.case) == ("skip", exits.CASE)
    return result.cause not in ("memory", "machine") and not untestable
