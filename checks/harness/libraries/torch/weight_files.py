"""Reads a folder of model weights, in the layout that the Hugging Face libraries share."""

from __future__ import annotations

import importlib
import json
from pathlib import Path

from ...cases import Skip
from ...stack import Tensor, torch


def read(folder: str, sharded: bool = False) -> dict[str, Tensor]:
    """Return the saved tensors. Skip the case if they should be in several files, and are not."""
    files = [*Path(folder).glob("model.safetensors"), *Path(folder).glob("pytorch_model.bin")]
    for index in Path(folder).glob("*.index.json"):
        places = json.loads(index.read_bytes())["weight_map"]
        shards = {file: _load(Path(folder, file)) for file in set(places.values())}
        return {name: shards[file][name] for name, file in places.items() if name in shards[file]}
    if sharded and files:
        raise Skip("the weights were not split into several files")
    return _load(files[0]) if files else {}


def _load(file: Path) -> dict[str, Tensor]:
    if file.suffix == ".safetensors":
        tensors = importlib.import_module("safetensors.torch").load_file(file)
    else:
        tensors = torch.load(file, map_location="cpu")
    return dict(tensors)
