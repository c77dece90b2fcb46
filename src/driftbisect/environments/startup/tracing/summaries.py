"""Reduces a tensor to a few numbers, from which its distance to another can be estimated.

A *sketch* is 61 sums, each of every 61st value. It is linear, so the difference of two sketches is
the sketch of the difference, and has about the same length. Whole numbers, such as token ids, get
only a checksum.
"""

from __future__ import annotations

import ctypes
import zlib
from dataclasses import dataclass
from typing import Any

Tensor = Any

# A prime, so that values still change their sums when rows of the usual widths change places.
SUMS = 61
# Rows this wide are added up first, which is faster than adding up rows of 61.
_WIDTH = 32 * SUMS
# On the CPU a large tensor is read in pieces, since it is converted before it is added up.
_PIECE = 1024 * _WIDTH
_PIECE_ON_A_GPU = 8 * _PIECE
# More whole numbers than this, such as a mask or a quantized weight, get a sketch.
_MOST_FOR_A_CHECKSUM = 1 << 20
SAMPLE_SIZE = 16


@dataclass(frozen=True)
class Summary:
    shape: tuple[int, ...]
    dtype: str
    # A tensor that is still on its device: the sketch and then the norm, or the whole numbers.
    values: Any


def dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def as_reals(torch: Any, tensor: Tensor) -> Tensor:
    """Return the values in one row. A complex number gives two."""
    values = tensor.detach()
    return (torch.view_as_real(values.resolve_conj()) if values.is_complex() else values).reshape(
        -1
    )


def is_fractional(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def summarize(torch: Any, tensor: Tensor, precise: bool = False) -> Summary:
    """Summarize without waiting for the device. `precise` is for sketches that get subtracted."""
    flat, shape = as_reals(torch, tensor), (*tensor.shape, *[2] * tensor.is_complex())
    if not flat.is_floating_point() and len(flat) <= _MOST_FOR_A_CHECKSUM:
        return Summary(shape, dtype_of(flat), flat.to(torch.int64, copy=True))

    wide = torch.float64 if precise or flat.dtype == torch.float64 else torch.float32
    sums, norms = flat.new_zeros(_WIDTH, dtype=wide), []
    for piece in flat.split(_PIECE_ON_A_GPU if flat.is_cuda else _PIECE):
        if not piece.is_floating_point() or piece.element_size() == 1:
            piece = piece.float()
        whole_rows = len(piece) // _WIDTH * _WIDTH
        if whole_rows:
            sums += piece[:whole_rows].view(-1, _WIDTH).sum(0, dtype=wide)
        if whole_rows < len(piece):
            sums[: len(piece) - whole_rows] += piece[whole_rows:]
        at_least_float32 = torch.promote_types(piece.dtype, torch.float32)
        norms.append(torch.linalg.vector_norm(piece, dtype=at_least_float32))
    norm = norms[0] if len(norms) == 1 else torch.linalg.vector_norm(torch.stack(norms))
    values = torch.cat([sums.view(-1, SUMS).sum(0), norm[None].to(wide)])
    return Summary(shape, dtype_of(flat), values)


def sample(torch: Any, tensor: Tensor) -> Tensor:
    """Return a view of a few values, from all over the tensor. The places depend on its size."""
    flat = as_reals(torch, tensor)
    # An odd stride does not stay in one column.
    return flat[:: max(1, len(flat) // SAMPLE_SIZE - 1) | 1][:SAMPLE_SIZE]


def checksum(numbers: Tensor) -> int:
    """Return the checksum of a row of int64 on the CPU."""
    return zlib.crc32(ctypes.string_at(numbers.data_ptr(), 8 * len(numbers)))
