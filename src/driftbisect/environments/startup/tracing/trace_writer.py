"""Writes one process's records as JSON lines, in the order in which they happened."""

from __future__ import annotations

import array
import base64
import contextlib
import itertools
import json
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from .shards import local_part
from .summaries import Summary, Tensor, checksum, summarize

_Record = tuple[list[Any], Summary, dict[str, Any]]
_NO_VALUES = Summary((), "", None)


class TraceWriter:
    def __init__(self, torch: Any, rank: int) -> None:
        self._torch = torch
        # A command may run several programs in turn, each with a rank of this number.
        for number in itertools.count():
            self.file = Path(os.environ["DRIFTBISECT_TRACE"], f"{number}-{rank}.jsonl")
            with contextlib.suppress(FileExistsError):
                self.file.touch(exist_ok=False)
                self.is_of_the_first_program = number == 0
                break
        # The step that new records belong to, and how many records there have been.
        self.step, self.count = 1, 0
        self._waiting: list[_Record] = []
        self._forward_order: dict[str, int] = {}
        self._notes: set[str] = set()

    def summarize(self, tensor: Tensor, precise: bool = False) -> Summary | None:
        """Summarize this rank's part. Return None if that is empty, or cannot be read."""
        try:
            with self._torch.no_grad():
                local = local_part(self._torch, tensor)
                return summarize(self._torch, local, precise) if local.numel() else None
        except (RuntimeError, TypeError, ValueError):
            self.note("Some tensors could not be read, such as sparse or offloaded ones.")
            return None

    def record(self, kind: str, name: str, part: str, tensor: Tensor, **facts: Any) -> None:
        if summary := self.summarize(tensor):
            self.add(kind, name, part, summary, **facts)

    def add(
        self, kind: str, name: str, part: str = "", summary: Summary = _NO_VALUES, **facts: Any
    ) -> None:
        """Add a record. A fact may be a tensor with one value, which is read later."""
        self._waiting.append(([self.step, kind, name, part], summary, facts))
        self.count += 1

    def add_to_last(self, kind: str, name: str, summary: Summary) -> None:
        """Add the tensor to the last one that was recorded under this name."""
        for position in reversed(range(len(self._waiting))):
            fields, last, facts = self._waiting[position]
            if fields[1:3] == [kind, name] and last.shape == summary.shape:
                values = last.values + summary.values
                self._waiting[position] = fields, replace(last, values=values), facts
                return
        self.add(kind, name, "", summary)

    def note(self, text: str) -> None:
        """Tell the user of something that was not observed, or that was done to the job."""
        if text not in self._notes:
            self._notes.add(text)
            self._write([text])

    def reached(self, parameter: str) -> None:
        """Take note that the forward pass has come to this parameter."""
        self._forward_order.setdefault(parameter, len(self._forward_order))

    def flush(self) -> None:
        """Write the records so far. This waits for the device."""
        waiting, self._waiting = self._waiting, []
        values = self._fetched([summary.values for _, summary, _ in waiting])
        lines: list[list[Any]] = [
            [*fields, summary.shape, summary.dtype, values.get(id(summary.values), ""), facts]
            for fields, summary, facts in waiting
        ]
        ordered = []
        for kind, group in itertools.groupby(lines, lambda line: line[1]):
            # Autograd may deliver gradients in another order than that in which it computed them.
            order = self._forward_order if kind == "gradient" else {}
            ordered += sorted(group, key=lambda line: -order.get(line[2], -1))
        self._write(ordered)

    def mark(self, state: str) -> None:
        """Tell the tool that this process is now "followed" or "stopped", or has "exited"."""
        self.flush()
        self.file.with_suffix(f".{state}").touch()

    def _fetched(self, tensors: list[Tensor]) -> dict[int, str | int]:
        """Return each tensor as the file has it, by its id. Each device is read only once."""
        alike, encoded = defaultdict(list), dict[int, "str | int"]()
        for tensor in (tensor for tensor in tensors if tensor is not None):
            alike[tensor.device, tensor.dtype].append(tensor)
        for group in alike.values():
            copies = self._torch.cat(group).cpu().split([len(tensor) for tensor in group])
            for tensor, copy in zip(group, copies):  # noqa: B905
                encoded[id(tensor)] = _base64(copy) if copy.is_floating_point() else checksum(copy)
        return encoded

    def _write(self, lines: list[Any]) -> None:
        with self.file.open("a") as file:
            file.write("".join(json.dumps(line, default=float) + "\n" for line in lines))


def _base64(values: Tensor) -> str:
    return base64.b64encode(array.array("f", values.float().tolist()).tobytes()).decode()
