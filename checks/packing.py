"""Packed and padding-free rows give what the same rows give apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from harness import Case, Reads, Skip, Title, Trace, grid, models, trace
from harness.architectures import among
from harness.libraries.transformers.adapters import require_packed_attention
from harness.libraries.transformers.tasks import IGNORED
from harness.libraries.trl import words
from harness.libraries.trl.examples import FORMATS, Example, example, labelled_log_probabilities
from harness.libraries.trl.trainers import TrlTraining
from harness.settings import RANKS
from harness.stack import Model, Tensor, np, torch, transformers, trl

TITLE = Title("training on packed rows")

ROWS = 7
# A pack holds a few rows, and no row is longer than this.
PACK = 29
# Some rows are longer than this.
SHORT_PACK = 11


@dataclass(frozen=True)
class Flattened(Case):
    """A model gives the same logits and loss for rows that transformers' collator has joined."""

    architecture: str
    attention: str  # "default" or "eager"

    needs = ("torch", "transformers")
    reads = Reads()

    def model(self, precision: str, device: str) -> Model:
        blueprint = models.Blueprint(self.architecture, eager=self.attention == "eager")
        return models.build("fp32", device, blueprint, precision).eval()

    def rows(self) -> list[list[int]]:
        return [words.ids(f"row of {length}", length) for length in (5, 13, 1, 2, 10)]

    def plain(self, precision: str, device: str) -> Trace:
        model = self.model(precision, device)
        rows = [torch.tensor(row, device=device) for row in self.rows()]
        logits = [model(input_ids=row[None], use_cache=False).logits[0] for row in rows]
        loss = torch.nn.functional.cross_entropy(
            torch.cat([row[:-1] for row in logits]), torch.cat([row[1:] for row in rows])
        )
        return trace.of(logits=torch.cat(logits), loss=loss)

    def subject(self, rank: int, device: str) -> Trace:
        require_packed_attention()
        batch = transformers.DataCollatorWithFlattening()([{"input_ids": r} for r in self.rows()])
        batch = {name: tensor.to(device) for name, tensor in batch.items()}
        output = self.model("fp32", device)(**batch, use_cache=False)
        return trace.of(logits=output.logits[0], loss=output.loss)


@dataclass(frozen=True)
class Packed(TrlTraining):
    """SFTTrainer takes the step that the rows would give apart."""

    data: str = "completion"  # a key of FORMATS

    reads = Reads()
    OPTIONS = {
        "packed": {"packing": True, "max_length": PACK},
        "split": {"packing": True, "max_length": PACK, "packing_strategy": "bfd_split"},
        "wrapped": {"packing": True, "max_length": PACK, "packing_strategy": "wrapped"},
        "packed_padded": {"packing": True, "max_length": PACK, "pad_to_multiple_of": 8},
        "padding_free": {"padding_free": True, "max_length": None},
    }

    def examples(self) -> list[Example]:
        return [example(self.data, number) for number in range(ROWS * self.accum * self.ranks)]

    def loss(self, model: Model, earlier: list[Model]) -> Tensor:
        return -labelled_log_probabilities(model, self.examples()).mean()

    def batches(self, device: str) -> tuple[Any, list[dict[str, Tensor]]]:
        """Return the trainer and the batches of one epoch, if they do hold joined rows."""
        options = {"per_device_train_batch_size": ROWS, **FORMATS[self.data], **self.options}
        trainer = self.make("SFT", [example.row for example in self.examples()], device, options)
        batches = list(trainer.get_train_dataloader())
        if len(batches[0]["input_ids"]) >= ROWS:
            raise Skip("the trainer has not joined any rows")
        return trainer, batches

    def trainer(self, device: str) -> Any:
        require_packed_attention()
        trainer, batches = self.batches(device)
        if "attention_mask" in batches[0] or "position_ids" not in batches[0]:
            raise Skip("this trl shows where packed rows end only to flash attention")
        return trainer


@dataclass(frozen=True)
class Labels(Packed):
    """SFTTrainer's batches hold each token and label once. This needs nothing of attention."""

    reads = Reads()
    OPTIONS = {
        **{f"{name}_labels": options for name, options in Packed.OPTIONS.items()},
        "short_packs_labels": {"packing": True, "max_length": SHORT_PACK},
    }

    def kept(self) -> list[Example]:
        """Best-fit packing cuts the end off a row that is too long. The other ways split it."""
        strategy = {**vars(trl.SFTConfig), **self.options}.get("packing_strategy", "wrapped")
        end = self.options["max_length"] if strategy in ("bfd", "ffd") else None
        return [Example(e.row, e.tokens[:end], e.labelled[:end]) for e in self.examples()]

    def plain(self, precision: str, device: str) -> Trace:
        examples = self.kept()
        tokens = [token for example in examples for token in example.tokens]
        labels = [np.array(example.tokens)[example.labelled] for example in examples]
        positions = [np.flatnonzero(example.labelled) for example in examples]
        return self.counts(tokens, np.concatenate(labels), np.concatenate(positions))

    def subject(self, rank: int, device: str) -> Trace:
        trainer, (batch,) = self.batches(device)
        batch = {name: tensor.cpu() for name, tensor in batch.items() if torch.is_tensor(tensor)}
        tokens, labelled = batch["input_ids"], batch["labels"] != IGNORED
        # To wrap is to cut rows anywhere, so that their tokens lose their positions.
        whole_rows = getattr(trainer.args, "packing_strategy", "wrapped") != "wrapped"
        positions = batch.get("position_ids") if whole_rows else None
        return self.counts(
            tokens[tokens != models.PAD],
            batch["labels"][labelled],
            None if positions is None else positions[labelled],
        )

    def counts(self, tokens: Any, labels: Any, positions: Any) -> Trace:
        """Record how often each token is a label and an input, and each position has a label."""
        found = {"labels": labels, "tokens": tokens, "positions": positions}
        counted = Trace()
        for name, values in found.items():
            if values is not None:
                counted.record(name, np.bincount(values, minlength=models.VOCABULARY))
        counted.remark = f"the batches hold {len(labels)} labels and {len(tokens)} tokens"
        return counted


ARCHITECTURES = among(
    [
        "llama",
        "mistral",
        "mixtral",
        "qwen2",
        "qwen3",
        "gemma2",
        "gemma3",
        "phi3",
        "gpt_neox",
        "gpt2",
    ]
)
ONE_BATCH: dict[str, Any] = {"accum": [1], "ranks": [1]}
LABELS = grid(Labels, option=Labels.OPTIONS, **ONE_BATCH)
FULL = [
    *grid(Flattened, architecture=ARCHITECTURES, attention=["default", "eager"]),
    *grid(Packed, option=["packed", "split", "packed_padded", "padding_free"], **ONE_BATCH),
    *grid(Packed, option=["packed"], data=["chat", "text"], **ONE_BATCH),
    Packed("padding_free", 2, RANKS),
    *LABELS,
    *grid(Labels, option=[f"{name}_labels" for name in Packed.OPTIONS], data=["chat"], **ONE_BATCH),
]
QUICK = [Flattened(ARCHITECTURES[0], "default"), Labels("packed_labels", 1, 1)]
ON_CHANGE = {"trl/data_utils.py": LABELS}
