"""Writes what a case computed as a trace file, which the outer tool compares with another stack's.

The format is described in docs/formats.md.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..judging.evidence import Quantity
from ..stack import np

FORMAT = 1


def write(folder: Path, case_id: str, inputs: str, quantities: Sequence[Quantity]) -> str:
    """Write the file atomically, and return its name. Different contents never share a name."""
    header = {"format": FORMAT, "inputs": inputs, "quantities": list(map(_describe, quantities))}
    arrays = {str(index): _values(quantity) for index, quantity in enumerate(quantities)}
    contents = io.BytesIO()
    np.savez(contents, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    name = f"{file_name(case_id, contents.getvalue())}.npz"
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{name}.{os.urandom(8).hex()}"
    partial.write_bytes(contents.getvalue())
    partial.replace(folder / name)
    return name


def file_name(case_id: str, contents: bytes = b"") -> str:
    """Return a readable name that is safe in any file system, and belongs to this case alone."""
    words = "-".join(re.findall(r"\w+", case_id, re.ASCII))[:80]
    return f"{words}-{hashlib.sha256(case_id.encode() + contents).hexdigest()[:16]}"


def _describe(quantity: Quantity) -> dict[str, Any]:
    return {
        "name": quantity.name,
        "rank": quantity.rank,
        "limit": quantity.limit,
        "tensor_limit": quantity.tensor_limit,
        "steps": len(quantity.steps),
        "tensors": [[str(name), array.size] for name, array in quantity.steps[0].items()],
    }


def _values(quantity: Quantity) -> Any:
    """Return the values as one array, in float32 unless that would change an integer."""
    values = np.concatenate([[], *(array for step in quantity.steps for array in step.values())])
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    integers = values == np.round(values)
    return rounded if np.array_equal(rounded[integers], values[integers]) else values
