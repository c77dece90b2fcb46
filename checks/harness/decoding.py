"""Gets the logits for each step of a fixed text, from generate() or from forward passes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import models
from .stack import Model, Tensor, torch, transformers
from .trace import Trace

PROMPT, NEW = 8, 6
PADDING = [0, 3, 5]  # the number of padding tokens in each row's prompt


@dataclass(frozen=True)
class Text:
    """Prompts, each followed by the tokens that the model is made to generate."""

    tokens: Tensor
    prompt: int

    @property
    def mask(self) -> Tensor:
        return (self.tokens != models.PAD).long()

    @property
    def answers(self) -> Tensor:
        return self.tokens[:, self.prompt :]


def text(device: str, padding: str = "unpadded", prompt: int = PROMPT, new: int = NEW) -> Text:
    """Return rows of seeded tokens, whose prompts are "unpadded" or padded "left" or "right"."""
    tokens = models.tokens("text", (len(PADDING), prompt + new), device)
    if padding != "unpadded":
        for row, width in enumerate(PADDING):
            start = 0 if padding == "left" else prompt - width
            tokens[row, start : start + width] = models.PAD
    return Text(tokens, prompt)


def row_by_row(model: Model, text: Text) -> Tensor:
    """Return the logits that predict the answers, with one forward pass for each row.

    It uses no padding, no mask and no cache, and so none of the code that generate() relies on.
    """
    new = text.answers.shape[1]
    rows = [row[row != models.PAD][None] for row in text.tokens]
    with torch.no_grad():
        return torch.cat([model.eval()(r, use_cache=False).logits[:, -new - 1 : -1] for r in rows])


def in_one_batch(model: Model, text: Text, pad_right: bool = False, **options: Any) -> Tensor:
    """Return the logits that predict the answers, with one forward pass over all rows.

    The text must be padded on the left. With `pad_right`, the padding is moved to the right.
    """
    widths = [0] * len(text.tokens)
    if pad_right:
        widths = (1 - text.mask).sum(1).tolist()
    tokens = torch.stack([row.roll(-width) for row, width in zip(text.tokens, widths)])
    mask = (tokens != models.PAD).long()
    inner: Model = getattr(model, "module", model)
    if "position_ids" in inspect.signature(inner.forward).parameters:
        options["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
    with torch.no_grad():
        logits = model(input_ids=tokens, attention_mask=mask, **options).logits
    rows = [row.roll(width, 0) for row, width in zip(logits, widths)]
    return torch.stack(rows)[:, text.prompt - 1 : -1]


def generated(generate: Callable[..., object], text: Text, **options: Any) -> Tensor:
    """Return the logits that `generate` computes at each step, while forcing it to follow the text.

    If it chose its own tokens, a near tie would send each run down a different text. An option
    that is None is not passed on.
    """
    steps = []

    def follow_the_text(so_far: Tensor, logits: Tensor) -> Tensor:
        # Under tensor parallelism, the hybrid engine stacks the batches of several ranks.
        steps.append(logits[: len(text.tokens)].clone())
        wanted = text.answers[:, min(len(steps), text.answers.shape[1]) - 1, None]
        wanted = wanted.repeat(len(logits) // len(wanted), 1)
        return torch.full_like(logits, -math.inf).scatter(1, wanted, 0.0)

    arguments = {
        "input_ids": text.tokens[:, : text.prompt].contiguous(),
        "attention_mask": text.mask[:, : text.prompt].contiguous(),
        "max_new_tokens": text.answers.shape[1],
        "do_sample": False,
        "logits_processor": transformers.LogitsProcessorList([follow_the_text]),
        "pad_token_id": models.PAD,
        **options,
    }
    with torch.no_grad():
        generate(**{name: value for name, value in arguments.items() if value is not None})
    # With synced_gpus, some releases compute one step more than they keep.
    return torch.stack(steps[: text.answers.shape[1]], 1)


def record_phases(trace: Trace, logits: Tensor, text: Text) -> Trace:
    """Record the first step as "prefill" and the others as "decode".

    The first reads the prompt and the others read the cache, so they go through different kernels.
    """
    # After padding on the right, the first step predicts from a padding token, and means nothing.
    trace.record("prefill", logits[text.mask[:, text.prompt - 1] == 1, 0])
    for step in logits[:, 1:].unbind(1):
        trace.record("decode", step)
    return trace
