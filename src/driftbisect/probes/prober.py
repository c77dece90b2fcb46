"""Runs the workload on variants. A result that is already known is not computed again."""

import time
from collections.abc import Iterator, Sequence

from driftbisect.cache.store import Store
from driftbisect.environments.venvs import Environment, Environments
from driftbisect.machine import disk
from driftbisect.model.recorder import Recorder
from driftbisect.model.report import Probe, Result, Results, tally
from driftbisect.model.variant import Variant
from driftbisect.probes.options import ProbeOptions
from driftbisect.probes.reproduce import Reproducer
from driftbisect.util import paths, progress
from driftbisect.util.errors import MachineError
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command import exit_status
from driftbisect.workloads.command.baseline import Baseline


class Prober:
    def __init__(
        self,
        workload: Workload,
        environments: Environments,
        store: Store,
        recorder: Recorder,
        reproducer: Reproducer,
        options: ProbeOptions,
    ) -> None:
        self.workload = workload
        self.environments = environments
        self.recorder = recorder
        self.reproducer = reproducer
        self.options = options
        self._store = store
        # This run's results, by key and attempt. It also has those that may not be stored.
        self._seen: dict[tuple[str, int], Result] = {}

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

        Each `attempt` is a run of its own. Metrics are judged against the `baseline`, and
        `is_baseline` marks a run that only serves to make one.
        """
        keys = self._keys(variant, cases)
        results = {
            case: _judged(self._seen[key, attempt], baseline)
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

    def _keys(self, variant: Variant, cases: Sequence[str]) -> dict[str, str]:
        """Return the key under which each case's result is stored."""
        where = self.environments.identity(variant.stack), repr(self.workload.hardware)
        return {case: paths.digest(where, case, self.workload.fingerprint(case)) for case in cases}

    def _fill(
        self, probe: Probe, variant: Variant, keys: dict[str, str], baseline: Baseline | None
    ) -> None:
        """Record the probe with its results: the stored ones, and those of a run of the rest."""
        started, timeout = time.monotonic(), self.workload.timeout
        stored = [case for case in keys if self._store.has(keys[case], probe.attempt, timeout)]
        missing = [case for case in keys if case not in stored]
        environment = self.environments.get(variant) if missing else None

        self.recorder.add_probe(probe)
        for case in stored:
            self._record(self._store.result(keys[case], probe.attempt), variant, baseline)
        if environment:
            with progress.doing(f"{probe.name}: starting"):
                for result in self._run(environment, missing):
                    if _may_be_stored(result):
                        self._store.put_result(keys[result.case], probe.attempt, timeout, result)
                    self._record(result, variant, baseline)
                    progress.update(f"{probe.name}: {len(probe.results)} of {len(keys)} cases")

        order = {case: position for position, case in enumerate(keys)}
        probe.results.sort(key=lambda result: order[result.case])
        cost = f"{time.monotonic() - started:.0f} s" if missing else "stored"
        progress.say(f"{probe.label}: {tally(probe.results)} ({cost})")

    def _run(self, environment: Environment, cases: Sequence[str]) -> Iterator[Result]:
        """Run the cases. One that runs out of memory gets a second try, with no other beside it."""
        out_of_memory = []
        for result in self.workload.run(environment, cases):
            _require_working_machine(result)
            if result.cause == "memory":
                out_of_memory.append(result.case)
            else:
                yield result
        for case in out_of_memory:
            for result in self.workload.run(environment, [case]):
                _require_working_machine(result)
                yield result

    def _record(self, result: Result, variant: Variant, baseline: Baseline | None) -> None:
        result.file = self.workload.file(result.case)
        has_local_wheel = any("file://" in pin for pin in variant.stack.pins)
        if result.failed and not has_local_wheel:
            result.reproduce = self.reproducer.check(variant.stack, result.case)
        self.recorder.add_result(_judged(result, baseline))
        for warning in result.warnings:
            self.recorder.note(warning)
        if "shared_gpu" in result.adapters:
            self.recorder.note("There are fewer free GPUs than ranks, so ranks shared a GPU.")


def _judged(result: Result, baseline: Baseline | None) -> Result:
    """The store has metrics as they were read. Whether they are right depends on the baseline."""
    return baseline.judge(result) if baseline else result


def _require_working_machine(result: Result) -> None:
    if result.cause == "machine" and result.failed:
        raise MachineError(f"The machine failed in {result.case}: {result.message}")
    if result.outcome != "pass":
        disk.require_room(result.log)


def _may_be_stored(result: Result) -> bool:
    """A command may say "untestable" for a passing reason, such as a download that failed."""
    untestable = (result.outcome, result.case) == ("skip", exit_status.CASE)
    return result.cause not in ("memory", "machine") and not untestable
