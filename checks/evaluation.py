"""What Trainer's evaluation reports, and what accelerate gathers, equals a plain loop's results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from harness import Case, Reads, Skip, Title, Trace, grid, models, trace, training
from harness.libraries import configs
from harness.libraries.transformers import trainer as trainers
from harness.libraries.transformers.tasks import IGNORED, TASKS, Row
from harness.settings import RANKS
from harness.stack import Model, Tensor, accelerate, np, torch, transformers

TITLE = Title("evaluation")

BATCH = 3
# Named sets of TrainingArguments. None of them should change what is reported.
OPTIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "tokens_averaged": {"average_tokens_across_devices": True},
    "tokens_apart": {"average_tokens_across_devices": False},
    "accumulating": {"gradient_accumulation_steps": 4},
    "loss_only": {"prediction_loss_only": True},
    "offloaded": {"eval_accumulation_steps": 2},
    "unjoined": {"eval_do_concat_batches": False},
    "by_length": {"group_by_length": True},
    "length_sampler": {"train_sampling_strategy": "group_by_length"},
    "dispatched": {"accelerator_config": {"dispatch_batches": True}},
}


@dataclass(frozen=True)
class Loss(Case):
    """evaluate() reports the mean loss of the rows."""

    call: str
    option: str
    ranks: int
    task: str = "causal"
    short_batch: bool = False

    needs = ("torch", "transformers", "accelerate")
    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan("fp32", "sgd", 1, self.ranks, blueprint=TASKS[self.task].blueprint)

    def model(self, precision: str, device: str) -> Model:
        return models.build("fp32", device, self.plan.blueprint, precision).eval()

    def rows(self) -> list[Row]:
        """Return rows with equally many labels, so that the mean of batches is that of tokens."""
        rows = TASKS[self.task].rows(2 * BATCH * self.ranks + self.short_batch)
        if self.task == "causal":
            for row in rows:
                row["labels"][0] = IGNORED  # nothing predicts it, yet some releases count it
        return rows

    def trainer(self, device: str) -> Any:
        options = {"per_device_eval_batch_size": BATCH, **OPTIONS[self.option]}
        configs.require_options(transformers.TrainingArguments, options)
        model = self.model("fp32", device)
        trainer = trainers.make(model, self.rows(), "plain", self.plan, device, **options)
        trainers.prove(trainer, "plain", self.plan)
        return trainer

    def plain(self, precision: str, device: str) -> Trace:
        batch = torch.utils.data.default_collate(self.rows())
        batch = {name: tensor.to(device) for name, tensor in batch.items()}
        return trace.of(loss=TASKS[self.task].loss(self.model(precision, device), batch))

    def subject(self, rank: int, device: str) -> Trace:
        return trace.of(loss=self.trainer(device).evaluate(self.rows())["eval_loss"])


@dataclass(frozen=True)
class Predictions(Loss):
    """predict() returns each row's logits and labels once, in the order of the rows."""

    reads = Reads()

    def rows(self) -> list[Row]:
        rows = TASKS["causal"].rows(2 * BATCH * self.ranks + self.short_batch)
        return [{key: row[key][: 3 + 5 * n % 9] for key in row} for n, row in enumerate(rows)]

    def plain(self, precision: str, device: str) -> Trace:
        model, rows = self.model(precision, device), self.rows()
        logits = [model(input_ids=row["input_ids"][None].to(device)).logits[0] for row in rows]
        labels = torch.cat([row["labels"] for row in rows])
        return trace.of(labels=labels, logits=torch.cat(logits))

    def subject(self, rank: int, device: str) -> Trace:
        trainer = self.trainer(device)
        trainer.data_collator = padded
        logits, labels, _ = trainer.predict(self.rows())
        if not isinstance(labels, list):
            logits, labels = [logits], [labels]
        return trace.of(
            labels=np.concatenate([batch[batch != IGNORED] for batch in labels]),
            logits=np.concatenate([batch[y != IGNORED] for batch, y in zip(logits, labels)]),
        )


def padded(rows: list[Row]) -> Row:
    """Pad a batch on the right, where a causal model needs no mask."""
    pad = torch.nn.utils.rnn.pad_sequence
    fillers = {"input_ids": models.PAD, "labels": IGNORED}
    return {key: pad([row[key] for row in rows], True, filler) for key, filler in fillers.items()}


@dataclass(frozen=True)
class Gathering(Case):
    """What accelerate splits between the ranks and gathers again is there once, and in order."""

    way: str  # the name of one of the methods below
    items: int
    ranks: int

    needs = ("torch", "accelerate")
    reads = Reads()

    def numbers(self) -> list[int]:
        return list(range(1, self.items + 1))

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(items=self.numbers())

    def subject(self, rank: int, device: str) -> Trace:
        accelerator = accelerate.Accelerator()
        if accelerator.num_processes != self.ranks:
            raise Skip(f"accelerate sees {accelerator.num_processes} of the {self.ranks} ranks")
        items = getattr(self, self.way)(accelerator, torch.tensor(self.numbers(), device=device))
        gathered = trace.of(items=items)
        gathered.remark = f"it gave {items}"
        return gathered

    def split_list(self, accelerator: Any, numbers: Tensor) -> Any:
        with accelerator.split_between_processes(numbers.tolist()) as share:
            return accelerate.utils.gather_object(share)

    def split_dict(self, accelerator: Any, numbers: Tensor) -> Any:
        with accelerator.split_between_processes({"a": numbers.tolist(), "b": numbers}) as share:
            return accelerate.utils.gather_object(share["b"].tolist())

    def split_padded(self, accelerator: Any, numbers: Tensor) -> Any:
        with accelerator.split_between_processes(numbers, apply_padding=True) as share:
            # The shorter shares repeat an item, which the user is told to drop.
            return list(dict.fromkeys(accelerator.gather(share).tolist()))

    def padded_across(self, accelerator: Any, numbers: Tensor) -> Any:
        share = numbers.tensor_split(self.ranks)[accelerator.process_index]
        gathered = accelerator.gather(accelerator.pad_across_processes(share, pad_index=IGNORED))
        return gathered[gathered != IGNORED].tolist()

    def reduced(self, accelerator: Any, numbers: Tensor) -> Any:
        own = numbers % self.ranks == accelerator.process_index
        return accelerator.reduce(numbers * own * float(self.ranks), "mean").tolist()

    def objects_for_metrics(self, accelerator: Any, numbers: Tensor) -> Any:
        loader = accelerator.prepare(torch.utils.data.DataLoader(numbers.tolist(), BATCH))
        gathered = [accelerator.gather_for_metrics(list(map(str, b.tolist()))) for b in loader]
        return [int(word) for batch in gathered for word in batch]


REPORTING = [
    "default",
    "tokens_averaged",
    "tokens_apart",
    "accumulating",
    "loss_only",
    "dispatched",
]
PREDICTING = ["default", "offloaded", "unjoined", "by_length", "length_sampler"]
WAYS = [
    "split_list",
    "split_dict",
    "split_padded",
    "padded_across",
    "reduced",
    "objects_for_metrics",
]
FULL = [
    *grid(Loss, call=["evaluate"], option=REPORTING, ranks=[RANKS]),
    *grid(Loss, call=["evaluate"], option=["default"], ranks=[1, RANKS], short_batch=[False, True]),
    *grid(
        Loss,
        call=["evaluate"],
        option=["default"],
        ranks=[RANKS],
        task=["classes", "masked", "seq2seq"],
    ),
    *grid(Predictions, call=["predict"], option=PREDICTING, ranks=[RANKS], short_batch=[True]),
    *grid(
        Predictions,
        call=["predict"],
        option=["default", "by_length"],
        ranks=[1],
        short_batch=[True],
    ),
    *grid(Gathering, way=WAYS, items=[RANKS - 1, 4 * RANKS + 1], ranks=[RANKS]),
]
QUICK = [Loss("evaluate", "default", RANKS)]
