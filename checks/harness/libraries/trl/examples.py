"""Rows for SFTTrainer in each of its formats, with the tokens that it should train on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...stack import Model, Tensor, torch
from . import words
from .trainers import Options, log_probabilities
from .words import EOS, TURN, text, turn

# For each format of data set, the options that say which of its tokens are labelled.
FORMATS: dict[str, Options] = {
    "completion": {"completion_only_loss": True},
    "whole": {"completion_only_loss": False},
    "tokenized": {"completion_only_loss": True},
    "chat_completion": {"completion_only_loss": True},
    "chat": {"assistant_only_loss": True},
    "text": {"dataset_text_field": "text"},
}


@dataclass(frozen=True)
class Example:
    """One row of the data set, with the tokens that it stands for and whether each is labelled."""

    row: dict[str, Any]
    tokens: list[int]
    labelled: list[bool]


def example(data: str, number: int) -> Example:
    """Return a row in one of the FORMATS. Rows differ in the lengths of both their parts."""
    prompt = words.ids(f"prompt {number}", 2 + number % 4)
    answer = words.ids(f"answer {number}", 1 + 3 * number % 7)
    user, assistant = turn("user", prompt), turn("assistant", answer)
    if data.startswith("chat"):
        prompt = [*prompt, TURN]
    tokens, labelled = [*prompt, *answer, EOS], [False] * len(prompt) + [True] * (len(answer) + 1)
    if data == "chat":
        return Example({"messages": [user, assistant] * 2}, tokens * 2, labelled * 2)
    rows: dict[str, dict[str, Any]] = {
        "completion": {"prompt": text(prompt), "completion": text(answer)},
        "whole": {"prompt": text(prompt), "completion": text(answer)},
        "tokenized": {"input_ids": tokens, "completion_mask": list(map(int, labelled))},
        "chat_completion": {"prompt": [user], "completion": [assistant]},
        "text": {"text": text(prompt + answer) + " <eos>"},
    }
    if data in ("whole", "text"):
        labelled = [True] * len(tokens)
    return Example(rows[data], tokens, labelled)


def labelled_log_probabilities(
    model: Model, examples: Iterable[Example], length: int | None = None
) -> Tensor:
    """Return the log-probabilities of all labelled tokens, with each row cut to this length."""
    rows = [(example.tokens[:length], example.labelled[1:length]) for example in examples]
    return torch.cat([log_probabilities(model, tokens)[labelled] for tokens, labelled in rows])
