"""Runs one case in processes of its own, so that no state passes from one case to the next."""

from __future__ import annotations

import os
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import adapters, failures, libraries, ops, ranks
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


def run_case(case: Case, device: str, timeout: float) -> Verdict:
    if case.kernels and device != "cuda":
        return Verdict("skip", message="needs a GPU")
    names = [f"rank {rank}" for rank in range(rank_count(case))]
    with tempfile.TemporaryDirectory() as folder, Workers() as workers:
        start = partial(reply_to, case, device, Path(folder))
        workers.start(PLAIN, partial(start, partial(plain_runs, case, device)))
        for rank, name in enumerate(names):
            workers.start(name, partial(start, partial(subject_run, case, rank, device)))

        def rank_failed() -> bool:
            return _first_failure(workers, names) is not None

        workers.wait(timeout, until=rank_failed, paused=lambda: ops.building(Path(folder)))
        if rank_failed():
            workers.wait(timeout, until=lambda: PLAIN in workers.replies)
            workers.wait(GRACE_SECONDS)
        verdict = decide(case, workers, names, timeout)
    replies = [reply for reply in workers.replies.values() if isinstance(reply, Reply)]
    verdict.adapters = sorted({name for reply in replies for name in reply.adapters})
    verdict.log = workers.log.decode(errors="replace")
    return verdict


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


def decide(case: Case, workers: Workers, names: list[str], timeout: float) -> Verdict:
    plain_failure, failure = _first_failure(workers, [PLAIN]), _first_failure(workers, names)
    if plain_failure and (plain_failure.cause or plain_failure.outcome == "skip"):
        return plain_failure
    if plain_failure:
        return Verdict("skip", message=f"plain PyTorch cannot run this: {plain_failure.message}")
    if failure:
        return failure
    if workers.running:
        workers.log_stacks()
        late = ", ".join(workers.running)
        return Verdict("hang", "hang", f"{late} did not finish in {timeout:g} s")
    reference, control = workers.replies[PLAIN].traces
    subjects = [workers.replies[name].traces[0] for name in names]
    return compare(reference, control, subjects, getattr(case, "dtype", "fp32"))


def _first_failure(workers: Workers, names: list[str]) -> Verdict | None:
    """A death comes before an exception, which it may have caused. Then the lowest rank does."""
    replies = [workers.replies[name] for name in names if name in workers.replies]
    deaths = [failures.from_exit(reply) for reply in replies if isinstance(reply, Exited)]
    raised = [reply.failure for reply in replies if isinstance(reply, Reply) and reply.failure]
    return next(iter(deaths + raised), None)
