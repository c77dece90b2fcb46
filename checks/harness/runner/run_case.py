"""Runs one case in processes of its own, so that no state passes from one case to the next."""

from __future__ import annotations

import os
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import _memo, libraries
from ..cases import Case, rank_count
from ..judging import curves, errors
from ..judging.tensors import compare
from ..judging.verdict import Verdict
from ..trace import Trace
from . import op_cache, preload, process_group
from .workers import Exited, Workers

# The name of the process that computes the reference and the control.
PLAIN = "the plain run"
# After one rank fails, the others get this long to fail too, so the same rank is blamed each time.
GRACE_SECONDS = 1.0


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


def run_case(case: Case, device: str, timeout: float) -> Verdict:
    """Run the case, after its baselines if it has any, and judge it."""
    if case.kernels and device != "cuda":
        return Verdict("skip", message="needs a GPU")
    baselines = []
    for baseline in case.baselines:
        run = _run_once(baseline, device, timeout, False)
        if failure := _failure(run):
            return replace(errors.of_baseline(failure), log=run.log)
        baselines.append(run.replies[run.ranks[0]].traces[0])
    run = _run(case, device, timeout, plain=not baselines)
    verdict = decide(case, run, baselines)
    replies = [reply for reply in run.replies.values() if isinstance(reply, Reply)]
    verdict.adapters = sorted({name for reply in replies for name in reply.adapters})
    verdict.log = run.log
    return verdict


def _run(case: Case, device: str, timeout: float, plain: bool) -> Run:
    """Start a process for each rank, and one for the plain runs if asked, and wait for them."""
    names = [f"rank {rank}" for rank in range(rank_count(case))]
    with tempfile.TemporaryDirectory() as folder, Workers() as workers:
        start = partial(reply_to, case, device, Path(folder))
        if plain:
            workers.start(PLAIN, partial(start, partial(plain_runs, case, device)))
        for rank, name in enumerate(names):
            workers.start(name, partial(start, partial(subject_run, case, rank, device)))

        def rank_failed() -> bool:
            return _first_failure(workers.replies, names) is not None

        workers.wait(timeout, until=rank_failed, paused=lambda: op_cache.building(Path(folder)))
        if rank_failed():
            # If the plain run fails as well, the subject's library is not to blame.
            workers.wait(timeout, until=lambda: PLAIN not in workers.running)
            workers.wait(GRACE_SECONDS)
        else:
            workers.log_stacks()
        late = ""
        if workers.running:
            late = f"{', '.join(workers.running)} did not finish in {timeout:g} s"
    return Run(names, workers.replies, late, workers.log.decode(errors="replace"))


# Several cases have the same baselines, and each baseline runs only once in a probe.
_run_once = _memo.once(_run)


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
    return [case.subject(rank, device)]


def reply_to(case: Case, device: str, folder: Path, run: Callable[[], list[Trace]]) -> Reply:
    """In a forked process, finish the imports and call `run`. An exception becomes a failure."""
    os.chdir(folder)
    try:
        if failure := preload.require(case.needs, device):
            return Reply([], failure, libraries.active_adapters)
        return Reply(run(), None, libraries.active_adapters)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return Reply([], errors.from_exception(error), libraries.active_adapters)


def decide(case: Case, run: Run, baselines: Sequence[Trace] = ()) -> Verdict:
    """Return the run's failure if it has one. Otherwise judge what the subject computed."""
    if failure := _failure(run):
        return failure
    subjects = [run.replies[name].traces[0] for name in run.ranks]
    if baselines:
        return curves.judge(subjects[0], baselines)
    reference, control = run.replies[PLAIN].traces
    return compare(reference, control, subjects, getattr(case, "dtype", "fp32"))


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
