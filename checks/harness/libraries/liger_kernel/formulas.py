"""The operations of `liger_kernel.transformers.functional`: their arguments, and plain formulas.

A formula takes the same arguments as the operation, and follows its documentation.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ... import models
from ...operations import Inputs
from ...stack import Tensor, torch

ROWS, LENGTH, HIDDEN, STREAMS = 2, 5, 24, 4
TOKENS = ROWS * LENGTH
# Neither is a power of two. The second is past the largest block of a kernel that loops.
WIDTH, WIDE = 38, 70_002
EPSILON = 1e-2  # large enough to show
IGNORED = -100

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Operation:
    # A function of the inputs and of the size of the last dimension.
    arguments: Callable[[Inputs, int], Arguments]
    formula: Callable[..., Any]
    # Named sets of keyword arguments.
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Whether it takes a last dimension of any size, as for a vocabulary.
    loops: bool = False


def _labels(made: Inputs, classes: int) -> Tensor:
    labels = torch.tensor(models.generator("labels").randint(3, classes, TOKENS))
    labels[[0, 1, 6]] = IGNORED
    return labels.to(made.device)


def _states(made: Inputs, width: int, name: str = "x") -> Tensor:
    return made.random(name, ROWS, LENGTH, width)


def _log_shares(name: str, classes: int) -> Tensor:
    return models.normal(name, TOKENS, classes).log_softmax(-1)


def _cross_entropy(
    logits: Tensor,
    labels: Tensor,
    softcap: float = 0.0,
    lse_square_scale: float = 0.0,
    **options: Any,
) -> Tensor:
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    loss = torch.nn.functional.cross_entropy(logits, labels, **options)
    if lse_square_scale:
        loss = loss + lse_square_scale * logits[labels != IGNORED].logsumexp(-1).square().mean()
    return loss


def _linear_cross_entropy(
    x: Tensor, weight: Tensor, labels: Tensor, bias: Tensor, **options: Any
) -> Tensor:
    return _cross_entropy(torch.nn.functional.linear(x, weight, bias), labels, **options)


def jensen_shannon(log_q: Tensor, log_p: Tensor, labels: Tensor, beta: float = 0.5) -> Tensor:
    def divergence(log_a: Tensor, log_b: Tensor) -> Tensor:
        return (log_a.exp() * (log_a - log_b)).sum(-1)[labels != IGNORED].mean()

    if beta in (0.0, 1.0):
        return divergence(log_q, log_p) if beta else divergence(log_p, log_q)
    log_m = (beta * log_p.exp() + (1 - beta) * log_q.exp()).log()
    return beta * divergence(log_p, log_m) + (1 - beta) * divergence(log_q, log_m)


def _linear_jensen_shannon(
    x: Tensor,
    weight: Tensor,
    teacher_x: Tensor,
    teacher_weight: Tensor,
    labels: Tensor,
    jsd_beta: float = 0.5,
    temperature: float = 1.0,
) -> Tensor:
    log_q = (x @ weight.T / temperature).log_softmax(-1)
    log_p = (teacher_x @ teacher_weight.T / temperature).log_softmax(-1)
    return jensen_shannon(log_q, log_p, labels, jsd_beta)


def _linear_kl(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    labels: Tensor,
    reduction: str = "batchmean",
    temperature: float = 1.0,
) -> Tensor:
    scored = labels != IGNORED
    log_q = (x @ weight.T / temperature).log_softmax(-1)
    return torch.nn.functional.kl_div(log_q[scored], target[scored], reduction=reduction)


def _total_variation(p: Tensor, q: Tensor, reduction: str = "mean") -> Tensor:
    halves = (p - q).abs() / 2
    if reduction == "none":
        return halves
    return halves.sum() / {"mean": p.numel(), "batchmean": len(p), "sum": 1}[reduction]


def _by_rms(x: Tensor, epsilon: float) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def _rms_norm(x: Tensor, weight: Tensor, epsilon: float, offset: float = 0.0, **_: Any) -> Tensor:
    """The other options choose only where it rounds and where it writes."""
    return _by_rms(x, epsilon) * (offset + weight)


def _add_rms_norm(x: Tensor, residual: Tensor, *rest: Any, **options: Any) -> Arguments:
    return _rms_norm(x + residual, *rest, **options), x + residual


def _modulated_rms_norm(x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Any:
    return (1 + scale[:, None]) * _rms_norm(x, weight, eps) + shift[:, None]


def _poly_norm(x: Tensor, weights: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return sum(w * _by_rms(x**power, epsilon) for w, power in zip(weights, (3, 2, 1))) + bias


def _sparsemax(x: Tensor) -> Tensor:
    """Project each row onto the simplex."""
    ordered = x.sort(-1, descending=True).values
    thresholds = (ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x - thresholds.max(-1, keepdim=True).values).relu()


def _rotary_arguments(made: Inputs, head: int, *axes: int) -> Arguments:
    """Each row has positions of its own, and there are fewer key heads than query heads."""
    angles = 3 * models.normal("angles", *axes, ROWS, LENGTH, head // 2)
    angles = torch.cat([angles, angles], -1)
    query, key = made.random("q", ROWS, 6, LENGTH, head), made.random("k", ROWS, 3, LENGTH, head)
    return query, key, made.constant(angles.cos()), made.constant(angles.sin())


def _rotary(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> Arguments:
    def turned(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return turned(query), turned(key)


def _rotary_by_axis(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, parts: list[int]) -> Any:
    """Time, height and width each turn their own part of a head."""

    def joined(table: Tensor) -> Tensor:
        return torch.cat([part[n % 3] for n, part in enumerate(table.split(parts * 2, -1))], -1)

    return _rotary(query, key, joined(cos), joined(sin))


def _causal_convolution(scores: Tensor, weight: Tensor, bias: Tensor, *_: int) -> Tensor:
    """The kernel is 3 by 3. It spans the keys on both sides, and only earlier queries."""
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    shares = scores.masked_fill(future, -torch.inf).softmax(-1)
    shares = torch.nn.functional.pad(shares, (1, 1, 2, 0))
    return torch.nn.functional.conv2d(shares, weight, bias).masked_fill(future, 0.0)


def _neighbourhood_attention(query: Tensor, key: Tensor, value: Tensor, size: int) -> Tensor:
    places = torch.arange(query.shape[-2], device=query.device)
    near = (places[:, None] - places).abs() <= size // 2
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, near)


def _attention_over_depth(blocks: Tensor, query: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    shares = (_rms_norm(blocks, weight, epsilon) @ query).softmax(0)
    return (shares[..., None] * blocks).sum(0)


def _streams(made: Inputs, width: int) -> Tensor:
    """The residual streams of a model with hyper-connections."""
    return made.random("x", ROWS, LENGTH, STREAMS, width)


def _streams_mixed(x: Tensor, output: Tensor, spread: Tensor, mixture: Tensor) -> Tensor:
    """Mix the streams with each other, and spread a layer's output over them."""
    return mixture @ x + spread[..., None] * output[..., None, :]


def _gated(made: Inputs, width: int) -> Arguments:
    return _states(made, width, "gate"), _states(made, width)


def _alone(made: Inputs, width: int) -> Arguments:
    return (_states(made, width),)


def _affine(made: Inputs, width: int) -> Arguments:
    return made.random("weight", width), made.random("bias", width)


_REDUCTIONS = {name: {"reduction": name} for name in ("sum", "none")}
_OF_CROSS_ENTROPY: dict[str, dict[str, Any]] = {
    **_REDUCTIONS,
    "smoothing": {"label_smoothing": 0.1},
    "softcap": {"softcap": 2.0},
    "softcap_smoothing": {"softcap": 2.0, "label_smoothing": 0.1},
    "z_loss": {"lse_square_scale": 0.1},
}
_OF_RMS_NORM: dict[str, dict[str, Any]] = {
    "gemma": {"offset": 1.0, "casting_mode": "gemma"},
    "no_casting": {"casting_mode": "none"},
    "out_of_place": {"in_place": False},
}
OPERATIONS = {
    "cross_entropy": Operation(
        lambda made, n: (made.random("logits", TOKENS, n, scale=2), _labels(made, n)),
        _cross_entropy,
        _OF_CROSS_ENTROPY,
        loops=True,
    ),
    "fused_linear_cross_entropy": Operation(
        lambda made, n: (
            made.random("x", TOKENS, HIDDEN),
            made.random("weight", n, HIDDEN, scale=0.4),
            _labels(made, n),
            made.random("bias", n),
        ),
        _linear_cross_entropy,
        _OF_CROSS_ENTROPY,
    ),
    "jsd": Operation(
        lambda made, n: (
            made.variable("log_q", _log_shares("q", n)),
            made.constant(_log_shares("p", n)),
            _labels(made, n),
        ),
        jensen_shannon,
        {"forward": {"beta": 0.0}, "uneven": {"beta": 0.2}, "reverse": {"beta": 1.0}},
        loops=True,
    ),
    "fused_linear_jsd": Operation(
        lambda made, n: (
            made.random("x", TOKENS, HIDDEN),
            made.random("weight", n, HIDDEN, scale=0.4),
            made.constant(models.normal("teacher's x", TOKENS, HIDDEN)),
            made.constant(0.4 * models.normal("teacher's weight", n, HIDDEN)),
            _labels(made, n),
        ),
        _linear_jensen_shannon,
        {"uneven": {"jsd_beta": 0.2}, "temperature": {"temperature": 2.0}},
    ),
    "fused_linear_kl_div": Operation(
        lambda made, n: (
            made.random("x", TOKENS, HIDDEN),
            made.random("weight", n, HIDDEN, scale=0.4),
            made.constant(_log_shares("p", n).exp()),
            _labels(made, n),
        ),
        _linear_kl,
        {"sum": _REDUCTIONS["sum"], "temperature": {"temperature": 2.0}},
    ),
    "kl_div": Operation(
        lambda made, n: (
            made.variable("log_q", _log_shares("q", n)),
            made.constant(_log_shares("p", n).exp()),
        ),
        lambda *given, **options: torch.nn.functional.kl_div(*given, **options),
        {**_REDUCTIONS, "batchmean": {"reduction": "batchmean"}},
        loops=True,
    ),
    "tvd": Operation(
        lambda made, n: (
            made.variable("p", _log_shares("p", n).exp()),
            made.constant(_log_shares("q", n).exp()),
        ),
        _total_variation,
        {**_REDUCTIONS, "batchmean": {"reduction": "batchmean"}},
        loops=True,
    ),
    "rms_norm": Operation(
        lambda made, n: (_states(made, n), made.random("weight", n), EPSILON),
        _rms_norm,
        _OF_RMS_NORM,
    ),
    "fused_add_rms_norm": Operation(
        lambda made, n: (*_gated(made, n), made.random("weight", n), EPSILON),
        _add_rms_norm,
        _OF_RMS_NORM,
    ),
    "modulated_rms_norm": Operation(
        lambda made, n: (
            _states(made, n),
            made.random("weight", n),
            *(made.random(name, ROWS, n) for name in ("scale", "shift")),
            EPSILON,
        ),
        _modulated_rms_norm,
    ),
    "layer_norm": Operation(
        lambda made, n: (_states(made, n), *_affine(made, n), EPSILON),
        lambda x, *rest: torch.nn.functional.layer_norm(x, x.shape[-1:], *rest),
    ),
    "group_norm": Operation(
        lambda made, n: (made.random("x", ROWS, 6, n), *_affine(made, 6), 6, 3, EPSILON),
        lambda x, w, b, _, groups, eps: torch.nn.functional.group_norm(x, groups, w, b, eps),
    ),
    "poly_norm": Operation(
        lambda made, n: (_states(made, n), made.random("weight", 3), made.random("bias"), EPSILON),
        _poly_norm,
    ),
    "dyt": Operation(
        lambda made, n: (_states(made, n), made.random("alpha", 1), *_affine(made, n)),
        lambda x, alpha, weight, bias: weight * torch.tanh(alpha * x) + bias,
    ),
    "swiglu": Operation(_gated, lambda gate, x: torch.nn.functional.silu(gate) * x),
    "geglu": Operation(
        _gated, lambda gate, x: torch.nn.functional.gelu(gate, approximate="tanh") * x
    ),
    "relu_squared": Operation(_alone, lambda x: x.relu().square()),
    "softmax": Operation(_alone, lambda x: x.softmax(-1)),
    "sparsemax": Operation(_alone, _sparsemax),
    "rope": Operation(_rotary_arguments, _rotary),
    "qwen2vl_mrope": Operation(
        lambda made, n: (*_rotary_arguments(made, n, 3), [n // 2 - 11, 5, 6]), _rotary_by_axis
    ),
    "multi_token_attention": Operation(
        lambda made, n: (
            made.random("scores", ROWS, 2, 9, 9),
            made.random("weight", 2, 2, 3, 3),
            made.random("bias", 2),
            *(1, 1),  # the stride and the padding
        ),
        _causal_convolution,
    ),
    "attn_res": Operation(
        lambda made, n: (
            made.random("blocks", 3, ROWS, LENGTH, n),
            made.random("query", n, scale=0.2),
            made.random("weight", n),
            EPSILON,
        ),
        _attention_over_depth,
    ),
    "mhc_pre": Operation(
        lambda made, n: (_streams(made, n), made.random("shares", ROWS, LENGTH, STREAMS)),
        lambda x, shares: (shares[..., None] * x).sum(-2),
    ),
    "mhc_post_res": Operation(
        lambda made, n: (
            _streams(made, n),
            _states(made, n, "output"),
            made.random("spread", ROWS, LENGTH, STREAMS),
            made.random("mixture", ROWS, LENGTH, STREAMS, STREAMS),
        ),
        _streams_mixed,
    ),
    "fused_neighborhood_attention": Operation(
        lambda made, n: (*(made.random(name, ROWS, 2, 9, 16) for name in "qkv"), 5),
        _neighbourhood_attention,
    ),
}
