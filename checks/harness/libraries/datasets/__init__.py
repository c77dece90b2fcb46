"""Hugging Face datasets."""

from __future__ import annotations

from pathlib import Path

from ...stack import datasets
from ..library import Library


def _variables(device: str) -> dict[str, str]:
    """Stay offline, and keep the cache in the probe's own folder."""
    return {"HF_DATASETS_CACHE": str(Path.cwd() / "datasets"), "HF_DATASETS_OFFLINE": "1"}


def _methods_of_a_stream() -> dict[str, list[str]]:
    members = vars(datasets.IterableDataset)
    public = [name for name in members if not name.startswith("_")]
    return {"IterableDataset": [n for n in public if not isinstance(members[n], property)]}


LIBRARY = Library(
    "datasets",
    # Where torch is installed, making a stream imports it.
    modules=("datasets", "datasets.distributed", "torch"),
    after=("peft",),
    variables=_variables,
    options=_methods_of_a_stream,
)
