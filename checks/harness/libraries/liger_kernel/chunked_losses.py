"""The losses of `liger_kernel.chunked_loss`: their arguments, and the published formulas.

Each takes the last layer's input and weights, and is made with its options. A formula takes both.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ... import models
from ...operations import Inputs
from ...stack import Tensor, torch
from .formulas import HIDDEN, IGNORED, LENGTH, Arguments, Operation, jensen_shannon

# For a preference, the first half are the chosen answers and the second the rejected ones.
ROWS = 6


@dataclass(frozen=True)
class Loss(Operation):
    """`usual` holds the options that every case sets, since releases differ in their defaults."""

    class_name: str = ""
    usual: dict[str, Any] = field(default_factory=dict)


def _head(made: Inputs, classes: int) -> Arguments:
    x = made.random("x", ROWS, LENGTH, HIDDEN)
    return x, made.random("weight", classes, HIDDEN, scale=0.2), made.random("bias", classes)


def _frozen_head(made: Inputs, classes: int) -> Arguments:
    """That of a reference model, or of a teacher."""
    shapes = {"x": (ROWS, LENGTH, HIDDEN), "weight": (classes, HIDDEN), "bias": (classes,)}
    return tuple(made.constant(0.4 * models.normal(f"other {n}", *s)) for n, s in shapes.items())


def _tokens(made: Inputs, classes: int) -> Tensor:
    return torch.tensor(models.generator("tokens").randint(classes, size=(ROWS, LENGTH))).to(
        made.device
    )


def _is_answer(made: Inputs) -> Tensor:
    """Each row has a prompt of another length."""
    prompts = torch.tensor([0, 2, 1, 3, 0, 1], device=made.device)
    return torch.arange(LENGTH, device=made.device) >= prompts[:, None]


def _labels(made: Inputs, classes: int) -> Tensor:
    return _tokens(made, classes).masked_fill(~_is_answer(made), IGNORED)


def _of_tokens(x: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
    """Return each label's log-probability, or 0 where it is ignored."""
    logits = torch.nn.functional.linear(x, weight, bias).transpose(1, 2)
    return -torch.nn.functional.cross_entropy(logits, labels, reduction="none")


def _pair_arguments(made: Inputs, classes: int) -> Arguments:
    x, weight, bias = _head(made, classes)
    return weight, x, _labels(made, classes), bias


def _preference(of_scores: Callable[..., Tensor], average: bool) -> Callable[..., Tensor]:
    """Return a loss that adds the chosen answers' cross-entropy to a function of two scores."""

    def loss(
        weight: Tensor, x: Tensor, labels: Tensor, bias: Tensor, *reference: Tensor, **options: Any
    ) -> Tensor:
        log_p, counts = _of_tokens(x, weight, bias, labels), (labels != IGNORED).sum(1)
        scores = log_p.sum(1)
        if reference:
            other_x, other_weight, other_bias = reference
            scores = scores - _of_tokens(other_x, other_weight, other_bias, labels).sum(1)
        scores = scores / counts if average else scores
        cross_entropy = -log_p[: ROWS // 2].sum() / counts[: ROWS // 2].sum()
        share = options.get("alpha", 1.0) * options["compute_nll_loss"]
        return share * cross_entropy + of_scores(*scores.chunk(2), **options).mean()

    return loss


def _margin(
    chosen: Tensor,
    rejected: Tensor,
    beta: float,
    gamma: float = 0.0,
    label_smoothing: float = 0.0,
    loss_type: str = "sigmoid",
    **_: Any,
) -> Tensor:
    margin, log_sigmoid = beta * (chosen - rejected) - gamma, torch.nn.functional.logsigmoid
    if loss_type == "hinge":
        return (1 - margin).relu()
    return -(1 - label_smoothing) * log_sigmoid(margin) - label_smoothing * log_sigmoid(-margin)


def _odds_ratio(chosen: Tensor, rejected: Tensor, beta: float, **_: Any) -> Tensor:
    return -beta * torch.nn.functional.logsigmoid(chosen.exp().logit() - rejected.exp().logit())


def _kto_arguments(made: Inputs, classes: int) -> Arguments:
    x, weight, bias = _head(made, classes)
    is_good = torch.arange(ROWS, device=made.device) % 3 == 0
    divergence = made.constant(torch.tensor([0.7]))
    return (
        x,
        weight,
        _labels(made, classes),
        bias,
        is_good,
        *_frozen_head(made, classes),
        divergence,
    )


def _kto(*given: Tensor, beta: float, **_: Any) -> Tensor:
    x, weight, labels, bias, is_good, other_x, other_weight, other_bias, divergence = given
    log_ratio = _of_tokens(x, weight, bias, labels) - _of_tokens(
        other_x, other_weight, other_bias, labels
    )
    gain = beta * (log_ratio.sum(1) - divergence)
    return (1 - torch.where(is_good, gain, -gain).sigmoid()).mean()


def _grpo_arguments(made: Inputs, classes: int) -> Arguments:
    """The last two are the log-probabilities of the reference model and of the sampling one."""
    x, weight, bias = _head(made, classes)
    advantages = made.constant(models.normal("advantages", ROWS))
    others = (made.constant(models.normal(name, ROWS, LENGTH) - 4) for name in ("ref", "old"))
    return x, weight, _tokens(made, classes), _is_answer(made).long(), advantages, bias, *others


def _grpo(*given: Tensor, beta: float, loss_type: str, **options: Any) -> Tensor:
    x, weight, tokens, mask, advantages, bias, reference, old = given
    temperature = options.get("temperature", 1.0)
    log_p = _of_tokens(x, weight / temperature, bias / temperature, tokens)
    ratio, gains = (log_p - old).exp(), advantages[:, None]
    clipped = ratio.clamp(0.8, 1 + options.get("epsilon_high", 0.2))
    kl = (reference - log_p).exp() - (reference - log_p) - 1
    losses = (beta * kl - torch.min(ratio * gains, clipped * gains)) * mask
    if loss_type == "grpo":
        return (losses.sum(1) / mask.sum(1)).mean()
    return losses.sum() / (mask.numel() if loss_type == "dr_grpo" else mask.sum())


def _distillation_arguments(made: Inputs, classes: int) -> Arguments:
    x, weight, bias = _head(made, classes)
    other_x, other_weight, other_bias = _frozen_head(made, classes)
    labels = _labels(made, classes).flatten()
    return x.flatten(0, 1), weight, other_x.flatten(0, 1), other_weight, labels, bias, other_bias


def _distillation(
    distance: Callable[[Tensor, Tensor, Tensor, float], Tensor],
) -> Callable[..., Tensor]:
    """Return the mean of the cross-entropy and of this distance from the teacher's logits."""

    def loss(*given: Tensor, beta: float, temperature: float = 1.0, **_: Any) -> Tensor:
        x, weight, other_x, other_weight, labels, bias, other_bias = given
        student = torch.nn.functional.linear(x, weight, bias)
        teacher = torch.nn.functional.linear(other_x, other_weight, other_bias)
        soft = distance(student / temperature, teacher / temperature, labels, beta)
        return (torch.nn.functional.cross_entropy(student, labels) + soft) / 2

    return loss


def _divergence(student: Tensor, teacher: Tensor, labels: Tensor, beta: float) -> Tensor:
    return jensen_shannon(student.log_softmax(-1), teacher.log_softmax(-1), labels, beta)


def _cosine(student: Tensor, teacher: Tensor, labels: Tensor, beta: float) -> Tensor:
    return beta * (1 - torch.cosine_similarity(student, teacher, -1))[labels != IGNORED].mean()


_CHUNKS: dict[str, dict[str, Any]] = {"chunks": {"chunk_size": 2}}
_OF_A_MARGIN = {**_CHUNKS, "alpha": {"alpha": 0.5}, "smoothing": {"label_smoothing": 0.2}}
_WITH_TEMPERATURE = {**_CHUNKS, "temperature": {"temperature": 2.0}}
_PAIRS = {"beta": 0.3, "compute_nll_loss": True}
LOSSES = {
    "chunked_dpo": Loss(
        lambda made, n: (*_pair_arguments(made, n), *_frozen_head(made, n)),
        _preference(_margin, average=False),
        {**_CHUNKS, "alpha": {"alpha": 0.5}, "hinge": {"loss_type": "hinge"}},
        class_name="DPO",
        usual={**_PAIRS, "use_ref_model": True},
    ),
    "chunked_cpo": Loss(
        _pair_arguments,
        _preference(_margin, average=False),
        _OF_A_MARGIN,
        class_name="CPO",
        usual={**_PAIRS, "average_log_prob": False},
    ),
    "chunked_simpo": Loss(
        _pair_arguments,
        _preference(_margin, average=True),
        _OF_A_MARGIN,
        class_name="SimPO",
        usual={**_PAIRS, "gamma": 0.4},
    ),
    "chunked_orpo": Loss(
        _pair_arguments,
        _preference(_odds_ratio, average=True),
        _CHUNKS,
        class_name="ORPO",
        usual=_PAIRS,
    ),
    "chunked_kto": Loss(
        _kto_arguments, _kto, _CHUNKS, class_name="KTO", usual={"beta": 0.3, "use_ref_model": True}
    ),
    "chunked_grpo": Loss(
        _grpo_arguments,
        _grpo,
        {
            **_WITH_TEMPERATURE,
            "bnpo": {"loss_type": "bnpo"},
            "dr_grpo": {"loss_type": "dr_grpo", "max_completion_length": LENGTH},
            "higher": {"epsilon_high": 0.5},
        },
        class_name="GRPO",
        usual={"beta": 0.3, "loss_type": "grpo"},
    ),
    "chunked_jsd": Loss(
        _distillation_arguments,
        _distillation(_divergence),
        {**_WITH_TEMPERATURE, "forward": {"beta": 0.0}, "reverse": {"beta": 1.0}},
        class_name="JSD",
        usual={"beta": 0.3},
    ),
    "chunked_cosine": Loss(
        _distillation_arguments,
        _distillation(_cosine),
        _WITH_TEMPERATURE,
        class_name="CosineSimilarity",
        usual={"beta": 0.3},
    ),
}
