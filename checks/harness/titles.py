"""Holds the words from which the title of a finding is made.

In "Wrong weight updates in DeepSpeed training (ZeRO-2, bf16)", they are a quantity, the check's
subject, and the labels that the ids of all its failing cases share.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# The quantities that the harness itself records, and the labels that many checks have.
_QUANTITIES = {
    "weights": "weight updates",
    "grad_norm": "gradient norm",
    "prefill": "logits",
    "decode": "logits",
}
_LABELS = {
    r"accum1|ranks1|fp32|sgd|default": "",
    r"accum\d+": "gradient accumulation",
    r"ranks\d+": "several ranks",
    r"resume\d*": "resuming",
    r"adamw": "AdamW",
    r"clip": "gradient clipping",
}


@dataclass(frozen=True)
class Title:
    """A check file sets `TITLE` to one of these. Without it, the file's name is the subject."""

    # What the check exercises, so that it follows "A hang in".
    subject: str
    # Words for the labels of its case ids. Each key is a pattern for a whole label, and the words
    # may refer to its groups. Empty words leave out a label that names the usual setting.
    labels: Mapping[str, str] = field(default_factory=dict)
    # Words for the quantities that it records, so that they follow "Wrong".
    quantities: Mapping[str, str] = field(default_factory=dict)

    def for_case(self, case_id: str, of_libraries: Mapping[str, str]) -> dict[str, Any]:
        """Return the words for one case. The check's own come before its libraries'."""
        labels = case_id.removesuffix("]").partition("[")[2].split(",")
        patterns = (*self.labels.items(), *of_libraries.items(), *_LABELS.items())
        return {
            "subject": self.subject,
            "labels": {label: _in_words(label, patterns) for label in labels},
            "quantities": {**_QUANTITIES, **self.quantities},
        }


@functools.cache
def _in_words(label: str, patterns: tuple[tuple[str, str], ...]) -> str:
    for pattern, words in patterns:
        if match := re.fullmatch(pattern, label):
            return match.expand(words)
    return label if "." in label else label.replace("_", " ")  # a file keeps its name
