"""Saves a tokenizer, loads it, and computes what it makes of awkward texts."""

from __future__ import annotations

import copy
import shutil
import tempfile
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from ...cases import Skip
from ...stack import transformers
from . import tiny_tokenizers

KINDS = list(tiny_tokenizers.KINDS)
# Every sequence is filled or cut to this length, so that one of another length still lines up.
WIDTH = 256
TEXTS = {
    "plain": "The model is training, and the loss is 0.25.",
    "empty": "",
    "spaces": "  the  model   is \t training ",
    "lines": "the\nmodel\r\n\n\nis\n",
    "punctuation": "It's the model's loss , isn't it ? WE'LL see ... (yes) !",
    "digits": "1234567 12,345.678 1e-5 2024-01-31",
    "code": "def train(model):\n    return model.loss  # the end\n\t}",
    "accents": "Caf\u00e9 cafe\u0301 \u0130stanbul Stra\u00dfe \ufb01ne \u2460",
    "scripts": "\u6a21\u578b \u3053\u3093 \ud55c\uad6d \u0645\u0631\u062d \u043c\u0438\u0440",
    "emoji": "\U0001f642 \U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f",
    "invisible": "the\u00a0model\u200bis\x00\x07\ufeff\u2581in\u3000it",
    "long word": "training" * 16,
}
CHAT = [
    {"role": "user", "content": "Is the model training?"},
    {"role": "assistant", "content": " It is.\n\nThe loss is 0.25 "},
    {"role": "user", "content": TEXTS["accents"]},
]
_VOCABULARIES = ["tokenizer.json", "vocab.*", "*.model"]
_OTHER_FILES = ["config.json", "tokenizer_config.json", "*tokens*.json", "merges.txt", "chat_temp*"]


def save(folder: Path, kind: str) -> None:
    """Load a tokenizer from files like the published ones, and save it as this stack does."""
    with tempfile.TemporaryDirectory() as published:
        tiny_tokenizers.write(Path(published), kind)
        load(Path(published)).save_pretrained(str(folder))


def copy_from(folder: Path, model: Path) -> None:
    """Copy the tokenizer of the user's model as it is."""
    if not any(file for pattern in _VOCABULARIES for file in model.glob(pattern)):
        raise Skip("the model's folder has no tokenizer")
    for pattern in _VOCABULARIES + _OTHER_FILES:
        for file in filter(Path.is_file, model.glob(pattern)):
            shutil.copyfile(file, folder / file.name)


def load(folder: Path) -> Any:
    return transformers.AutoTokenizer.from_pretrained(str(folder), trust_remote_code=False)


def _fixed(values: Iterable[int | None]) -> list[int]:
    known = [-1 if value is None else value for value in values]
    return (known + [-1] * WIDTH)[:WIDTH]


def _texts(tokenizer: Any) -> dict[str, str]:
    end = tokenizer.eos_token or tokenizer.sep_token or ""
    added = "<tool>the <tool> model<|im_start|>is <|im_end|> in"
    return {**TEXTS, "special tokens": f"the{end}model {end} is{end}", "added tokens": added}


def token_ids(tokenizer: Any, device: str) -> dict[str, list[int]]:
    return {name: _fixed(tokenizer(text)["input_ids"]) for name, text in _texts(tokenizer).items()}


def decoded(tokenizer: Any, device: str) -> dict[str, list[int]]:
    """Return the code points of each text after encoding and decoding."""
    found = {}
    for name, text in _texts(tokenizer).items():
        ids = tokenizer(text)["input_ids"]
        found[name] = tokenizer.decode(ids)
        found[f"{name}, special tokens skipped"] = tokenizer.decode(ids, skip_special_tokens=True)
    return {name: _fixed(map(ord, text)) for name, text in found.items()}


def batch(tokenizer: Any, device: str) -> dict[str, list[int]]:
    """Return a batch of pairs, of which one is padded and one is truncated."""
    if tokenizer.pad_token is None:  # as in many published models, whose users do this
        tokenizer = copy.deepcopy(tokenizer)
        tokenizer.pad_token = tokenizer.eos_token
    firsts, seconds = ["the", TEXTS["code"]], ["model", TEXTS["punctuation"]]
    rows = tokenizer(firsts, seconds, padding=True, truncation=True, max_length=24)
    return {
        name: _fixed(value for row in rows[name] for value in row)
        for name in ("input_ids", "attention_mask")
    }


def offsets(tokenizer: Any, device: str) -> dict[str, list[int]]:
    """Return where in each text its tokens start and end."""
    found = {}
    for name, text in TEXTS.items():
        spans = tokenizer(text, return_offsets_mapping=True)["offset_mapping"]
        found[name] = _fixed(end for span in spans for end in span)
    return found


def special_ids(tokenizer: Any, device: str) -> dict[str, list[int]]:
    names = [f"{role}_token_id" for role in ("bos", "eos", "pad", "unk", "sep", "cls", "mask")]
    found = {name: _fixed([getattr(tokenizer, name)])[:1] for name in names}
    return {**found, "vocabulary size": [len(tokenizer)]}


def chat(tokenizer: Any, device: str) -> list[int]:
    """Return the ids of a conversation, or none if the tokenizer has no template."""
    if not tokenizer.chat_template:
        return _fixed([])
    # Some templates write today's date.
    today = datetime(2025, 1, 1).strftime
    options = {"add_generation_prompt": True, "return_dict": False, "strftime_now": today}
    return _fixed(tokenizer.apply_chat_template(CHAT, **options))


QUANTITIES = {
    "token ids": token_ids,
    "decoded text": decoded,
    "batch": batch,
    "offsets": offsets,
    "special ids": special_ids,
    "chat": chat,
}
