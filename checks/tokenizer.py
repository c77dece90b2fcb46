"""transformers gives the ids and the text that the tokenizers library gives for the same file."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Case, Reads, Skip, Title, Trace, grid
from harness.libraries.transformers import tiny_tokenizers
from harness.libraries.transformers.saved_tokenizer import TEXTS, WIDTH
from harness.stack import tokenizers, transformers

TITLE = Title("tokenization")

# Texts with the tokens that were added to the vocabulary, which are split off before all else.
ADDED = {
    "tool": "<tool>the <tool> model",
    "turn": "<|im_start|>user\nIs it training?<|im_end|> in",
}
PAIRS = [("the", "model"), (TEXTS["code"], TEXTS["punctuation"]), (TEXTS["plain"], "is")]
LIMIT = 24


@dataclass(frozen=True)
class Tokenizer(Case):
    kind: str
    # "ids" (also without special tokens), "added" (texts with added tokens), "decoded", "batch"
    # (pairs, padded and truncated) or "resaved" (ids, after transformers has saved it again).
    use: str

    needs = ("torch", "transformers", "tokenizers")
    reads = Reads()

    @property
    def texts(self) -> dict[str, str]:
        return ADDED if self.use == "added" else TEXTS

    def written(self, name: str) -> Path:
        folder = Path(name)
        folder.mkdir()
        tiny_tokenizers.write(folder, self.kind)
        return folder

    def plain(self, precision: str, device: str) -> Trace:
        tokenizer = tokenizers.Tokenizer.from_file(str(self.written(precision) / "tokenizer.json"))
        if self.use == "batch":
            tokenizer.enable_truncation(LIMIT)
            return record(ids={a: tokenizer.encode(a, b).ids for a, b in PAIRS})
        ids = {name: tokenizer.encode(text).ids for name, text in self.texts.items()}
        if self.use == "decoded":
            return record(text={name: map(ord, tokenizer.decode(ids[name])) for name in ids})
        bare = {n: tokenizer.encode(t, add_special_tokens=False).ids for n, t in self.texts.items()}
        return record(ids=ids, bare_ids=bare)

    def subject(self, rank: int, device: str) -> Trace:
        folder = self.written("published")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        if self.use == "resaved":
            tokenizer.save_pretrained("saved")
            tokenizer = transformers.AutoTokenizer.from_pretrained("saved")
        if not tokenizer.is_fast:
            raise Skip("transformers has not loaded tokenizer.json")
        if self.use == "batch":
            rows = tokenizer(PAIRS, padding=True, truncation=True, max_length=LIMIT)
            unpadded = map(itertools.compress, rows["input_ids"], rows["attention_mask"])
            return record(ids={first: row for (first, _), row in zip(PAIRS, unpadded)})
        if self.use == "decoded":
            plain = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            ids = {name: plain.encode(text).ids for name, text in self.texts.items()}
            options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
            return record(text={n: map(ord, tokenizer.decode(ids[n], **options)) for n in ids})
        ids = {name: tokenizer.encode(text) for name, text in self.texts.items()}
        bare = {n: tokenizer.encode(t, add_special_tokens=False) for n, t in self.texts.items()}
        return record(ids=ids, bare_ids=bare)


def record(**quantities: dict[str, Any]) -> Trace:
    """Record named sequences, filled up to one length so that a longer one still lines up."""
    recorded = Trace()
    for quantity, rows in quantities.items():
        recorded.record(
            quantity, {name: [*row, *[-1] * WIDTH][:WIDTH] for name, row in rows.items()}
        )
    return recorded


USES = ["ids", "added", "decoded", "batch", "resaved"]
FULL = grid(Tokenizer, kind=tiny_tokenizers.KINDS, use=USES)
QUICK = [Tokenizer("byte_level", "ids")]
