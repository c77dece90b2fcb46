"""Texts whose token ids are known in advance: the word `w7` is token 7."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ... import models
from ...stack import tokenizers, transformers

# No text holds these tokens, since models.tokens() never returns them.
TURN, EOS = 1, 2
# A user's turn is its words. The assistant's is TURN, its words and EOS.
CHAT_TEMPLATE = (
    "{% for message in messages %}{% if message['role'] == 'user' %}{{ message['content'] }}"
    "{% else %} <turn> {% generation %}{{ message['content'] | trim }} <eos>{% endgeneration %}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %} <turn>{% endif %}"
)


def ids(label: str, count: int) -> list[int]:
    """Return so many seeded token ids. The same label always gives the same ones."""
    return list(models.tokens(label, (count,), "cpu").tolist())


def text(tokens: Iterable[int]) -> str:
    """Return the text of these token ids. It starts with a space, so texts can be joined."""
    return "".join(f" w{token}" for token in tokens)


def turn(role: str, tokens: Iterable[int]) -> dict[str, str]:
    return {"role": role, "content": text(tokens)}


def tokenizer(pad_token: str = "<pad>", padding_side: str = "right") -> Any:
    """Return a tokenizer for such texts. It adds no special tokens of its own."""
    vocabulary = {"<pad>": models.PAD, "<turn>": TURN, "<eos>": EOS}
    vocabulary.update({f"w{token}": token for token in range(EOS + 1, models.VOCABULARY)})
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<pad>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=pad_token,
        eos_token="<eos>",
        padding_side=padding_side,
        chat_template=CHAT_TEMPLATE,
        model_input_names=["input_ids", "attention_mask"],
    )
