"""The kinds of model that Trainer is checked on, with their rows and their plain PyTorch loss."""

from __future__ import annotations

from dataclasses import dataclass

from ... import models
from ...stack import Model, Tensor, torch

LENGTH = 12
IGNORED = -100
Row = dict[str, Tensor]


@dataclass(frozen=True)
class Task:
    architecture: str
    head: str

    @property
    def blueprint(self) -> models.Blueprint:
        return models.Blueprint(self.architecture, head=self.head)

    def rows(self, count: int, uneven_labels: bool = False) -> list[Row]:
        """Return seeded rows. With `uneven_labels`, they have different numbers of labels."""
        tokens = models.tokens("rows", (count, LENGTH), "cpu")
        tokens[:, 0] = 3 + torch.arange(count) % (models.VOCABULARY - 3)
        labels = tokens.clone()
        if uneven_labels:
            for number in range(count):
                ignored = 1 + (3 * number) % (LENGTH - 2)
                labels[number, :ignored] = IGNORED
        if self.head == "SequenceClassification":
            labels = labels[:, -1] % 2
        return [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels)]

    def loss(self, model: Model, batch: Row, smoothing: float = 0.0) -> Tensor:
        """Return the mean loss over all labels of the batch."""
        # An encoder-decoder model makes its decoder's input from the labels.
        inputs = batch if self.head == "Seq2SeqLM" else {"input_ids": batch["input_ids"]}
        logits, labels = model(**inputs).logits, batch["labels"]
        if self.head == "CausalLM":
            logits, labels = logits[:, :-1], labels[:, 1:]
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32)).flatten(0, -2)
        return torch.nn.functional.cross_entropy(
            logits, labels.flatten(), label_smoothing=smoothing
        )


TASKS = {
    "causal": Task("llama", "CausalLM"),
    "causal_gpt2": Task("gpt2", "CausalLM"),
    "classes": Task("llama", "SequenceClassification"),
    "masked": Task("bert", "MaskedLM"),
    "seq2seq": Task("t5", "Seq2SeqLM"),
}
