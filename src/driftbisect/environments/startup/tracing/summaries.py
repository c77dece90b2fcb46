"""Reduces a tensor to a few numbers, from which its distance to another can be estimated.

A *sketch* is 31 sums, each of every 31st value. It is linear, so the difference of two sketches is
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
SUMS = 31
# Rows this wide are added up first, which is faster than adding up rows of 31.
_WIDTH = 64 * SUMS
# A large tensor is read in pieces, so that converting it takes little memory.
_PIECE = 1024 * _WIDTH


@dataclass(frozen=True)
class Summary:
    count: int
    dtype: str
    # A tensor with the sketch and then the norm, still on its device. Or the checksum, an int.
    values: Any


def summarize(torch: Any, tensor: Tensor, precise: bool = False) -> Summary:
    """Summarize without waiting for the device. `precise` is for sketches that get subtracted."""
    flat, dtype = tensor.detach().reshape(-1), str(tensor.dtype).removeprefix("torch.")
    if not flat.is_floating_point():
        return Summary(len(flat), dtype, _checksum(flat))

    wide = torch.float64 if precise or dtype == "float64" else torch.float32
    sums, squares = flat.new_zeros(_WIDTH, dtype=wide), []
    for piece in flat.split(_PIECE):
        whole_rows = len(piece) // _WIDTH * _WIDTH
        if whole_rows:
            sums += piece[:whole_rows].view(-1, _WIDTH).sum(0, dtype=wide)
        if whole_rows < len(piece):
            sums[: len(piece) - whole_rows] += piece[whole_rows:]
        squares.append(torch.linalg.vector_norm(piece, dtype=_at_least_float32(torch, piece)))
    norm = squares[0] if len(squares) == 1 else torch.linalg.vector_norm(torch.stack(squares))
    return Summary(len(flat), dtype, torch.cat([sums.view(-1, SUMS).sum(0), norm[None].to(wide)]))


def _checksum(flat: Tensor) -> int:
    checksum = 0
    for piece in flat.split(_PIECE):
        numbers = piece.cpu().long().contiguous()
        checksum = zlib.crc32(ctypes.string_at(numbers.data_ptr(), 8 * len(numbers)), checksum)
    return checksum


def _at_least_float32(torch: Any, tensor: Tensor) -> Any:
    return torch.promote_types(tensor.dtype, torch.float32)


def local_part(torch: Any, tensor: Tensor) -> Tensor:
    """Return the values that this rank holds of a tensor that may be sharded. No rank is asked."""
    if hasattr(tensor, "to_local"):  # a DTensor, as under FSDP2
        return tensor.detach().to_local()
    shard = getattr(tensor, "ds_tensor", None)  # a parameter under ZeRO-3
    if shard is None:
        return tensor
    # The last shards end in padding, which may hold anything.
    before = shard.numel() * torch.distributed.get_rank(tensor.ds_process_group)
    return shard.detach().reshape(-1)[: max(0, tensor.ds_numel - before)]
