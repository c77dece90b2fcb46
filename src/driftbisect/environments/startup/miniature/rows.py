"""Cuts what the `datasets` library loads to its first rows, with no full download."""

from __future__ import annotations

import importlib
import itertools
from pathlib import Path
from typing import Any

from ..patching import Function, after_import, wrap
from .reporting import altered
from .sizes import ROWS

# Local files up to this size are loaded as usual, which is more of the job's own path.
MOST_BYTES_LOADED = 16 << 20


def install() -> None:
    after_import("datasets.builder", _cut_builders)
    after_import("datasets.arrow_dataset", _cut_tables)
    after_import("datasets.iterable_dataset", _cut_streams)


def _cut_builders(module: Any) -> None:
    def prepare(usual: Function, builder: Any, *arguments: Any, **options: Any) -> None:
        if _is_small(builder):
            usual(builder, *arguments, **options)

    wrap(module.DatasetBuilder, "download_and_prepare", prepare)
    wrap(module.DatasetBuilder, "as_dataset", _as_dataset)


def _is_small(builder: Any) -> bool:
    files = [Path(file) for own in (builder.config.data_files or {}).values() for file in own]
    is_local = bool(files) and all(file.is_file() for file in files)
    return is_local and sum(file.stat().st_size for file in files) <= MOST_BYTES_LOADED


def _as_dataset(
    usual: Function, builder: Any, split: Any = None, *rest: Any, **options: Any
) -> Any:
    name = builder.dataset_name or builder.name
    if _is_small(builder):
        splits = usual(builder, None, *rest, **options)
        splits = type(splits)(
            {key: _first_rows(f"{name}, {key}", rows) for key, rows in splits.items()}
        )
    else:
        datasets = importlib.import_module("datasets")
        streams = builder.as_streaming_dataset()
        wanted = [key for key in streams if split is None or key in str(split) or split == "all"]
        splits = datasets.DatasetDict(
            {key: _read(f"{name}, {key}", streams[key]) for key in wanted or streams}
        )
    return _select(splits, split)


def _read(name: str, stream: Any) -> Any:
    datasets = importlib.import_module("datasets")
    rows = list(itertools.islice(stream, ROWS))
    if len(rows) == ROWS:
        altered("data", name, "all rows", f"the first {ROWS}")
    columns = dict.fromkeys(column for row in rows for column in row)
    table = {column: [row.get(column) for row in rows] for column in columns}
    return datasets.Dataset.from_dict(table, features=stream.features)


def _first_rows(name: str, table: Any) -> Any:
    if len(table) <= ROWS:
        return table
    altered("data", name, f"{len(table)} rows", f"the first {ROWS}")
    return table.select(range(ROWS))


def _select(splits: Any, split: Any) -> Any:
    """Apply an expression such as "train[5%:]+test". A slice beyond the rows gets them all."""
    if split is None:
        return splits
    if isinstance(split, (list, tuple)):
        return [_select(splits, one) for one in split]
    if isinstance(split, dict):
        return type(splits)({key: _select(splits, one) for key, one in split.items()})
    datasets = importlib.import_module("datasets")
    expression = "+".join(splits) if str(split) == "all" else str(split)
    lengths = {key: len(rows) for key, rows in splits.items()}
    parts = [
        splits[part.splitname].select(
            range(lengths[part.splitname])[part.from_ : part.to] or range(lengths[part.splitname])
        )
        for part in datasets.ReadInstruction.from_spec(expression).to_absolute(lengths)
    ]
    return parts[0] if len(parts) == 1 else datasets.concatenate_datasets(parts)


def _cut_tables(module: Any) -> None:
    def load_from_disk(usual: Function, dataset_path: Any, *rest: Any, **options: Any) -> Any:
        return _first_rows(Path(dataset_path).name, usual(dataset_path, *rest, **options))

    wrap(module.Dataset, "load_from_disk", load_from_disk)
    module.Dataset.load_from_disk = staticmethod(module.Dataset.load_from_disk)
    wrap(module.Dataset, "select", _select_rows)
    wrap(module.Dataset, "train_test_split", _split)


def _select_rows(usual: Function, table: Any, indices: Any, *rest: Any, **options: Any) -> Any:
    """The job may count on rows that were cut off."""
    if isinstance(indices, (range, list)) and indices and len(table):
        last = indices[-1] if isinstance(indices, range) else max(indices)
        if last >= len(table):
            altered("data", "select", f"up to row {last}", f"among {len(table)} rows")
            indices = [index % len(table) for index in indices[: len(table)]]
    return usual(table, indices, *rest, **options)


def _split(
    usual: Function,
    table: Any,
    test_size: Any = None,
    train_size: Any = None,
    *rest: Any,
    **options: Any,
) -> Any:
    asked = [size for size in (test_size, train_size) if isinstance(size, int)]
    if asked and sum(asked) > len(table) // 2:
        altered("data", "train_test_split", f"{asked[0]} rows", "a tenth for testing")
        test_size, train_size = 0.1, None
    return usual(table, test_size, train_size, *rest, **options)


def _cut_streams(module: Any) -> None:
    def shuffle(usual: Function, stream: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("buffer_size", 0) > ROWS:
            altered("data", "buffer_size", options["buffer_size"], ROWS)
            options["buffer_size"] = ROWS
        return usual(stream, *arguments, **options)

    wrap(module.IterableDataset, "shuffle", shuffle)
