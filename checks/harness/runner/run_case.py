"""Runs one case, with a process for each rank and one for the plain runs, and judges it."""

from __future__ import annotations

import os
import random
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import _memo, libraries, models
from ..cases import Case, SavedCase, rank_count
from ..judging import curves, errors, evidence
from ..judging.tensors import FLOORS, compare
from ..judging.verdict import Verdict
from ..trace import Trace
from . import nodes, op_cache, preload, process_group, saved_files, trace_file, warm
from .warm import WarmWorkers
from .workers import Exited, Workers

# The name of the process that computes the reference and the control.
PLAIN = "the plain run"
# After one rank fails, the others get this long to fail too, so the same rank is blamed each time.
GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class Storage:
    """The folders that outlast the run, where the request names any."""

    traces: Path | None = None
    # By the id of a SavedCase, the folder that holds its own. Only with `may_save` does this stack
    # fill a missing one.
    saved: Mapping[str, Path] = field(default_factory=dict)
    may_save: bool = False


@dataclass
class Reply:
    """What one process sends back: its traces or its failure, and the adapters that acted in it."""

    traces: list[Trace]
    failure: Verdict | None
    adapters: list[str]


@dataclass
class Run:
    """What all the processes of one case sent back."""

    # The names of the subject's processes.
    ranks: list[str]
    # By process name: its Reply, or an Exited if it died.
    replies: dict[str, Any]
    # A message that names the processes that were still running at the end, if any were.
    late: str = ""
    log: str = ""


def run_case(
    name: str, case: Case, device: str, timeout: float, storage: Storage, kept: WarmWorkers | None
) -> Verdict:
    """Run the case, after its baselines if it has any. Without `kept` processes, fork new ones."""
    if case.kernels and device != "cuda":
        return Verdict("skip", message="needs a GPU")
    baselines = []
    for baseline in case.baselines:
        run = _run_baseline(baseline, device, timeout)
        if failure := _failure(run):
            return replace(errors.of_baseline(failure), log=run.log)
        baselines.append(run.replies[run.ranks[0]].traces[0])
    if isinstance(case, SavedCase):
        subject, plain = partial(saved_run, name, case, storage), False
    else:
        subject, plain = partial(subject_run, case), not baselines
    run = _run(case, device, timeout, partial(_measured, name, case, subject), plain, kept)
    verdict = decide(case, run, baselines)
    if storage.traces and not _failure(run):
        quantities = _evidence(case, run, baselines)
        if quantities or verdict.outcome != "skip":
            inputs = run.replies[run.ranks[0]].traces[0].inputs
            verdict.trace = trace_file.write(storage.traces, name, inputs, quantities)
    replies = [reply for reply in run.replies.values() if isinstance(reply, Reply)]
    verdict.adapters = sorted({name for reply in replies for name in reply.adapters})
    if "shared_gpu" in verdict.adapters:
        verdict.warnings.append("There are fewer free GPUs than ranks, so ranks shared a GPU.")
    verdict.log = run.log
    return verdict


def _run(
    case: Case,
    device: str,
    timeout: float,
    subject: Callable[[int, str], list[Trace]],
    plain: bool,
    kept: WarmWorkers | None = None,
) -> Run:
    """Start a process for each rank, and one for the plain runs if asked, and wait for them."""
    names = [f"rank {rank}" for rank in range(rank_count(case))]
    workers = kept.workers if kept else Workers()
    with tempfile.TemporaryDirectory() as folder:
        # All processes start from one random state, wherever they run and whatever they ran before.
        start = partial(reply_to, case, device, Path(folder), random.getrandbits(31), bool(kept))
        if plain:
            workers.start(PLAIN, partial(start, partial(plain_runs, case, device)))
        if plain and process_group.gpus_are_exclusive():
            workers.wait(timeout)
            if PLAIN in workers.replies:
                workers.end(PLAIN)  # only that frees its GPU
        for rank, name in enumerate(names):
            node = rank // process_group.ranks_per_node(len(names))
            function = partial(start, partial(subject, rank, device))
            workers.start(name, partial(_on_node, node, function) if node else function)

        late = _wait(workers, names, timeout, Path(folder))
        run = Run(names, dict(workers.replies), late, workers.log.decode(errors="replace"))
        if not kept:
            workers.close()
        elif _failure(run):
            kept.discard()
        else:
            kept.keep()
    return run


def _on_node(node: int, function: Callable[[], Reply]) -> Reply | Exited:
    try:
        reply: Reply | Exited = nodes.call(nodes.agents[node - 1], function)
    except nodes.NodeLost as error:
        return Reply([], Verdict("crash", "node lost", str(error), cause="machine"), [])
    return reply


def _wait(workers: Workers, ranks: list[str], timeout: float, folder: Path) -> str:
    """Wait until the case is decided. Return a message if some process has not finished."""

    def rank_failed() -> bool:
        return _first_failure(workers.replies, ranks) is not None

    workers.wait(timeout, until=rank_failed, paused=lambda: op_cache.building(folder))
    if rank_failed():
        # If the plain run fails as well, the subject's library is not to blame.
        workers.wait(timeout, until=lambda: PLAIN not in workers.running)
        workers.wait(GRACE_SECONDS)
    else:
        workers.log_stacks()
    if workers.running:
        return f"{', '.join(workers.running)} did not finish in {timeout:g} s"
    return ""


@_memo.once
def _run_baseline(case: Case, device: str, timeout: float) -> Run:
    """Run a baseline. Several cases have the same ones, and each runs only once in a probe."""
    return _run(case, device, timeout, partial(subject_run, case), plain=False)


def _measured(
    name: str, case: Case, subject: Callable[[int, str], list[Trace]], rank: int, device: str
) -> list[Trace]:
    """Run the subject. In a comparison, the startup hook records which packages run in it."""
    coverage = sys.modules.get("_driftbisect_startup.coverage")
    if coverage is None:
        return subject(rank, device)
    # Waiting for a library that was imported only for other cases would slow this one down.
    coverage.measure(name, libraries.registry().keys() - {*libraries.ALWAYS_NEEDED, *case.needs})
    try:
        return subject(rank, device)
    finally:
        coverage.measure(None)


def plain_runs(case: Case, device: str) -> list[Trace]:
    """Compute the reference and the control."""
    return [case.reference(device), case.control(device)]


def subject_run(case: Case, rank: int, device: str) -> list[Trace]:
    """Make this process one of the case's ranks, and run the subject on it."""
    if case.kernels:
        op_cache.require_nvcc()
    if "torch" in case.needs:
        op_cache.use_cache()
        process_group.join(rank, rank_count(case), device, Path.cwd())
    libraries.start_rank(case, device)
    trace = case.subject(rank, device)
    trace.inputs = models.digest_of_initial_weights()
    return [trace]


def saved_run(name: str, case: SavedCase, storage: Storage, rank: int, device: str) -> list[Trace]:
    """Run a case on its saved files. With no folder for them, it saves into its scratch folder."""
    if case.trains:
        process_group.join(rank, 1, device, Path.cwd())
    libraries.start_rank(case, device)
    folder = storage.saved.get(name, Path.cwd()) / trace_file.file_name(name)
    return saved_files.run(case, folder, storage.may_save or name not in storage.saved, device)


def reply_to(
    case: Case, device: str, folder: Path, seed: int, is_kept: bool, run: Callable[[], list[Trace]]
) -> Reply:
    """In a worker, finish the imports and call `run`. An exception becomes a failure."""
    os.chdir(folder)
    try:
        if failure := preload.require(case.needs, device):
            return Reply([], failure, libraries.active_adapters)
        libraries.seed(case.needs, seed)
        if is_kept:
            warm.remember(case.needs)
        return Reply(run(), None, libraries.active_adapters)
    except saved_files.Removed as error:
        traceback.print_exc()
        return Reply([], Verdict("crash", "API removed", str(error)), libraries.active_adapters)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return Reply([], errors.from_exception(error), libraries.active_adapters)


def decide(case: Case, run: Run, baselines: Sequence[Trace] = ()) -> Verdict:
    """Return the run's failure if it has one. Otherwise judge what the subject computed."""
    if failure := _failure(run):
        return failure
    subjects = [run.replies[name].traces[0] for name in run.ranks]
    if isinstance(case, SavedCase):
        return Verdict("pass", message=subjects[0].remark)
    if baselines:
        return curves.judge(subjects[0], baselines)
    reference, control = run.replies[PLAIN].traces
    return compare(reference, control, subjects, case.coarsest_dtype)


def _evidence(case: Case, run: Run, baselines: Sequence[Trace]) -> list[evidence.Quantity]:
    """Return what to store of a run that came to its end."""
    subjects = [run.replies[name].traces[0] for name in run.ranks]
    floor = FLOORS[case.coarsest_dtype]
    if isinstance(case, SavedCase):
        subject, nudged = run.replies[run.ranks[0]].traces
        return evidence.of_saved_case(subject, nudged, 0.0 if case.exact else floor)
    if baselines:
        return evidence.of_curve(subjects[0], baselines)
    reference, control = run.replies[PLAIN].traces
    return evidence.of_tensors(reference, control, subjects, floor)


def _failure(run: Run) -> Verdict | None:
    """Return the verdict on a run in which some process failed or did not finish."""
    if failure := _first_failure(run.replies, [PLAIN]):
        return errors.of_plain_run(failure)
    if failure := _first_failure(run.replies, run.ranks):
        return failure
    if run.late:
        return Verdict("hang", "hang", run.late)
    return None


def _first_failure(by_name: dict[str, Any], names: list[str]) -> Verdict | None:
    """Return the failure that best explains what happened to these processes, if any failed."""
    replies = [by_name[name] for name in names if name in by_name]
    deaths = [errors.from_exit(reply) for reply in replies if isinstance(reply, Exited)]
    raised = [reply.failure for reply in replies if isinstance(reply, Reply) and reply.failure]
    return errors.root_failure(deaths, raised)
