"""Changes to a model's structure that libraries have mishandled, for use in `Blueprint.edits`."""

from __future__ import annotations

from functools import cache
from typing import Any

from .stack import Model, Tensor, torch

LORA_RANK = 8


def resize_embeddings(model: Model) -> None:
    model.resize_token_embeddings(model.config.vocab_size + 7)


def freeze_some(model: Model) -> None:
    """Freeze the input embedding and every third tensor."""
    for parameter in [model.get_input_embeddings().weight, *list(model.parameters())[1::3]]:
        parameter.requires_grad_(False)


def add_unused(model: Model) -> None:
    """Add a layer that the forward pass never calls, and that so gets no gradient."""
    model.unused = torch.nn.Linear(8, 8)


def zero_biases(model: Model) -> None:
    """Freeze the biases at zero, so that a bug in them cannot hide one in the weights."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.requires_grad_(False).zero_()
            parameter.seeded = True  # tells models.build() to keep these values


def add_lora(model: Model) -> None:
    """Freeze the model, and give each linear layer of its blocks a trainable low-rank part."""
    model.requires_grad_(False)
    for path, module in list(model.named_modules()):
        for name, child in module.named_children():
            if type(child) is torch.nn.Linear and ".layers." in path:
                setattr(module, name, _lora_linear()(child))


@cache
def _lora_linear() -> Any:
    """Return the class of a LoRA layer. It is defined here because that needs torch."""

    class LoraLinear(torch.nn.Module):  # type: ignore[misc]
        """Has the attribute names by which the hybrid engine finds and fuses a LoRA layer."""

        lora_scaling = 0.5

        def __init__(self, linear: Model) -> None:
            super().__init__()
            self.weight, self.bias = linear.weight, linear.bias
            self.lora_right_weight = torch.nn.Parameter(torch.empty(linear.in_features, LORA_RANK))
            self.lora_left_weight = torch.nn.Parameter(torch.empty(LORA_RANK, linear.out_features))

        def forward(self, inputs: Tensor) -> Tensor:
            low_rank = inputs @ self.lora_right_weight @ self.lora_left_weight * self.lora_scaling
            return torch.nn.functional.linear(inputs, self.weight, self.bias) + low_rank

    return LoraLinear
