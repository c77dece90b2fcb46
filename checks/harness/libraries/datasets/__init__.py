"""Hugging Face datasets."""

from __future__ import annotations

from pathlib import Path

from ..library import Library


def _variables(device: str) -> dict[str, str]:
    """Stay offline, and keep the cache in the probe's own folder."""
    return {"HF_DATASETS_CACHE": str(Path.cwd() / "datasets"), "HF_DATASETS_OFFLINE": "1"}


LIBRARY = Library("datasets", modules=("datasets", "datasets.distributed"), variables=_variables)
