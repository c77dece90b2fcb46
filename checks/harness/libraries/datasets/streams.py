"""Sources of a stream or a Dataset, and operations on one, each with its equivalent on a list."""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import settings
from ...stack import datasets
from ..configs import known_options, require_choices

SIZE, SHORT = 48, 18
Stream = Any


@dataclass(frozen=True)
class Operation:
    on_list: Callable[[list[int]], list[int]]
    # Returns one stream, or one for each node.
    on_stream: Callable[[Stream], Any]
    reorders: bool = False
    # Whether it keeps rows by their position. After a reordering, only their number is known.
    cuts: bool = False


def source(kind: str, shards: int) -> Stream:
    """Return a stream of the numbers below SIZE, from memory, a generator or files.

    "dataset" is no stream but a Dataset, and "indexed" is one that maps indices to its rows.
    """
    parts = [list(range(n * SIZE // shards, (n + 1) * SIZE // shards)) for n in range(shards)]
    if kind == "dataset":
        return datasets.Dataset.from_dict({"n": list(range(SIZE))})
    if kind == "indexed":
        more = datasets.Dataset.from_dict({"n": list(range(SIZE + 4, -1, -1))})
        return more.sort("n").select(range(SIZE))
    if kind == "table":
        return datasets.Dataset.from_dict({"n": list(range(SIZE))}).to_iterable_dataset(shards)
    if kind == "list":
        return datasets.IterableDataset.from_list([{"n": number} for number in range(SIZE)])
    if kind == "dict":
        return datasets.IterableDataset.from_dict({"n": list(range(SIZE))})
    if kind == "generator":
        return datasets.IterableDataset.from_generator(_generate, gen_kwargs={"parts": parts})
    files = [str(Path(f"part{number}.{kind}").resolve()) for number in range(shards)]
    for file, part in zip(files, parts):
        if kind == "parquet":
            datasets.Dataset.from_dict({"n": part}).to_parquet(file)
        elif kind == "csv":
            Path(file).write_text("\n".join(map(str, ["n", *part])))
        else:
            Path(file).write_text("\n".join(json.dumps({"n": number}) for number in part))
    return datasets.load_dataset(kind, data_files=files, split="train", streaming=True)


def _generate(parts: list[list[int]]) -> Iterator[dict[str, int]]:
    yield from ({"n": number} for part in parts for number in part)


def _shifted(stream: Stream, by: int) -> Stream:
    return stream.map(lambda row: {"n": int(row["n"]) + by}, features=stream.features)


def _doubled(batch: dict[str, Any]) -> dict[str, list[int]]:
    return {"n": [int(n) + more for n in batch["n"] for more in (0, 10_000)]}


def _unbatched(batches: dict[str, Any]) -> dict[str, list[int]]:
    return {"n": [int(n) for batch in batches["n"] for n in batch]}


def _by_node(stream: Stream) -> list[Stream]:
    split = importlib.import_module("datasets.distributed").split_dataset_by_node
    return [split(stream, rank, 2) for rank in range(2)]


def _with_a_column_more(stream: Stream) -> Stream:
    return stream.add_column("more", list(range(SIZE)))


def _anew(table: dict[str, list[int]]) -> Stream:
    return datasets.Dataset.from_dict(table).to_iterable_dataset()


def _shuffled(stream: Stream) -> Stream:
    return stream.shuffle(seed=settings.SEED, **known_options(stream.shuffle, buffer_size=8))


def _uneven(strategy: str, on_lists: Callable[[list[int]], list[int]], **options: Any) -> Operation:
    """Interleave the stream with a shorter one. The one whose end stops the result comes last."""

    def interleaved(stream: Stream) -> Stream:
        require_choices(datasets.interleave_datasets, strategy)
        parts = [stream, _shifted(stream.take(SHORT), 3000)]
        parts = parts[::-1] if strategy == "all_exhausted" else parts
        return datasets.interleave_datasets(parts, stopping_strategy=strategy, **options)

    return Operation(on_lists, interleaved, reorders=True)


def _short(numbers: list[int]) -> list[int]:
    return [n + 3000 for n in numbers[:SHORT]]


def _reloaded(dataset: Any) -> Any:
    dataset.save_to_disk("saved", num_shards=5)
    return datasets.load_from_disk("saved")


def _in_second_epoch(stream: Stream) -> Stream:
    shuffled = _shuffled(stream)
    shuffled.set_epoch(1)
    return shuffled


OPERATIONS = {
    "map": Operation(lambda ns: [n + 100 for n in ns], lambda s: _shifted(s, 100)),
    "batched_map": Operation(
        lambda ns: _doubled({"n": ns})["n"], lambda s: s.map(_doubled, batched=True, batch_size=5)
    ),
    "filter": Operation(
        lambda ns: [n for n in ns if n % 5], lambda s: s.filter(lambda row: bool(row["n"] % 5))
    ),
    "skip": Operation(lambda ns: ns[7:], lambda s: s.skip(7), cuts=True),
    "take": Operation(lambda ns: ns[:18], lambda s: s.take(18), cuts=True),
    "shuffle": Operation(list, _shuffled, reorders=True),
    "numpy": Operation(list, lambda s: s.with_format("numpy")),
    "rename": Operation(list, lambda s: s.rename_column("n", "m").rename_column("m", "n")),
    "batch": Operation(list, lambda s: s.batch(5).map(_unbatched, batched=True, batch_size=2)),
    "repeat": Operation(lambda ns: ns * 2, lambda s: s.repeat(2)),
    "concatenate": Operation(
        lambda ns: ns + [n + 1000 for n in ns],
        lambda s: datasets.concatenate_datasets([s, _shifted(s, 1000)]),
    ),
    "interleave": Operation(
        lambda ns: [n + more for n in ns for more in (0, 3000)],
        lambda s: datasets.interleave_datasets(
            [s, _shifted(s, 3000)], stopping_strategy="all_exhausted"
        ),
    ),
    "split": Operation(list, _by_node, reorders=True),
}
# These are rarer, so they are not tried in every pair.
FURTHER_OPERATIONS = {
    "shard": Operation(list, lambda s: [s.shard(2, index) for index in (0, 1)], reorders=True),
    "long_skip": Operation(lambda ns: ns[29:], lambda s: s.skip(29), cuts=True),
    "reshard": Operation(list, lambda s: s.reshard()),
    "epoch": Operation(list, _in_second_epoch, reorders=True),
    "remove": Operation(list, lambda s: _with_a_column_more(s).remove_columns("more")),
    "select": Operation(list, lambda s: _with_a_column_more(s).select_columns("n")),
    "rename_all": Operation(
        list, lambda s: s.rename_columns({"n": "m"}).rename_columns({"m": "n"})
    ),
    "cast_column": Operation(list, lambda s: s.cast_column("n", datasets.Value("int32"))),
    "cast": Operation(list, lambda s: s.cast(datasets.Features({"n": datasets.Value("int16")}))),
    "iter": Operation(list, lambda s: _anew({"n": [n for b in s.iter(5) for n in b["n"]]})),
    "to_list": Operation(list, lambda s: _anew({"n": [row["n"] for row in s.to_list()]})),
    "to_dict": Operation(list, lambda s: _anew(s.to_dict())),
    "to_pandas": Operation(list, lambda s: _anew(s.to_pandas().to_dict("list"))),
}
_ONCE = "all_exhausted_without_replacement"
UNEVEN = {
    "until_first": _uneven("first_exhausted", lambda ns: ns[:SHORT] + _short(ns)),
    "until_all": _uneven("all_exhausted", lambda ns: ns + (_short(ns) * SIZE)[: len(ns)]),
    "each_once": _uneven(_ONCE, lambda ns: ns + _short(ns)),
    "drawn_once": _uneven(_ONCE, lambda ns: ns + _short(ns), probabilities=[0.3, 0.7], seed=1),
}
# Only a Dataset has these.
OF_A_DATASET = {
    "sort": Operation(lambda ns: ns[::-1], lambda d: d.sort("n", reverse=True)),
    "pick": Operation(lambda ns: ns[::-3], lambda d: d.select(range(len(d) - 1, -1, -3))),
    "flatten_indices": Operation(list, lambda d: d.flatten_indices()),
    "holdout": Operation(
        list, lambda d: list(d.train_test_split(0.4, seed=1).values()), reorders=True
    ),
    "processes": Operation(
        lambda ns: _doubled({"n": ns})["n"],
        lambda d: d.map(_doubled, batched=True, batch_size=5, num_proc=2),
    ),
    "reload": Operation(list, _reloaded),
    "stream": Operation(list, lambda d: d.to_iterable_dataset(5)),
}
BY_NAME = OPERATIONS | FURTHER_OPERATIONS | UNEVEN | OF_A_DATASET
