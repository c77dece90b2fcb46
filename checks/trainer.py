"""Trainer trains like a plain PyTorch loop, sees each row once, and resumes where it stopped."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from harness import (
    Case,
    Reads,
    Title,
    Trace,
    Training,
    ds_config,
    grid,
    models,
    ranks,
    trace,
    training,
)
from harness.architectures import among
from harness.libraries import configs
from harness.libraries.transformers import trainer as trainers
from harness.libraries.transformers.options import OPTIONS, prove_options
from harness.libraries.transformers.tasks import IGNORED, TASKS, Row
from harness.settings import ACCELERATE_CONFIGS, DS_CONFIGS, RANKS
from harness.stack import Model, Tensor, np, torch, transformers
from harness.training import ROWS, STEPS

TITLE = Title(
    "Trainer",
    labels={"plain": ""},
    quantities={"rows_seen": "rows", "learning_rate": "logged learning rate"},
)

WITH_DECAY = training.Plan("fp32", "adamw", 1, 1)


@dataclass(frozen=True)
class Steps(Training):
    """Trainer's weights and loss equal those of a plain loop.

    Each step takes the whole data set, so the order in which Trainer draws the rows cannot matter.
    """

    setup: str  # the label of a DeepSpeed or an accelerate file, or "plain"
    dtype: str
    accum: int
    ranks: int
    task: str = "causal"
    uneven_labels: bool = False
    short_batch: bool = False
    smoothing: bool = False
    own_loss: bool = False  # a subclass overrides compute_loss
    recipe: bool = False  # AdamW with weight decay, clipping and a schedule
    # Nothing predicts a row's first label, yet some releases count it. This takes it away.
    no_first_label: bool = False
    option: str = ""  # one of OPTIONS
    short_step: bool = False  # the epoch ends one micro-batch before a step is full
    logs: bool = False  # whether the logged learning rate and gradient norm count too
    liger: bool = False  # whether Trainer applies liger-kernel

    @property
    def reads(self) -> Reads:
        return trainers.reads(self.setup)

    @property
    def needs(self) -> tuple[str, ...]:
        return (*trainers.needs(self.setup), *["liger-kernel"] * self.liger)

    @property
    def config(self) -> ds_config.Config:
        return trainers.config_of(self.setup)

    @property
    def kernels(self) -> bool:
        return ds_config.is_hybrid(self.config)

    @property
    def coarsest_dtype(self) -> str:
        return ds_config.coarsest_dtype(self.config, self.dtype)

    @property
    def plan(self) -> training.Plan:
        plan = training.Plan(self.dtype, "sgd", self.accum, self.ranks, groups=True, momentum=0.0)
        autocast = self.setup == "plain" or ds_config.only_autocasts(self.config)
        plan = replace(plan, blueprint=TASKS[self.task].blueprint, autocast=autocast)
        if self.recipe:
            return replace(plan, optimizer="adamw", max_norm=training.MAX_NORM, event="schedule")
        return plan

    @property
    def label_smoothing(self) -> float:
        return 0.1 if self.smoothing else 0.0

    def rows(self) -> list[Row]:
        count = ROWS * (self.accum - 1 if self.short_step else self.accum) * self.ranks
        if self.short_batch:
            count -= 3
        rows = TASKS[self.task].rows(count, self.uneven_labels)
        if self.no_first_label:
            for row in rows:
                row["labels"][0] = IGNORED
        return rows

    def plain(self, precision: str, device: str) -> Trace:
        model, context = training.plain_model(self.plan, precision, device)
        master, run = training.MasterWeights(model, self.plan), Trace()
        batch = {
            key: value.to(device)
            for key, value in torch.utils.data.default_collate(self.rows()).items()
        }
        run.origin("weights", master.weights)
        for _ in range(STEPS):
            with context:
                loss = TASKS[self.task].loss(model, batch, self.label_smoothing)
            (loss * master.scale).backward()
            rate = master.optimizer.param_groups[0]["lr"]
            norm = master.step()
            logged = trainers.as_logged(loss.item(), precision)
            training.record_step(run, master.weights, logged, None)
            if self.logs:
                run.record("grad_norm", norm)
                run.record("learning_rate", rate)
        return run

    def subject(self, rank: int, device: str) -> Trace:
        case, run = self, Trace()

        class OwnLoss(transformers.Trainer):  # type: ignore[misc]
            def compute_loss(self, model: Model, inputs: Row, *_: Any, **__: Any) -> Tensor:
                self.model_accepts_loss_kwargs = False  # as the docs ask of a loss that is a mean
                return TASKS[case.task].loss(model, inputs)

        class Recorder(transformers.TrainerCallback):  # type: ignore[misc]
            def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
                if "loss" in logs:
                    weights = trainers.weights(trainer, case.setup, case.plan)
                    training.record_step(run, weights, float(logs["loss"]), None)
                    for name in logs.keys() & {"grad_norm", "learning_rate"}:
                        run.record(name, float(logs[name]))

        model = models.build(self.dtype, device, self.plan.blueprint, "fp32")
        chosen = {"use_liger_kernel": True} if self.liger else OPTIONS.get(self.option, {})
        configs.require_options(transformers.TrainingArguments, chosen)
        options = {"max_steps": STEPS, "label_smoothing_factor": self.label_smoothing, **chosen}
        kind = OwnLoss if self.own_loss else None
        trainer = trainers.make(model, self.rows(), self.setup, self.plan, device, kind, **options)
        trainer.add_callback(Recorder())
        trainer.train()
        prove_options(trainer, chosen)
        return run


@dataclass(frozen=True)
class Epochs(Case):
    """Every row is trained on once in each epoch, also where the run stops and is resumed."""

    setup: str  # the label of a DeepSpeed file, or "plain"
    accum: int
    rows: int
    ranks: int
    resume: int = 0  # from the checkpoint of this step

    @property
    def reads(self) -> Reads:
        return trainers.reads(self.setup)

    @property
    def needs(self) -> tuple[str, ...]:
        return trainers.needs(self.setup)

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(rows_seen=[2] * self.rows, change_by_resuming=0)

    def run(self, device: str, checkpoint: str | None, **options: Any) -> tuple[list[int], Tensor]:
        """Train for two epochs. Return the numbers of the rows seen, and the final weights."""
        plan = training.Plan("fp32", "adamw", self.accum, self.ranks, event="schedule", groups=True)
        model = models.build("fp32", device)
        seen: list[tuple[int, ...]] = []
        model.get_input_embeddings().register_forward_pre_hook(
            lambda _, inputs: seen.extend(map(tuple, inputs[0].tolist()))
        )
        rows = TASKS["causal"].rows(self.rows)
        trainer = trainers.make(
            model, rows, self.setup, plan, device, num_train_epochs=2, **options
        )
        trainer.train(resume_from_checkpoint=checkpoint)
        weights = trainers.weights(trainer, self.setup, plan)
        flat = torch.cat([weights[name].detach().flatten() for name in sorted(weights)])
        numbers = {tuple(row["input_ids"].tolist()): number for number, row in enumerate(rows)}
        return [numbers[tokens] for part in ranks.gathered(seen) for tokens in part], flat

    def subject(self, rank: int, device: str) -> Trace:
        saving = {"save_strategy": "steps", "save_steps": self.resume} if self.resume else {}
        seen, straight = self.run(device, None, **saving)
        resumed = straight
        if self.resume:
            _, resumed = self.run(device, f"trained/checkpoint-{self.resume}")
        counts = np.bincount(seen, minlength=self.rows)
        return trace.of(rows_seen=counts, change_by_resuming=(resumed - straight).norm())


@dataclass(frozen=True)
class Decay(Case):
    """Trainer decays a model's matrices, and neither its biases nor the scales of its norms."""

    what: str
    architecture: str

    needs = trainers.needs("plain")
    reads = Reads()

    def model(self, device: str) -> Model:
        return models.build("fp32", device, models.Blueprint(self.architecture))

    def rates(self, model: Model) -> dict[str, float]:
        """Return the right rate of each parameter for which the documentation gives one."""
        rates = {}
        for name, _ in model.named_parameters():
            owner = type(model.get_submodule(name.rpartition(".")[0])).__name__
            if "Norm" in owner or name.endswith(".bias"):
                rates[name] = 0.0
            elif name.endswith(".weight"):
                rates[name] = WITH_DECAY.hyperparameters["weight_decay"]
        return rates

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(weight_decay=self.rates(self.model(device)))

    def subject(self, rank: int, device: str) -> Trace:
        model = self.model(device)
        trainer = trainers.make(model, [], "plain", WITH_DECAY, device)
        groups = trainer.create_optimizer().param_groups
        rates = {
            id(tensor): group["weight_decay"] for group in groups for tensor in group["params"]
        }
        applied = {name: rates[id(model.get_parameter(name))] for name in self.rates(model)}
        return trace.of(weight_decay=applied)


# Ways to split one batch, as (accumulation steps, ranks).
SPLITS = [(4, 1), (1, RANKS), (2, RANKS)]
LOGS = Steps("plain", "fp32", 2, 1, recipe=True, no_first_label=True, logs=True)
# Trainer divides some models' losses by the number of labels, and others' by that of micro-batches.
SHORT_STEPS = [
    Steps("plain", "fp32", 3, 1, no_first_label=True, short_step=True),
    Steps("plain", "fp32", 3, 1, own_loss=True, short_step=True),
]
WITH_LIGER = [Steps("plain", "fp32", *split, uneven_labels=True, liger=True) for split in SPLITS]
DECAY = [
    Decay("decay", name)
    for name in among(["qwen2", "llama", "qwen3", "gemma3", "phi3", "mixtral", "gpt2", "opt"])
]
BUNDLED_FILES = [f"zero{stage}.json" for stage in range(4)]
FULL = [
    Steps("plain", "fp32", 1, 1),
    Steps("plain", "bf16", 2, RANKS),
    *(Steps("plain", "fp32", *split, task) for split in [(4, 1), (2, RANKS)] for task in TASKS),
    *(
        Steps("plain", "fp32", *split, task, uneven_labels=True)
        for split in SPLITS
        for task in ("causal", "causal_gpt2")
    ),
    Steps("plain", "fp32", 4, 1, short_batch=True),
    Steps("plain", "fp32", 2, RANKS, smoothing=True),
    Steps("plain", "fp32", 2, RANKS, own_loss=True),
    Steps("plain", "fp32", 2, RANKS, recipe=True),
    *(
        Steps(file, dtype, 2, RANKS, recipe=dtype == "bf16" and ds_config.stage(config) > 0)
        for file, config in DS_CONFIGS.items()
        for dtype in ds_config.dtypes(config)[:2]
    ),
    *(
        Steps(name, dtype, 2, RANKS, no_first_label=True)
        for name, file in ACCELERATE_CONFIGS.items()
        if file.get("deepspeed_config") and not file["not_applied"] and name not in DS_CONFIGS
        for dtype in ds_config.dtypes(trainers.config_of(name))[:2]
    ),
    Steps("zero2.json", "fp32", 2, RANKS, uneven_labels=True),
    Steps("zero2.json", "fp32", 2, RANKS, "classes"),
    *(Steps("plain", "fp32", *split, no_first_label=True) for split in SPLITS),
    *(Steps("plain", "fp32", 2, RANKS, no_first_label=True, option=name) for name in OPTIONS),
    # torch's DDP crashes where a static graph meets accumulation.
    Steps("plain", "fp32", 1, RANKS, no_first_label=True, option="static_graph"),
    Steps("plain", "fp32", 2, RANKS, recipe=True, no_first_label=True),
    Steps("plain", "fp32", 4, 1, short_batch=True, no_first_label=True),
    *(Steps(file, "fp32", 2, RANKS, no_first_label=True) for file in BUNDLED_FILES),
    *(
        Steps(file, "fp32", 2, RANKS, no_first_label=True, option=name)
        for file in ("zero2.json", "zero3.json")
        for name in ("recomputed", "evaluating", "saving")
    ),
    *SHORT_STEPS,
    *(
        Steps(file, "fp32", 3, RANKS, own_loss=True, short_step=True)
        for file in ("plain", "zero2.json")
    ),
    LOGS,
    replace(LOGS, setup="zero2.json", ranks=RANKS),
    *WITH_LIGER,
    *DECAY,
    *grid(Epochs, setup=["plain"], accum=[1, 4], rows=[16, 14], ranks=[1]),
    *grid(Epochs, setup=["plain", "zero2.json"], accum=[2], rows=[6 * RANKS], ranks=[RANKS]),
    *grid(Epochs, setup=["plain"], accum=[1], rows=[8], ranks=[1], resume=[2, 4, 5]),
    *grid(
        Epochs,
        setup=["plain", "zero2.json"],
        accum=[2],
        rows=[12 * RANKS],
        ranks=[RANKS],
        resume=[2, 4],
    ),
]
QUICK = [Steps("plain", "fp32", 2, RANKS), Steps("zero2.json", "fp32", 2, RANKS)]
ON_CHANGE = {
    "transformers/trainer.py": [LOGS, *SHORT_STEPS, DECAY[0]],
    "liger_kernel/transformers/*": WITH_LIGER[:1],
}
