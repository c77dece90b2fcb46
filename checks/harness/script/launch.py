"""Runs and judges the case of a stand-alone script. This code goes into the script."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing.connection
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from ..cases import Case, Skip
from ..judging import curves
from ..judging.tensors import compare
from ..judging.verdict import Verdict
from ..stack import np
from ..trace import Trace

Subject = Callable[[Case, int], Trace]


def against_plain_pytorch(
    case: Case, subject: Subject, ranks: int, dtype: str, seconds: int
) -> None:
    """Run the subject on each rank, and compare it with the reference and the control."""
    calls: list[Callable[[], Any]] = [lambda: (case.reference("cpu"), case.control("cpu"))]
    calls += [partial(subject, case, rank) for rank in range(ranks)]
    (reference, control), *subjects = in_processes(calls, seconds)
    for quantity, steps in reference.steps.items():
        for name, run in [("expected", steps), ("actual", subjects[0].steps.get(quantity))]:
            if run and run[-1]:
                values = np.concatenate([np.ravel(run[-1][key]) for key in sorted(run[-1])])
                print(f"{name:8} {quantity}: {np.array2string(values, 200, 6, threshold=60)}")
    finish(compare(reference, control, subjects, dtype))


def against_baselines(case: Case, subject: Subject, ranks: int, dtype: str, seconds: int) -> None:
    """Compare the case's loss curve with those of its baselines."""
    runs = []
    for number, one in enumerate([case, *case.baselines]):
        Path(f"run{number}").mkdir()
        os.chdir(f"run{number}")
        calls = [partial(subject, one, rank) for rank in range(getattr(one, "ranks", 1))]
        runs.append(in_processes(calls, seconds)[0])
    finish(curves.judge(runs[0], runs[1:]))


def finish(verdict: Verdict) -> NoReturn:
    word, code = {"pass": ("OK", 0), "mismatch": ("WRONG", 1), "skip": ("SKIP", 2)}[verdict.outcome]
    if verdict.error is not None:
        print(f"The relative error is {verdict.error:.1e}, and the limit {verdict.limit:.1e}.")
    print(": ".join(filter(None, [word, verdict.message])), flush=True)
    os._exit(code)


def in_processes(calls: list[Any], seconds: int) -> list[Any]:
    """Make each call in a process of its own. Exit if one of them fails or hangs."""

    def work(call: Callable[[], object], pipe: Any) -> None:
        try:
            pipe.send(call())
        except Skip as reason:
            finish(Verdict("skip", message=str(reason)))
        signal.pause()  # a rank that left would break the others' connections

    fork, processes = multiprocessing.get_context("fork"), {}
    results: dict[Any, Any] = {}
    for call in calls:
        reader, writer = fork.Pipe()
        processes[reader] = fork.Process(target=work, args=(call, writer))
        processes[reader].start()
    ends: dict[Any, Any] = {process.sentinel: process for process in processes.values()}
    try:
        while len(results) < len(calls):
            ready: Any = multiprocessing.connection.wait([*ends, *processes], seconds)
            if not ready:
                sys.exit(f"HANG: no answer in {seconds} s")
            if ready[0] in ends:
                ends[ready[0]].join()
                code = ends[ready[0]].exitcode
                how = signal.Signals(-code).name if code < 0 else f"exit {code}"
                sys.exit(2 if code == 2 else f"CRASH: a process ended with {how}")
            results[ready[0]] = ready[0].recv()
    finally:
        for process in processes.values():
            process.kill()
    return [results[reader] for reader in processes]


def preload(*modules: str) -> None:
    """Import once what each process would otherwise import for itself."""
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
