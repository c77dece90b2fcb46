"""A datasets stream, or a Dataset, yields what the same steps yield on a list."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from harness import Case, Reads, Title, Trace, grid, trace
from harness.failures import refusal_is_a_skip
from harness.libraries.datasets import streams
from harness.libraries.datasets.streams import FURTHER_OPERATIONS, OF_A_DATASET, OPERATIONS, UNEVEN

TITLE = Title(
    "a data set",
    labels={"table": "a stream", "dataset": "", "indexed": "with an index"},
    quantities={"row_count": "number of rows", "starved_nodes": "share of rows for a node"},
)

# At most this many rows are read, so that an endless stream is a mismatch and not a hang.
MOST_ROWS = 1000
# A case that resumes stops each time after this many rows.
STOP_AFTER = 7


@dataclass(frozen=True)
class Stream(Case):
    source: str
    steps: str  # operations, joined by "+"
    shards: int = 4
    resume: int = 0  # how often it is stopped, and taken up by a new stream
    epochs: int = 1

    needs = ("datasets",)
    reads = Reads()

    @property
    def operations(self) -> list[streams.Operation]:
        names = [name for name in self.steps.split("+") if name != "read"]
        return [streams.BY_NAME[name] for name in names]

    def plain(self, precision: str, device: str) -> Trace:
        rows = list(range(streams.SIZE))
        for operation in self.operations:
            rows = operation.on_list(rows)
        return self.promises([rows * self.epochs])

    def subject(self, rank: int, device: str) -> Trace:
        with refusal_is_a_skip():
            return self.promises([self.read(node) for node in range(len(self.build()))])

    def build(self) -> list[Any]:
        """Return the stream after all its operations: one for each node, if it was split."""
        nodes = [streams.source(self.source, self.shards)]
        for operation in self.operations:
            inputs, nodes = nodes, []
            for stream in inputs:
                made = operation.on_stream(stream)
                nodes += made if isinstance(made, list) else [made]
        return nodes

    def read(self, node: int) -> list[int]:
        """Return one node's rows. At each stop, a new stream resumes from the old one's state."""
        rows: list[int] = []
        state = None
        for attempt in range(self.resume + 1):
            count = STOP_AFTER if attempt < self.resume else MOST_ROWS
            stream = self.build()[node]
            if state:
                stream.load_state_dict(state)
            rows += [int(row["n"]) for row in itertools.islice(stream, count)]
            if self.resume:
                state = stream.state_dict()
        for epoch in range(1, self.epochs):
            stream.set_epoch(epoch)
            rows += [int(row["n"]) for row in itertools.islice(stream, MOST_ROWS)]
        return rows

    def promises(self, nodes: list[list[int]]) -> Trace:
        """Record only what datasets guarantees for these operations, given each node's rows."""
        rows = [row for node in nodes for row in node]
        recorded = trace.of(row_count=len(rows), distinct_rows=len(set(rows)))
        # Some releases also reorder the shards for each epoch.
        if self.epochs == 1 and not any(operation.reorders for operation in self.operations):
            recorded.record("rows", rows)
        elif not any(operation.cuts for operation in self.operations):
            # The order is open. After skip() or take(), so is the choice of rows.
            recorded.record("rows", sorted(rows))
        fair_share = len(rows) / len(nodes)
        recorded.record("starved_nodes", sum(len(node) < fair_share / 2 for node in nodes))
        recorded.remark = f"the stream gave {' + '.join(str(len(node)) for node in nodes)} rows"
        return recorded


def defined(first: str, second: str) -> bool:
    """Return whether the pair of operations has a documented result.

    After a split, releases differ on whether skip() and take() count for each node or for all.
    """
    return not (first == "split" and OPERATIONS[second].cuts)


PAIRS = [f"{a}+{b}" for a in OPERATIONS for b in OPERATIONS if defined(a, b)]
WITH_SPLIT = [steps for steps in ["split", *PAIRS] if "split" in steps]
# Resuming is documented to lose what is in a shuffle's buffer.
RESUMABLE = ["read", *(name for name in OPERATIONS if name != "shuffle")]
AS_TABLES = [f"numpy+{name}" for name in ("filter", "map", "skip", "long_skip", "take")]
BEFORE_A_SPLIT = ["reshard", "epoch", "remove", "cast"]
FILES = ["generator", "json", "csv", "parquet"]
OF_DATASETS = grid(
    Stream,
    source=["dataset", "indexed"],
    steps=[*OPERATIONS, *UNEVEN, *OF_A_DATASET, "shard", "iter"],
)
FULL = [
    *OF_DATASETS,
    *grid(Stream, source=["table"], steps=UNEVEN),
    *grid(Stream, source=["table"], steps=["read", *OPERATIONS, *PAIRS]),
    *grid(Stream, source=["table"], steps=WITH_SPLIT, shards=[3]),
    *grid(Stream, source=FILES, steps=["read", "split", "shuffle+split", "numpy+filter"]),
    *grid(Stream, source=["table", "generator"], steps=RESUMABLE, resume=[1]),
    *grid(Stream, source=["table", "parquet"], steps=["read", "map", "split"], resume=[2]),
    Stream("table", "split", shards=3, resume=1),
    *grid(Stream, source=["list", "dict"], steps=["read", "split"]),
    *grid(Stream, source=["table", "parquet"], steps=FURTHER_OPERATIONS),
    *grid(Stream, source=["table"], steps=[f"{name}+split" for name in BEFORE_A_SPLIT]),
    *grid(Stream, source=["table"], steps=["shard", "select", "cast"], resume=[1]),
    # A file is read as Arrow tables, and so is any stream that has a format.
    *grid(Stream, source=["parquet", "json"], steps=RESUMABLE, resume=[1]),
    *grid(Stream, source=["table", "parquet"], steps=AS_TABLES, resume=[0, 1]),
    *grid(Stream, source=["table", "parquet"], steps=["read", "map"], resume=[0, 1], epochs=[2]),
]
QUICK = [Stream("table", "numpy+split", shards=3), Stream("table", "map", resume=1)]
ON_CHANGE = {
    "datasets/iterable_dataset.py": [case for case in FULL if case.source == "table"],
    "datasets/arrow_dataset.py": OF_DATASETS,
}
