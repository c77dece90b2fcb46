"""Runs the workload on variants. A result that is already known is not computed again."""

import re
import time
from collections.abc import Iterator, Sequence

from driftbisect.cache import traces, unfinished
from driftbisect.cache.store import Store
from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import Environment, NotTheStack
from driftbisect.environments.venvs import Environments
from driftbisect.machine import disk
from driftbisect.model import cost, parsing
from driftbisect.model.recorder import Recorder
from driftbisect.model.report import Probe
from driftbisect.model.result import Result, Results, tally
from driftbisect.model.stack import Stack, is_url
from driftbisect.model.variant import Variant
from driftbisect.probes.baseline import Baseline
from driftbisect.probes.executor import Executor, Task
from driftbisect.probes.options import ProbeOptions
from driftbisect.probes.reproduce import Reproducer
from driftbisect.probes.reruns import Reruns
from driftbisect.probes.turns import Turns
from driftbisect.util import paths, progress
from driftbisect.util.errors import MachineError
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command import exit_status

# In a failure's message. 124 is the exit code of the `timeout` program.
_TIMED_OUT = re.compile(r"^exit 124\b|time(d[ _-]?)?out", re.I)


class Prober:
    def __init__(
        self,
        workload: Workload,
        environments: Environments,
        store: Store,
        recorder: Recorder,
        reproducer: Reproducer,
        options: ProbeOptions,
        executor: Executor,
    ) -> None:
        self._executor = executor
        self.workload = workload
        self.environments = environments
        self.recorder = recorder
        self.reproducer = reproducer
        self.options = options
        self.store = store
        self.reruns = Reruns(workload, environments, executor, self.where)
        self.turns = Turns(workload, environments)
        # This run's results, by key and attempt. It also has those that may not be stored.
        self._seen: dict[tuple[str, int], Result] = {}
        self._has_run_anything = False
        # The tasks that have been started ahead of their probes, by the probe's keys and attempt.
        self._started: dict[str, Task] = {}
        # The stacks that have had their turn to save files for the others.
        self._savers: set[str] = set()
        # How each stack was last installed.
        self._overlays: dict[str, frozenset[str]] = {}
        self._invocation = unfinished.invocation_id()

    def probe(
        self,
        name: str,
        variant: Variant,
        cases: Sequence[str],
        attempt: int = 1,
        baseline: Baseline | None = None,
        is_baseline: bool = False,
    ) -> Results:
        """Return each case's result on the variant, which the report calls `name`.

        Each `attempt` is a run of its own. Without a `baseline`, the variant is its own.
        `is_baseline` marks a run that only serves to measure a baseline's metrics.
        """
        baseline = baseline or Baseline(variant.stack)
        keys = self._keys(variant, cases, baseline)
        results = {
            case: self._seen[key, attempt]
            for case, key in keys.items()
            if (key, attempt) in self._seen
        }
        if new := {case: key for case, key in keys.items() if case not in results}:
            probe = Probe(
                name=name,
                python=variant.stack.python,
                versions=variant.stack.versions,
                device=self.workload.hardware.device,
                attempt=attempt,
                baseline=is_baseline,
            )
            self._fill(probe, variant, new, baseline)
            for result in probe.results:
                results[result.case] = self._seen[new[result.case], attempt] = result
        return {case: results[case] for case in cases}

    def adopt(self, variant: Variant, baseline: Baseline, results: Sequence[Result]) -> None:
        """Let runs that were made for the baseline count as the variant's first attempts too."""
        for attempt, result in enumerate(results, 1):
            key = self._keys(variant, [result.case], baseline)[result.case]
            self._seen[key, attempt] = result

    def width(self, cases: Sequence[str]) -> int:
        """Return how many probes of these cases may run at once."""
        return self.options.parallel or self._executor.width(self.workload, cases)

    def start(
        self,
        variant: Variant,
        cases: Sequence[str],
        attempt: int = 1,
        baseline: Baseline | None = None,
        is_baseline: bool = False,
    ) -> None:
        """Begin the run that `probe` will need for these arguments, and do not wait for it."""
        baseline = baseline or Baseline(variant.stack)
        every_key = self._keys(variant, cases, baseline)
        keys = {case: key for case, key in every_key.items() if (key, attempt) not in self._seen}
        name = paths.digest(keys, attempt, is_baseline)
        is_saver = self.where(variant.stack) == self.where(baseline.stack)
        can_load = is_saver or self.where(baseline.stack) in self._savers
        if name in self._started or not (can_load or self._loads_nothing(cases)):
            return
        probe = Probe(name="", attempt=attempt, baseline=is_baseline)
        if task := self._plan(probe, variant, keys, baseline)[1]:
            self._started[name] = task
            self._executor.start(task)

    def _loads_nothing(self, cases: Sequence[str]) -> bool:
        return not any(self.workload.cases[case].loads_saved_files for case in cases)

    def discover(self, variant: Variant, cases: list[str]) -> list[str]:
        """Return the cases, with those that their checks find on this variant."""
        return self.workload.discover(lambda: self.environments.get(variant), cases)

    def library_options(self, variant: Variant, package: str) -> set[str]:
        """Return the options that the package offers in this variant."""
        return self.workload.library_options(lambda: self.environments.get(variant), package)

    def environment_of(self, stack: Stack) -> Environment:
        """Return the environment in which the stack was probed."""
        overlay = self._overlays.get(self.where(stack), frozenset())
        return self.environments.get(Variant(stack, overlay))

    def repeat(
        self,
        name: str,
        variant: Variant,
        cases: Sequence[str],
        baseline: Baseline | None = None,
        turn: int = 1,
    ) -> Results:
        """Run each case until it fails, or --repeat times. Each `turn` has runs of its own."""
        results: Results = {}
        first = (turn - 1) * self.options.repeat + 1
        for attempt in range(first, first + self.options.repeat):
            passing = [c for c in cases if c not in results or results[c].outcome == "pass"]
            results |= self.probe(name, variant, passing, attempt, baseline)
        return results

    def _keys(self, variant: Variant, cases: Sequence[str], baseline: Baseline) -> dict[str, str]:
        """Return the key under which each case's result is stored."""
        where, saver = self.where(variant.stack), self.where(baseline.stack)
        # Baselines are always measured anew. So stored runs are reused only where the command
        # repeats its baseline exactly, and are never compared with runs of another day.
        baseline_runs = baseline.command and baseline.command.runs
        return {
            case: paths.digest(
                where,
                case,
                self.workload.cases[case].fingerprint,
                self.workload.cases[case].loads_saved_files and saver,
                baseline_runs,
                *variant.changes,
            )
            for case in cases
        }

    def where(self, stack: Stack) -> str:
        """Return a digest of the installed stack and the hardware."""
        return paths.digest(self.environments.identity(stack), repr(self.workload.hardware))

    def _stored(self, probe: Probe, variant: Variant, case: str, key: str) -> Result | None:
        """Return the stored result, if it may stand in for a new run."""
        # Further attempts confirm a difference. Once any run is new, they must all be new too.
        if probe.baseline or (probe.attempt > 1 and self._has_run_anything):
            return None
        invocation = self._invocation_for(case)
        stored = self.store.get(key, probe.attempt, self.workload.timeout, invocation)
        if stored is None or (stored.trace and not traces.location(stored.trace).exists()):
            return None
        if not variant.watched <= stored.ran.keys():
            return None
        if invocation:
            self.recorder.note(
                "This run resumed an interrupted one, and reused its results. If you have changed "
                "data or anything outside this folder since that began, run it again with --rerun."
            )
        return stored

    def _invocation_for(self, case: str) -> str | None:
        """Return the only invocation that may reuse the case's result, or None if any may."""
        return None if self.workload.cases[case].is_cacheable else self._invocation

    def _keep(self, probe: Probe, key: str, result: Result) -> None:
        invocation = self._invocation_for(result.case)
        self.store.put(key, probe.attempt, self.workload.timeout, result, invocation)

    def _mark_unfinished(self, task: Task) -> None:
        if not all(self.workload.cases[case].is_cacheable for case in task.cases):
            unfinished.save()

    def _plan(
        self, probe: Probe, variant: Variant, keys: dict[str, str], baseline: Baseline
    ) -> tuple[list[Result], Task | None]:
        """Return the probe's stored results, and the task that computes the rest."""
        started = self._started.pop(paths.digest(keys, probe.attempt, probe.baseline), None)
        own, saver = (traces.folder(self.where(s)) for s in (variant.stack, baseline.stack))
        running = started.cases if started else ()
        stored = {
            c: None if c in running else self._stored(probe, variant, c, keys[c]) for c in keys
        }
        found, missing = list(filter(None, stored.values())), [c for c in keys if not stored[c]]
        if not missing or (started and started.cases == missing):
            return found, started

        key = paths.digest(
            [keys[case] for case in missing], probe.attempt, probe.baseline, sorted(variant.watched)
        )
        environment, folders = self.environments.get(variant), TraceFolders(own, saver)
        self._has_run_anything |= not probe.baseline
        task = Task(key, self.workload, environment, missing, folders, probe.attempt > 1)
        self._mark_unfinished(task)
        return found, task

    def _fill(
        self, probe: Probe, variant: Variant, keys: dict[str, str], baseline: Baseline
    ) -> None:
        """Record the probe with its results: the stored ones, and those of a run of the rest."""
        started = time.monotonic()
        stored, task = self._plan(probe, variant, keys, baseline)
        self.recorder.add_probe(probe)
        for result in stored:
            self._record(probe.name, result, variant, baseline)
        if task:
            with progress.doing(f"{probe.name}: starting"):
                try:
                    for result in self._verified(task):
                        if may_be_stored(result) and not probe.baseline:
                            self._keep(probe, keys[result.case], result)
                        self._record(probe.name, result, variant, baseline)
                        progress.update(f"{probe.name}: {len(probe.results)} of {len(keys)} cases")
                except NotTheStack:
                    self.store.forget((keys[case] for case in task.cases), probe.attempt)
                    probe.results.clear()
                    self.environments.suspect_damage()
                    disk.require_room("")  # on a full disk, the recording is cut short
                    raise
            self._mark_unfinished(task)
        self._savers.add(self.where(variant.stack))
        self._overlays[self.where(variant.stack)] = variant.overlay

        for result in probe.results:
            probe.imported |= result.imported
        order = {case: position for position, case in enumerate(keys)}
        probe.results.sort(key=lambda result: order[result.case])
        taken = f"{time.monotonic() - started:.0f} s" if task else "stored"
        progress.say(f"{probe.label}: {tally(probe.results)} ({taken})")

    def _verified(self, task: Task) -> Iterator[Result]:
        """Run the task, and raise an error if the machine or the environment is not sound."""
        has_failed = False
        for number, result in enumerate(self._executor.results(task), 1):
            # Looking at every file of the environment takes too long to do it for each case.
            if number == len(task.cases) or (result.failed and not has_failed):
                task.environment.require_unchanged()
            has_failed |= result.failed
            _require_working_machine(result)
            yield result

    def _record(self, name: str, result: Result, variant: Variant, baseline: Baseline) -> None:
        result.wording = self.workload.cases[result.case].wording
        result.check.file = self.workload.cases[result.case].file
        result.check.bundled_case = self.workload.cases[result.case].bundled_case
        # `check` takes only a stack, and in that no file without a hash, such as a commit's wheel.
        urls = filter(is_url, variant.stack.versions.values())
        if result.failed and not variant.changes and all(map(parsing.is_lasting, urls)):
            result.reproduce = self.reproducer.check(variant.stack, result.case)
        if result.trace and self.workload.job.is_traced:
            self.reruns.remember(result.trace, name, variant, baseline.stack)
        judged = baseline.judge(result)
        self.recorder.add_result(judged)
        for warning in judged.warnings:
            self.recorder.note(warning)


def _require_working_machine(result: Result) -> None:
    if result.cause == "machine" and result.failed:
        raise MachineError(f"The machine failed in {result.case}: {result.message}")
    if result.outcome != "pass":
        disk.require_room(result.log)


def may_be_stored(result: Result) -> bool:
    """Return whether the result is the stack's own, and owes nothing to the machine's state."""
    if result.cause in ("memory", "machine") or result.outcome == "hang":
        return False
    if result.case in cost.CASES:
        return False
    if result.failed:
        return not _TIMED_OUT.search(result.message)
    # A command may say "untestable" for a reason that passes, such as a download that failed.
    return (result.outcome, result.case) != ("skip", exit_status.CASE)
