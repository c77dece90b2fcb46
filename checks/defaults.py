"""A run that leaves all it can to the library's defaults takes the same steps on a newer stack.

The other checks set whatever decides their result, so a changed default moves none of them. There
is no reference here: as in `drift`, a case passes whenever it runs, and two stacks are compared.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Reads, Title, decoding, models, training
from harness.cases import SavedCase
from harness.libraries.transformers import saved_model
from harness.libraries.transformers import trainer as trainers
from harness.libraries.transformers.adapters import training_arguments
from harness.libraries.transformers.tasks import IGNORED, TASKS
from harness.libraries.trl import trainers as trl_trainers
from harness.libraries.trl import words
from harness.libraries.trl.examples import example
from harness.stack import Model, Tensor, datasets, deepspeed, torch, transformers

TITLE = Title("training with a library's defaults")

# No more than a default batch, so that the order in which rows are drawn cannot matter.
ROWS = 8
QUIET = {"output_dir": "trained", "save_strategy": "no", "report_to": [], "disable_tqdm": True}


def with_deepspeed(model: Model, device: str) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    config = {"train_batch_size": ROWS}
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    for step in range(training.STEPS):
        tokens = models.tokens(f"step {step}", (ROWS, training.LENGTH), device)
        # A sum and not a mean, so that the gradient is large enough for any clipping to act.
        engine.backward(training.loss_of(engine, tokens) * tokens.numel())
        engine.step()


def with_trainer(model: Model, device: str) -> None:
    rows = TASKS["causal"].rows(ROWS)
    for row in rows:
        row["labels"][0] = IGNORED  # the check `trainer` finds the releases that count this one
    arguments = training_arguments(device, **QUIET)
    transformers.Trainer(model=model, args=arguments, train_dataset=rows).train()


def with_trl(method: str, rows: list[Any], model: Model, device: str, **more: Any) -> None:
    config, kind = trl_trainers.classes_of(method)
    kind(
        model=model,
        args=training_arguments(device, config, **QUIET),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=words.tokenizer(),
        **more,
    ).train()


def with_sft(model: Model, device: str) -> None:
    with_trl("SFT", [example("completion", n).row for n in range(ROWS)], model, device)


def with_dpo(model: Model, device: str) -> None:
    lengths = {"prompt": 4, "chosen": 5, "rejected": 3}
    rows = [
        {part: words.text(words.ids(f"{part} {n}", size + n % 3)) for part, size in lengths.items()}
        for n in range(ROWS)
    ]
    with_trl("DPO", rows, model, device, ref_model=copy.deepcopy(model))


# How each trains a model, and the packages that it needs.
WAYS = {
    "deepspeed": (with_deepspeed, ("torch", "transformers", "deepspeed")),
    "trainer": (with_trainer, trainers.needs("plain")),
    "sft": (with_sft, trl_trainers.NEEDS),
    "dpo": (with_dpo, trl_trainers.NEEDS),
}


@dataclass(frozen=True)
class Defaults(SavedCase):
    way: str

    reads = Reads()
    trains = True

    @property
    def needs(self) -> tuple[str, ...]:
        return WAYS[self.way][1]

    @property
    def quantities(self) -> Mapping[str, Callable[[Any, str], Any]]:
        return {"change of the logits": self.change}

    def change(self, model: Model, device: str) -> Tensor:
        """Train the model. Its logits show the steps, whatever a release calls its parameters."""
        before = decoding.row_by_row(model.eval(), decoding.text(device))
        WAYS[self.way][0](training.without_dropout(model), device)
        return decoding.row_by_row(model.eval(), decoding.text(device)) - before

    def save(self, folder: Path) -> None:
        saved_model.save_default(folder, "llama")

    def load(self, folder: Path, device: str) -> Model:
        model = saved_model.from_pretrained(folder, device)
        # A trainer's default learning rate moves a weight by too little for float32 to hold.
        return model if self.way == "deepspeed" else model.double()

    def nudge(self, loaded: Model) -> None:
        saved_model.nudge(loaded)


FULL = [Defaults(way) for way in WAYS]
ON_CHANGE = {
    "deepspeed/runtime/con*.py": [Defaults("deepspeed")],
    "transformers/training_args.py": [Defaults("trainer")],
    "trl/trainer/sft_config.py": [Defaults("sft")],
    "trl/trainer/dpo_config.py": [Defaults("dpo")],
}
