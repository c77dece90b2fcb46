"""Runs child processes with a time limit and a capped log, and leaves none of them behind."""

import contextlib
import marshal
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from driftbisect.util.redact import clean, without_colours

LOG_BYTES = 64_000
_SUPERVISOR = Path(__file__).with_name("supervisor.py")


class Process:
    """A running command. Use it as a context manager: leaving it kills all that it started.

    With `answers`, standard output is kept apart from the log. Only the end of the log is kept, but
    a `reader` is given every line of it.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str],
        answers: bool = False,
        cwd: str | None = None,
        reader: Callable[[str], None] | None = None,
    ) -> None:
        self.timed_out = False
        # Why `stop_when` has killed it, if it has.
        self.stopped = ""
        self._watcher: threading.Thread | None = None
        self._reader = reader
        self._log = bytearray()
        log_reader, log_writer = os.pipe()
        self._supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", _SUPERVISOR],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if answers else log_writer,
            stderr=log_writer,
            start_new_session=True,
        )
        os.close(log_writer)
        self._logger = threading.Thread(target=self._keep_tail, args=[log_reader], daemon=True)
        self._logger.start()
        assert self._supervisor.stdin
        marshal.dump((list(map(str, command)), dict(env), cwd), self._supervisor.stdin)
        self._supervisor.stdin.flush()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        self._supervisor.__exit__(None, None, None)

    @property
    def log(self) -> str:
        return clean(self._log.decode(errors="replace"))

    def descendants(self) -> Iterator[psutil.Process]:
        """Yield the processes that the command has running."""
        with contextlib.suppress(psutil.Error):
            yield from psutil.Process(self._supervisor.pid).children(recursive=True)

    def answers(self, patience: float | None = None) -> Iterator[str]:
        """Yield the lines of standard output, until it ends or is silent for that many seconds."""
        assert self._supervisor.stdout
        while True:
            with self._limit(patience):
                line = self._supervisor.stdout.readline()
            if not line.endswith(b"\n"):
                return
            yield line.decode(errors="replace")

    def wait(self, seconds: float | None = None) -> int:
        """Return the exit code. After a signal, that is 128 plus the number of the signal."""
        with self._limit(seconds):
            code = self._supervisor.wait()
        self._logger.join()
        if self._watcher:
            self._watcher.join()
        return code

    def stop_when(self, reason: Callable[[], str], every: float) -> None:
        """Ask the function every so many seconds, and kill the command once it gives a reason."""

        def watch() -> None:
            while self._logger.is_alive():
                if found := reason():
                    self.stopped = found
                    self._stop()
                    return
                self._logger.join(every)

        self._watcher = threading.Thread(target=watch, daemon=True)
        self._watcher.start()

    @contextlib.contextmanager
    def _limit(self, seconds: float | None) -> Iterator[None]:
        timer = threading.Timer(seconds or 0, self._time_out)
        timer.daemon = True
        if seconds:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _time_out(self) -> None:
        self.timed_out = True
        self._stop()

    def _stop(self) -> None:
        assert self._supervisor.stdin
        self._supervisor.stdin.close()

    def _keep_tail(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as pipe:
            read = pipe.readline if self._reader else pipe.read1
            while chunk := read(LOG_BYTES):
                self._log += chunk
                del self._log[:-LOG_BYTES]
                if self._reader:
                    self._reader(without_colours(chunk.decode(errors="replace")))
