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

from . import adapters, curves, failures, libraries, ops, ranks, shared
from .cases import Case, rank_count
from .compare import compare
from .stack import deepspeed, dist
from .trace import Trace
from .verdict import Verdict
from .workers import Exited, Workers

PLAIN = "the plain run"
# After one rank fails the others get this long, so that the same rank is blamed each time.
GRACE_SECONDS = 1.0


@dataclass
class Reply:
    traces: list[Trace]
    failure: Verdict | None
    adapters: list[str]


@dataclass
class Run:
    ranks: list[str]
    # Each process's Reply, or how it Exited.
    replies: dict[str, Any]
    # Says which processes were still running, if any were.
    late: str = ""
    log: str = ""


def run_case(case: Case, device: str, timeout: float) -> Verdict:
    if case.kernels and device != "cuda":
        return Verdict("skip", message="needs a GPU")
    baselines = []
    for other in case.baselines:
        run = _run_once(other, device, timeout, False)
        if failure := _failure(run):
            skip = Verdict("skip", message=f"the baseline cannot run: {failure.message}")
            return replace(failure if failure.cause else skip, log=run.log)
        baselines.append(run.replies[run.ranks[0]].traces[0])
    run = _run(case, device, timeout, plain=not baselines)
    verdict = decide(case, run, baselines)
    replies = [reply for reply in run.replies.values() if isinstance(reply, Reply)]
    verdict.adapters = sorted({name for reply in replies for name in reply.adapters})
    verdict.log = run.log
    return verdict


def _run(case: Case, device: str, timeout: float, plain: bool) -> Run:
    names = [f"rank {rank}" for rank in range(rank_count(case))]
    with tempfile.TemporaryDirectory() as folder, Workers() as workers:
        start = partial(reply_to, case, device, Path(folder))
        if plain:
            workers.start(PLAIN, partial(start, partial(plain_runs, case, device)))
        for rank, name in enumerate(names):
            workers.start(name, partial(start, partial(subject_run, case, rank, device)))

        def rank_failed() -> bool:
            return _first_failure(workers.replies, names) is not None

        workers.wait(timeout, until=rank_failed, paused=lambda: ops.building(Path(folder)))
        if rank_failed():
            workers.wait(timeout, until=lambda: PLAIN not in workers.running)
            workers.wait(GRACE_SECONDS)
        else:
            workers.log_stacks()
        late = workers.running and f"{', '.join(workers.running)} did not finish in {timeout:g} s"
    return Run(names, workers.replies, late or "", workers.log.decode(errors="replace"))


_run_once = shared.once(_run)


def plain_runs(case: Case, device: str) -> list[Trace]:
    return [case.reference(device), case.control(device)]


def subject_run(case: Case, rank: int, device: str) -> list[Trace]:
    if case.kernels:
        ops.require_nvcc()
    if "torch" in case.needs:
        ops.use_cache()
        ranks.join(rank, rank_count(case), device, Path.cwd())
    adapters.apply(case.needs, device)
    if "deepspeed" in case.needs:
        deepspeed.init_distributed(dist.get_backend())
    return [case.subject(rank, device)]


def reply_to(case: Case, device: str, folder: Path, run: Callable[[], list[Trace]]) -> Reply:
    os.chdir(folder)
    try:
        failure = libraries.require(case.needs, device)
        return Reply([] if failure else run(), failure, adapters.active)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return Reply([], failures.from_exception(error), adapters.active)


def decide(case: Case, run: Run, baselines: Sequence[Trace] = ()) -> Verdict:
    if failure := _failure(run):
        return failure
    subjects = [run.replies[name].traces[0] for name in run.ranks]
    if baselines:
        return curves.judge(subjects[0], baselines)
    reference, control = run.replies[PLAIN].traces
    return compare(reference, control, subjects, getattr(case, "dtype", "fp32"))


def _failure(run: Run) -> Verdict | None:
    plain = _first_failure(run.replies, [PLAIN])
    if plain and (plain.cause or plain.outcome == "skip"):
        return plain
    if plain:
        return Verdict("skip", message=f"plain PyTorch cannot run this: {plain.message}")
    hang = Verdict("hang", "hang", run.late) if run.late else None
    return _first_failure(run.replies, run.ranks) or hang


def _first_failure(by_name: dict[str, Any], names: list[str]) -> Verdict | None:
    """A death comes before an exception, which it may have caused. Then the lowest rank does."""
    replies = [by_name[name] for name in names if name in by_name]
    deaths = [failures.from_exit(reply) for reply in replies if isinstance(reply, Exited)]
    raised = [reply.failure for reply in replies if isinstance(reply, Reply) and reply.failure]
    return next(iter(deaths + raised), None)
