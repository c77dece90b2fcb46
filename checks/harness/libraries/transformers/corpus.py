"""Makes the rows for a whole training run, from the user's data set or a generated language."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ... import models, settings
from ...cases import Skip
from ...stack import datasets, np, transformers

LENGTH = 32
WORDS = models.VOCABULARY - 3
# The words in a sentence. Its first word is random, so the loss has a floor and all rows are
# equally hard.
SENTENCE = 8
_READERS = {".txt": "text", ".csv": "csv", ".json": "json", ".jsonl": "json", ".parquet": "parquet"}


def rows(count: int, vocabulary: int) -> Any:
    """Return a data set of this many rows of tokens, or fewer if the user's data set is short."""
    source = _users_tokens(Path(settings.DATASET)) if settings.DATASET else _language()
    tokens = np.fromiter(islice(source, count * LENGTH), np.int64) % vocabulary
    if len(tokens) < LENGTH:
        raise Skip(f"the data set has under {LENGTH} tokens")
    blocks = tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH).tolist()
    return datasets.Dataset.from_dict({"input_ids": blocks, "labels": blocks})


def _language() -> Iterator[int]:
    """Yield endless sentences in which each word has one fixed successor, whatever the seed."""
    random = np.random.RandomState(0)
    successor = random.permutation(WORDS)
    while True:
        word = random.randint(WORDS)
        for _ in range(SENTENCE):
            yield 3 + word
            word = successor[word]


def _users_tokens(path: Path) -> Iterator[int]:
    """Return the tokens of the user's data set, with its rows joined end to end."""
    if path.is_dir():
        data = datasets.load_from_disk(str(path))
        data = next(iter(data.values())) if isinstance(data, dict) else data
    else:
        data = getattr(datasets.Dataset, f"from_{_READERS[path.suffix.lower()]}")(str(path))
    if "input_ids" in data.column_names:
        return chain.from_iterable(row["input_ids"] for row in data)
    if "text" not in data.column_names:
        raise Skip(f"the data set has no column text or input_ids: {data.column_names}")
    texts = (f"{row['text'] or ''}\n" for row in data)
    if not settings.MODEL or settings.LAYERS:
        # The model has our small vocabulary and no tokenizer, so each byte is a token.
        return chain.from_iterable(text.encode() for text in texts)
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.MODEL)
    return chain.from_iterable(tokenizer(text)["input_ids"] for text in texts)
