"""Calls one operation on seeded tensors, and records its outputs and gradients.

The input is awkward on purpose. Rows differ from each other, so do the gradients from above, and
tensors may be strided.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from . import models, trace
from .stack import Tensor, torch
from .trace import Trace


@dataclass
class Inputs:
    """Makes the tensors of one call. They are rounded to `dtype`, and then held in `precision`."""

    dtype: str
    precision: str
    device: str
    # Whether each is a view into a larger tensor, and so not contiguous in memory.
    strided: bool = False
    _leaves: dict[str, Tensor] = field(default_factory=dict)

    def constant(self, values: Tensor) -> Tensor:
        """Return the values as an argument that gets no gradient."""
        return self._laid_out(self._cast(values))

    def variable(self, name: str, values: Tensor) -> Tensor:
        """Return the values as an argument whose gradient is recorded under this name."""
        self._leaves[name] = self._cast(values).requires_grad_()
        return self._laid_out(self._leaves[name])

    def random(self, name: str, *shape: int, scale: float = 1.0) -> Tensor:
        """Return a variable with normal values."""
        return self.variable(name, scale * models.normal(name, *shape))

    def differentiate(self, returned: Tensor | tuple[Tensor, ...]) -> Trace:
        """Record what the operation returned, and then the gradient of each variable."""
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        recorded = trace.of(output={f"output {n}": output for n, output in enumerate(outputs)})
        from_above = [
            self.constant(models.normal(f"above {n}", *output.shape)).to(output.dtype)
            for n, output in enumerate(outputs)
        ]
        torch.autograd.backward(outputs, from_above)
        gradients = {name: leaf.grad for name, leaf in self._leaves.items()}
        recorded.record("gradients", {n: g for n, g in gradients.items() if g is not None})
        return recorded

    def _cast(self, values: Tensor) -> Tensor:
        rounded = values.to(models.torch_dtype(self.dtype))
        return rounded.to(self.device, models.torch_dtype(self.precision))

    def _laid_out(self, tensor: Tensor) -> Tensor:
        """Always a copy, since fused operations write into their arguments."""
        return torch.stack([tensor, -tensor], -1)[..., 0] if self.strided else tensor.clone()
