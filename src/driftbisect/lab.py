"""Runs cases on stacks, at most once each, and writes every probe into the report."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from . import command, paths, uv
from .environments import Environment, Environments
from .errors import MachineError, Unbuildable
from .index import Index
from .model import Probe, Report, Result
from .progress import Progress
from .reports.words import tally
from .resolver import Resolver
from .stacks import Stack
from .store import Store
from .work import Work

Results = dict[str, Result]


class Lab:
    def __init__(self, report: Report, rerun: bool) -> None:
        cache = paths.cache()
        (cache / "environments").mkdir(parents=True, exist_ok=True)
        self.report = report
        self.progress = Progress()
        self.index = Index(uv.sources())
        self._store = Store(cache / "results.sqlite", rerun)
        self._environments = Environments(
            cache / "environments", self.index.identity, self.progress
        )
        self.resolver = Resolver(self.index, self._environments, self._store, self.progress)
        # Also holds what may not be stored, such as running out of memory.
        self._known: dict[tuple[str, int], Result] = {}

    def probe(
        self,
        name: str,
        stack: Stack,
        work: Work,
        cases: Sequence[str],
        attempt: int = 1,
        overlaid: str | None = None,
    ) -> Results:
        where = paths.digest(self.index.identity, stack.python, stack.pins, repr(work.hardware))
        keys = {case: paths.digest(where, case, work.fingerprint(case)) for case in cases}
        new = [case for case in cases if (keys[case], attempt) not in self._known]
        if not new:
            return {case: self._known[keys[case], attempt] for case in cases}

        started = time.monotonic()
        stored = {case: self._store.result(keys[case], attempt, work.timeout) for case in new}
        missing = [case for case in new if stored[case] is None]
        probe = Probe(name=name, python=stack.python, versions=stack.versions, attempt=attempt)
        probe.device = work.hardware.device
        probe.results = list(filter(None, stored.values()))
        environment = self._environments.get(stack, overlaid) if missing else None
        self.report.probes.append(probe)
        if environment:
            with self.progress.doing(f"{name}: starting"):
                for result in self._run(work, environment, missing):
                    if _lasting(result):
                        self._store.put_result(keys[result.case], attempt, work.timeout, result)
                    probe.results.append(result)
                    self.progress.now(f"{name}: {len(probe.results)} of {len(new)} cases")

        order = {case: position for position, case in enumerate(new)}
        probe.results.sort(key=lambda result: order[result.case])
        for result in probe.results:
            result.file = work.file(result.case)
            self._known[keys[result.case], attempt] = result
        cost = f"{time.monotonic() - started:.0f} s" if missing else "stored"
        again = ", second run" if attempt > 1 else ""
        self.progress.say(f"{name}{again}: {tally(probe.results)} ({cost})")
        return {case: self._known[keys[case], attempt] for case in cases}

    def forget(self) -> None:
        """Give the next probe its own entry in the report, even if it repeats an earlier one."""
        self._known.clear()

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

    def _run(self, work: Work, environment: Environment, cases: Sequence[str]) -> Iterator[Result]:
        """A case that runs out of memory is tried once more: another job may have taken it."""
        tries: dict[str, int] = defaultdict(int)
        while cases:
            again = []
            for result in work.run(environment, cases):
                tries[result.case] += 1
                if result.cause == "machine":
                    raise MachineError(f"The machine failed in {result.case}: {result.message}")
                if result.cause == "memory" and tries[result.case] == 1:
                    again.append(result.case)
                else:
                    yield result
            cases = again


def _lasting(result: Result) -> bool:
    """A command says "untestable" for passing reasons too, such as a download that failed."""
    return result.cause != "memory" and (result.outcome, result.case) != ("skip", command.CASE)
