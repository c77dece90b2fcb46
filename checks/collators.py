"""transformers' collators pad, label and mask rows as their documentation says."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from harness import Case, Reads, Title, Trace, grid, models, trace
from harness.libraries import configs
from harness.libraries.transformers.tasks import IGNORED
from harness.libraries.trl import words
from harness.stack import transformers

TITLE = Title("a data collator", quantities={"input_ids": "tokens"})

LENGTHS = (5, 11, 1, 8)
MASK = words.TURN
# Chances of 0 and 1 leave nothing to chance.
_ALL = {"mlm_probability": 1.0, "random_replace_prob": 0.0}
# For each kind, the end of its class's name and its options.
KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "padding": ("WithPadding", {}),
    "causal": ("ForLanguageModeling", {"mlm": False}),
    "seq2seq": ("ForSeq2Seq", {}),
    "tokens": ("ForTokenClassification", {}),
    "masked": ("ForLanguageModeling", {**_ALL, "mask_replace_prob": 1.0}),
    "kept": ("ForLanguageModeling", {**_ALL, "mask_replace_prob": 0.0}),
    "words_masked": ("ForWholeWordMask", {**_ALL, "mask_replace_prob": 1.0}),
    "words_kept": ("ForWholeWordMask", {**_ALL, "mask_replace_prob": 0.0}),
}


@dataclass(frozen=True)
class Collator(Case):
    kind: str
    side: str  # on which the tokenizer pads
    multiple: int = 1  # of which the padded length is one

    needs = ("torch", "transformers")
    reads = Reads()

    def rows(self) -> list[dict[str, list[int]]]:
        rows = [{"input_ids": words.ids(f"row of {length}", length)} for length in LENGTHS]
        for row in rows if self.kind in ("seq2seq", "tokens") else []:
            length = len(row["input_ids"])
            row["labels"] = words.ids("labels", 13 - length if self.kind == "seq2seq" else length)
        return rows

    def padded(self, rows: list[list[int]], filler: int) -> list[list[int]]:
        length = math.ceil(max(map(len, rows)) / self.multiple) * self.multiple
        fillers = [[filler] * (length - len(row)) for row in rows]
        return [
            more + row if self.side == "left" else row + more for row, more in zip(rows, fillers)
        ]

    def plain(self, precision: str, device: str) -> Trace:
        tokens = [row["input_ids"] for row in self.rows()]
        shown = [[MASK] * len(row) for row in tokens] if "masked" in self.kind else tokens
        expected = trace.of(
            input_ids=self.padded(shown, models.PAD),
            attention_mask=self.padded([[1] * len(row) for row in tokens], 0),
        )
        if self.kind != "padding":
            labels = [row.get("labels", row["input_ids"]) for row in self.rows()]
            expected.record("labels", self.padded(labels, IGNORED))
        return expected

    def subject(self, rank: int, device: str) -> Trace:
        name, options = KINDS[self.kind]
        kind = getattr(transformers, f"DataCollator{name}")
        configs.require_options(kind, options)
        tokenizer = words.tokenizer(padding_side=self.side)
        tokenizer.mask_token = tokenizer.convert_ids_to_tokens(MASK)
        collator = kind(tokenizer, pad_to_multiple_of=self.multiple, **options)
        return trace.of(**collator(self.rows()))


FULL = [
    *grid(Collator, kind=KINDS, side=["right"]),
    *grid(Collator, kind=list(KINDS)[:5], side=["left"], multiple=[8]),
]
ON_CHANGE = {"transformers/data/data_collator.py": FULL}
