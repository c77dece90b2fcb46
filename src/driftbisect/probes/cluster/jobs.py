"""Calls functions in Slurm jobs. Each job has a folder in the cache, which all nodes must share.

A job's name and folder follow from what it computes. So after the tool has been killed, the same
command finds its jobs again, whether they are waiting, running or done.
"""

import contextlib
import pickle
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import filelock

from driftbisect.cache import unfinished
from driftbisect.cache.folders import hold
from driftbisect.machine import slurm
from driftbisect.probes.cluster import on_node
from driftbisect.util import files, paths, progress
from driftbisect.util.errors import Error, MachineError, UsageError
from driftbisect.util.text import last_lines

T = TypeVar("T")

MOST_TRIES = 3
# Slurm is asked often at first, and then more and more seldom.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.25, 30.0
# How long a network file system may take to show a file that another node has written.
FILE_DELAY_SECONDS = 60
# The exit codes with which a job's script says that its node cannot see a path.
_NO_CACHE, _NO_PYTHON, _NO_FOLDER = 97, 98, 99


class Jobs:
    """The jobs of one command. Leaving its context cancels those that have not ended."""

    def __init__(self, options: Sequence[str]) -> None:
        slurm.require()
        self._options = options
        self._top = paths.cache() / "slurm" / paths.digest(unfinished.command_id(), options)
        self._folder = self._top / unfinished.invocation_id()
        self._lock = filelock.FileLock(self._top.with_suffix(".lock"))
        # The folders of the jobs that may still be in the queue.
        self._live: set[Path] = set()
        self._was_cut_off = False

    def __enter__(self) -> "Jobs":
        hold(self._top)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError("The same command is already running from this folder.") from None
        # These belong to a run that cannot be resumed, because of an edit or --rerun.
        for stale in set(self._top.glob("*")) - {self._folder}:
            for folder in stale.iterdir():
                slurm.cancel(_name(folder))
            shutil.rmtree(stale, ignore_errors=True)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished.save()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        for folder in self._live:
            slurm.cancel(_name(folder))
        if kind is None and not self._was_cut_off:
            shutil.rmtree(self._top, ignore_errors=True)
        self._lock.release()

    def start(self, key: str, function: Callable[[], object]) -> None:
        """Submit a job that calls the function, unless one with this key is under way or done."""
        folder = self._folder / key
        if folder in self._live:
            return
        self._live.add(folder)
        job = self._find(folder) if folder.exists() else None
        if not (job and not job.has_ended) and not _is_done(folder, job):
            self._submit(folder, function)

    def result(self, key: str, function: Callable[[], T]) -> T:
        """Return what the function returns on a node. After a fault of the cluster, try again."""
        self.start(key, function)
        folder = self._folder / key
        for number in range(1, MOST_TRIES + 1):
            try:
                result: T = self._read(folder, self._wait(folder))
            except MachineError as fault:
                if number == MOST_TRIES:
                    raise MachineError(f"{fault}\nThat was the last of {number} tries.") from None
                progress.say(f"{fault} Trying again.")
                self._submit(folder, function)
            else:
                break
        self._live.discard(folder)
        return result

    def _submit(self, folder: Path, function: Callable[[], object]) -> None:
        slurm.cancel(_name(folder))  # one that Slurm holds after a failed launch
        folder.mkdir(exist_ok=True)
        (folder / on_node.RESULT).unlink(missing_ok=True)
        files.write_atomically(folder / on_node.FUNCTION, pickle.dumps(function))
        slurm.submit(_name(folder), self._options, _script(folder))

    def _find(self, folder: Path) -> slurm.Job | None:
        try:
            return slurm.find(_name(folder))
        except slurm.NoAnswer:
            self._live.clear()  # so that leaving cancels none of them
            self._was_cut_off = True
            raise

    def _wait(self, folder: Path) -> slurm.Job | None:
        """Return the job once it has ended, or None once Slurm has forgotten it."""
        pause = SHORTEST_PAUSE
        with progress.doing("Waiting for Slurm"):
            while (job := self._find(folder)) and not job.has_ended:
                if job.never_starts:
                    raise UsageError(f"{job}, and would never start. Change --slurm.")
                if "requeued held" in job.reason.replace("_", " "):
                    raise MachineError(f"{job}.")
                progress.update(str(job))
                time.sleep(SHORTEST_PAUSE)
                _appears(folder / on_node.RESULT, pause)
                pause = min(1.2 * pause, LONGEST_PAUSE)
        return job

    def _read(self, folder: Path, job: slurm.Job | None) -> Any:
        """Return the result of a job that has ended, or raise what went wrong."""
        if job and job.state == "COMPLETED":
            _appears(folder / on_node.RESULT, FILE_DELAY_SECONDS)
        if not _is_done(folder, job):
            raise _failure(folder, job)
        result = pickle.loads((folder / on_node.RESULT).read_bytes())
        if isinstance(result, Error):
            (folder / on_node.RESULT).unlink()
            raise result
        return result


def _name(folder: Path) -> str:
    return f"driftbisect-{paths.digest(folder)[:12]}"


def _script(folder: Path) -> str:
    own, python, here, cache = (
        shlex.quote(str(path)) for path in (folder, sys.executable, Path.cwd(), paths.cache())
    )
    return f"""#!/bin/sh
test -r {own}/{on_node.FUNCTION} || exit {_NO_CACHE}
test -x {python} || exit {_NO_PYTHON}
cd {here} || exit {_NO_FOLDER}
export DRIFTBISECT_CACHE={cache}
exec {python} -I -m {on_node.__name__} {own} >{own}/log 2>&1
"""


def _appears(file: Path, seconds: float) -> None:
    """Wait until the file exists, but no longer than this."""
    deadline = time.monotonic() + seconds
    # A network file system remembers that a file was missing, until its folder is listed.
    while file not in file.parent.iterdir() and time.monotonic() < deadline:
        time.sleep(SHORTEST_PAUSE)


def _is_done(folder: Path, job: slurm.Job | None) -> bool:
    """Return whether there is a result to trust. A job that Slurm stopped may have left a crash."""
    # Slurm says OUT_OF_MEMORY if any process was killed. The result then says so for its case.
    ran_to_its_end = job is None or job.state in ("COMPLETED", "OUT_OF_MEMORY")
    return ran_to_its_end and (folder / on_node.RESULT).exists()


def _failure(folder: Path, job: slurm.Job | None) -> Error:
    """Explain why a job left no result. Only a MachineError is worth another try."""
    if job is None:
        return MachineError("A Slurm job ended without a result.")
    unseen = {
        _NO_CACHE: f"the cache {paths.cache()}. Set DRIFTBISECT_CACHE to a folder that they share",
        _NO_PYTHON: f"{sys.executable}. Install driftbisect in a folder that they share",
        _NO_FOLDER: f"the current folder, {Path.cwd()}. Run from a folder that they share",
    }
    if job.state == "FAILED" and job.exit_code in unseen:
        return UsageError(f"The compute nodes cannot see {unseen[job.exit_code]}.")
    if job.state == "CANCELLED":
        return Error(f"{job}. Run the same command to go on from here.")
    advice = {
        "TIMEOUT": " Ask for more with --time in --slurm.",
        "OUT_OF_MEMORY": " Ask for more with --mem in --slurm.",
    }
    log = ""
    with contextlib.suppress(FileNotFoundError):
        log = last_lines((folder / "log").read_text("utf-8", "replace"))
    return MachineError(f"{job}.{advice.get(job.state, '')}\n{log}".strip())
