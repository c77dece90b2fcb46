"""Records how much each backward pass weighs, by where its loss is reduced to one number.

The gradient that arrives there holds every factor that any library has applied since: for
accumulation, for the number of tokens and ranks, and for fp16. A hook on the model's output may
apply one more.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

Node = Any
Tensor = Any

# The search gives up after this many nodes. A loss is scaled and summed in a few.
MOST_NODES = 200
MEAN, SUM = 1, 2
# The nodes that scale or add up losses, or hand them on.
_PASSES_ON = re.compile(r"(Mul|Div|Add|Sub|Neg|ToCopy|Clone|View|Squeeze|Unsqueeze|Alias)Backward")
_LOSS = re.compile(r"(\w+Loss(2D)?|BinaryCrossEntropy\w*)Backward")


class LossWeight:
    """Create it before the backward pass, and read it afterwards."""

    def __init__(self, loss: Tensor) -> None:
        # What the means of the losses were multiplied by, in all, and over how many terms they are.
        self.weight: Any = None
        self.terms: Any = 0
        for node, terms, is_mean in _reductions(loss.grad_fn):
            if hasattr(node, "register_prehook"):
                self._watch(node, terms, is_mean)

    def _watch(self, node: Node, terms: Any, is_mean: bool) -> None:
        def add(gradients: tuple[Tensor | None, ...]) -> None:
            if gradients[0] is not None and gradients[0].numel() == 1:
                weight = gradients[0].detach().double().reshape(()) * (1 if is_mean else terms)
                self.weight = weight if self.weight is None else self.weight + weight
                self.terms = self.terms + terms

        node.register_prehook(add)


class OutputHooks:
    """Measures by what factor hooks that are added later scale the gradient of a model's output."""

    def __init__(self) -> None:
        self._sizes: list[Tensor] = []

    def watch(self, output: Tensor) -> None:
        if hasattr(output.grad_fn, "register_prehook"):
            number = output.output_nr
            # A tensor's hooks run in their order, and then those of its node.
            output.register_hook(self._measure)
            output.grad_fn.register_prehook(lambda gradients: self._measure(gradients[number]))

    def take_factor(self) -> Any:
        """Return the factor in the backward pass that has just ended."""
        sizes, self._sizes = self._sizes, []
        return (sizes[1] / sizes[0]).nan_to_num(1.0) if len(sizes) == 2 else 1.0

    def _measure(self, gradient: Tensor | None) -> None:
        if gradient is not None and not hasattr(gradient, "to_local"):
            some = gradient.detach()[..., :64]
            self._sizes.append(some.abs().double().sum())


def _reductions(root: Node) -> Iterator[tuple[Node, Any, bool]]:
    """Yield each node that reduces a loss, its number of terms, and whether it takes their mean."""
    waiting, seen = [(root, 0)], set[Node]()
    while waiting and len(seen) < MOST_NODES:
        node, output = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        name, inputs = type(node).__name__, node.next_functions
        if _PASSES_ON.match(name):
            waiting += inputs
        elif hasattr(node, "_forward_cls"):
            # DDP, FSDP and ZeRO-3 pass all of a model's outputs through a function of their own.
            waiting += inputs[output : output + 1]
        elif name == "MeanBackward0":
            sizes = getattr(node, "_saved_self_sym_sizes", None) or getattr(
                node, "_saved_self_sizes", ()
            )
            if math.prod(sizes) > 1:
                yield node, math.prod(sizes), True
            else:
                waiting += inputs
        elif _LOSS.match(name) and getattr(node, "_saved_reduction", 0) in (MEAN, SUM):
            is_by_token = name.startswith("NllLoss")
            terms = node._saved_total_weight.double() if is_by_token else node._saved_self.numel()
            yield node, terms, node._saved_reduction == MEAN
