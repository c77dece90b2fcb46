"""Runs functions in forked processes, which share one time limit and one log."""

from __future__ import annotations

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

LOG_BYTES = 64_000
_FORK = multiprocessing.get_context("fork")


class Exited(int):
    """Stands for the reply of a worker that died. It is the exit code, or minus the signal."""


class Workers:
    """A group of forked processes. Leaving its context kills them and whatever they started."""

    def __init__(self) -> None:
        self.replies: dict[str, Any] = {}
        self.log = b""
        self._log_reader, self._log_writer = os.pipe()
        os.set_blocking(self._log_reader, False)
        self._processes: dict[str, BaseProcess] = {}
        self._pending: dict[Connection, str] = {}

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes.values():
            assert process.pid
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
        self._read_log()
        os.close(self._log_reader)
        os.close(self._log_writer)

    @property
    def running(self) -> list[str]:
        """The names of the workers that have not replied yet."""
        return list(self._pending.values())

    def start(self, name: str, function: Callable[[], object]) -> None:
        """Call the function in a new process. What it returns becomes `replies[name]`."""
        reader, writer = _FORK.Pipe(duplex=False)
        process = _FORK.Process(target=self._call_and_reply, args=(function, writer))
        process.start()
        writer.close()
        self._processes[name] = process
        self._pending[reader] = name

    def wait(
        self,
        seconds: float,
        until: Callable[[], bool] = lambda: False,
        paused: Callable[[], bool] = lambda: False,
    ) -> None:
        """Gather replies until all are in, `until` is true, or the time is up.

        Time does not count while `paused` is true.
        """
        while self._pending and not until() and seconds > 0:
            started = time.monotonic()
            for ready in wait([*self._pending, self._log_reader], min(seconds, 1.0)):
                if isinstance(ready, Connection):
                    self._receive(ready)
                else:
                    self._read_log()
            if not paused():
                seconds -= time.monotonic() - started

    def log_stacks(self) -> None:
        """Have each unfinished worker print where it is."""
        for name in self.running:
            pid = self._processes[name].pid
            assert pid
            self.log += f"\n{name} is stuck at:\n".encode()
            os.kill(pid, signal.SIGUSR1)
            time.sleep(0.2)
            self._read_log()

    def _call_and_reply(self, function: Callable[[], object], writer: Connection) -> None:
        os.setpgid(0, 0)
        with contextlib.suppress(OSError):
            # Otherwise a gloo thread that wakes up takes the core of the thread that it waits for.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        for stream in (sys.stdout, sys.stderr):
            os.dup2(self._log_writer, stream.fileno())
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1)
        try:
            writer.send(function())
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        # Stay alive until killed. Exiting would break the other ranks' connections, and their
        # errors would hide the first failure.
        while True:
            signal.pause()

    def _receive(self, reader: Connection) -> None:
        name = self._pending.pop(reader)
        with reader:
            try:
                self.replies[name] = reader.recv()
            except (EOFError, OSError):
                self._processes[name].join()
                self.replies[name] = Exited(self._processes[name].exitcode or 0)

    def _read_log(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self.log = (self.log + os.read(self._log_reader, 1 << 20))[-LOG_BYTES:]
