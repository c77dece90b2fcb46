"""What bitsandbytes' formats can hold, in plain PyTorch.

A tensor is cut into blocks. Each is divided by its largest magnitude, and each value is replaced by
the nearest in the format's table.
"""

from __future__ import annotations

from ...stack import Tensor, bitsandbytes, torch

# The largest quantile that NF4 uses, from the QLoRA paper.
_NF4_QUANTILE = 0.9677083
# The scales of a nested format are quantised in blocks of this size.
NESTED_BLOCK = 256


def table(name: str) -> Tensor:
    """Return the values of "nf4", "fp4", "int8" or "dynamic8", between -1 and 1."""
    if name == "int8":
        return torch.arange(-127, 128) / 127
    if name == "fp4":
        positive = torch.tensor([0.0625, 2, 3, 4, 6, 8, 12]) / 12
        return torch.cat([-positive, torch.zeros(1), positive])
    if name == "nf4":
        negative, positive = (torch.linspace(_NF4_QUANTILE, 0.5, n).double() for n in (8, 9))
        values = torch.cat([-torch.special.ndtri(negative), torch.special.ndtri(positive[:-1])])
        return values / values.max()
    return bitsandbytes.functional.create_dynamic_map()


def round_trip(values: Tensor, name: str, block: int, nested: bool = False) -> Tensor:
    """Return the nearest values that the format holds. `nested` rounds the scales too."""
    flat = values.flatten()
    blocks = torch.nn.functional.pad(flat, (0, -len(flat) % block)).view(-1, block)
    scales = blocks.abs().amax(1, keepdim=True).clamp(min=1e-30)
    choices = table(name).to(values)
    nearest = choices[((blocks / scales)[..., None] - choices).abs().argmin(-1)]
    if nested:
        scales = scales.mean() + round_trip(scales - scales.mean(), "dynamic8", NESTED_BLOCK)
    return (nearest * scales).flatten()[: len(flat)].view_as(values)
