"""Writes one process's records as JSON lines, in the order in which they happened."""

from __future__ import annotations

import array
import base64
import contextlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

from .summaries import Summary


class TraceWriter:
    def __init__(self, rank: int) -> None:
        # A command may run several programs in turn, each with a rank of this number.
        for number in itertools.count():
            self._file = Path(os.environ["DRIFTBISECT_TRACE"], f"{number}-{rank}.jsonl")
            with contextlib.suppress(FileExistsError):
                self._file.touch(exist_ok=False)
                break
        self._waiting: list[tuple[list[Any], Summary]] = []
        self._forward_order: dict[str, int] = {}
        self._notes: set[str] = set()

    def add(self, step: int, kind: str, name: str, part: str, summary: Summary) -> None:
        self._waiting.append(([step, kind, name, part, summary.count, summary.dtype], summary))

    def note(self, text: str) -> None:
        """Tell the user of something that was not observed, or that was done to the job."""
        if text not in self._notes:
            self._notes.add(text)
            self._write([text])

    def reached(self, parameter: str) -> None:
        """Take note that the forward pass has come to this parameter."""
        self._forward_order.setdefault(parameter, len(self._forward_order))

    def flush(self) -> None:
        """Write the records so far. Only this waits for the device."""
        waiting, self._waiting = self._waiting, []
        for kind, group in itertools.groupby(waiting, lambda record: record[0][1]):
            records = list(group)
            if kind == "gradient":
                # Autograd may deliver them in another order than that in which they were computed.
                records.sort(key=lambda record: -self._forward_order.get(record[0][2], -1))
            self._write([[*fields, _encoded(summary.values)] for fields, summary in records])

    def finish(self, how: str) -> None:
        """Tell the tool that this process is "waiting" to be stopped, or has "exited"."""
        self.flush()
        self._file.with_suffix(f".{how}").touch()

    def _write(self, lines: list[Any]) -> None:
        with self._file.open("a") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)


def _encoded(values: Any) -> str | int:
    if isinstance(values, int):
        return values
    return base64.b64encode(array.array("f", values.float().tolist()).tobytes()).decode()
