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
    """A group of forked processes. Closing it kills them and whatever they started."""

    def __init__(self) -> None:
        self.replies: dict[str, Any] = {}
        self.log = b""
        self._log_reader, self._log_writer = os.pipe()
        os.set_blocking(self._log_reader, False)
        self._processes: dict[str, BaseProcess] = {}
        self._connections: dict[str, Connection] = {}
        self._pending: dict[Connection, str] = {}

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for name in list(self._processes):
            self.end(name)
        for connection in self._connections.values():
            connection.close()
        self._read_log()
        os.close(self._log_reader)
        os.close(self._log_writer)

    def end(self, name: str) -> None:
        """Kill one worker and whatever it started. Its reply stays."""
        process = self._processes.pop(name)
        assert process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()

    @property
    def running(self) -> list[str]:
        """The names of the workers that have not replied yet."""
        return list(self._pending.values())

    def start(self, name: str, function: Callable[[], object]) -> None:
        """Call the function in the process of this name, which is forked if there is none yet.

        What the function returns becomes `replies[name]`.
        """
        self.replies.pop(name, None)
        if name in self._processes:
            with contextlib.suppress(BrokenPipeError):  # `wait` reports that it has died
                self._connections[name].send(function)
        else:
            self._connections[name], other_end = _FORK.Pipe()
            self._processes[name] = _FORK.Process(target=self._serve, args=(function, other_end))
            self._processes[name].start()
            other_end.close()
        self._pending[self._connections[name]] = name

    def forget(self) -> None:
        """Drop the replies and the log so far."""
        self._read_log()
        self.replies, self.log = {}, b""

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

    def _serve(self, function: Callable[[], object], connection: Connection) -> None:
        os.setpgid(0, 0)
        with contextlib.suppress(OSError):
            # Otherwise a gloo thread that wakes up takes the core of the thread that it waits for.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        for stream in (sys.stdout, sys.stderr):
            os.dup2(self._log_writer, stream.fileno())
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1)
        try:
            # Stay alive until killed. Exiting would break the other ranks' connections, and their
            # errors would hide the first failure.
            while True:
                connection.send(function())
                function = connection.recv()
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def _receive(self, connection: Connection) -> None:
        name = self._pending.pop(connection)
        try:
            self.replies[name] = connection.recv()
        except (EOFError, OSError):
            self._processes[name].join()
            self.replies[name] = Exited(self._processes[name].exitcode or 0)
        self._read_log()

    def _read_log(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self.log = (self.log + os.read(self._log_reader, 1 << 20))[-LOG_BYTES:]
