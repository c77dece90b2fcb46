"""The learning rate that is really applied, at each step and in each group, is the configured one.

The model has one tensor for each parameter group, and its loss is their sum. Adam with both betas
at 0 then moves each weight by exactly its rate, whatever a library does to the gradient's size.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from harness import Case, Reads, Skip, Title, Trace, ds_config, engines, grid, training
from harness.failures import refusal_is_a_skip
from harness.libraries.accelerate import setups
from harness.libraries.accelerate.adapters import loader_options
from harness.libraries.deepspeed import schedules as of_deepspeed
from harness.libraries.deepspeed.schedules import OWN, TOTAL
from harness.libraries.transformers import schedules as of_trainer
from harness.libraries.transformers.adapters import training_arguments
from harness.settings import RANKS
from harness.stack import Model, Tensor, deepspeed, torch, transformers

TITLE = Title("a learning rate schedule")

SIZES = {"first": 5, "second": 7}


def summing_model(device: str) -> Model:
    class Sum(torch.nn.Module):  # type: ignore[misc]
        def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
            return {"loss": self.first.float().sum() + self.second.float().sum()}

    model = Sum()
    for name, size in SIZES.items():
        setattr(model, name, torch.nn.Parameter(torch.zeros(size, device=device)))
    return model


def make_optimizer(model: Model) -> Any:
    groups = [{"params": [getattr(model, name)], "lr": rate} for name, rate in zip(SIZES, OWN)]
    return torch.optim.AdamW(groups, lr=OWN[0], betas=(0.0, 0.0), eps=1e-12, weight_decay=0.0)


@dataclass(frozen=True)
class Schedule(Case):
    via: str
    schedule: str
    setup: str  # "ddp", or a ZeRO stage such as "stage2"
    accum: int
    ranks: int
    option: str = ""

    @property
    def needs(self) -> tuple[str, ...]:
        return setups.needs(self.setup)

    @property
    def plan(self) -> training.Plan:
        if self.option == "overflow":
            return training.Plan("fp16", "adamw", self.accum, self.ranks, event="overflow")
        return training.Plan("fp32", "adamw", self.accum, self.ranks)

    @property
    def steps(self) -> int:
        return TOTAL

    def rate(self, step: int, group: int) -> float:
        raise NotImplementedError

    def plain(self, precision: str, device: str) -> Trace:
        """The rates are exact, so the dtype's error floor alone sets the limit."""
        trace = Trace()
        for done in range(1, self.steps + 1):
            moved = [sum(self.rate(step, group) for step in range(done)) for group in (0, 1)]
            trace.record("weights", {n: [-by] * SIZES[n] for n, by in zip(SIZES, moved)})
        return trace


@dataclass(frozen=True)
class OfDeepSpeed(Schedule):
    """A scheduler in DeepSpeed's config.

    The options: "overflow" skips a step, which must not advance the schedule. "resume" goes on from
    a checkpoint, and "past_the_end" for longer than planned. With any of these, or with
    "idle_start" alone, the first gradient is zero, so that a wrong first rate hides no later one.
    """

    needs = ("torch", "deepspeed")
    reads = Reads()

    @property
    def steps(self) -> int:
        return TOTAL + 4 if self.option == "past_the_end" else TOTAL

    def rate(self, step: int, group: int) -> float:
        if (step == 0 and self.option) or self.plan.skips(step):
            return 0.0
        skipped = sum(map(self.plan.skips, range(step)))
        return of_deepspeed.SCHEDULES[self.schedule].rate(step - skipped, group)

    def start(self, device: str) -> tuple[Model, Any]:
        schedule, stage = of_deepspeed.SCHEDULES[self.schedule], int(self.setup[-1])
        if not hasattr(deepspeed.runtime.lr_schedules, schedule.type):
            raise Skip(f"this release has no {schedule.type}")
        config = {**ds_config.for_stage(stage, self.plan), "scheduler": schedule.section}
        model = summing_model(device)
        optimizer = make_optimizer(model)
        with refusal_is_a_skip():
            engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        engines.prove(engine, self.plan, stage)
        return engine, optimizer

    def subject(self, rank: int, device: str) -> Trace:
        engine, optimizer = self.start(device)
        trace = Trace()
        for step in range(self.steps):
            if self.option == "resume" and step == 3:
                engine.save_checkpoint("checkpoint")
                engine, optimizer = self.start(device)
                engine.load_checkpoint("checkpoint")
            factor = 0.0 if step == 0 and self.option else self.plan.boost(step, rank)
            for _ in range(self.accum):
                engine.backward(engine(None)["loss"] * factor)
                engine.step()
            trace.record("weights", engines.master_weights(engine, optimizer, self.plan))
        return trace


@dataclass(frozen=True)
class OfAccelerate(Schedule):
    """A torch scheduler that accelerate prepared.

    It advances once for each rank, unless the option is "split_batches" or "own_steps".
    """

    reads = Reads()

    def rate(self, step: int, group: int) -> float:
        return OWN[group] / (1 + step * (1 if self.option else self.ranks))

    def subject(self, rank: int, device: str) -> Trace:
        options = {"own_steps": {"step_scheduler_with_optimizer": False}}.get(self.option, {})
        if self.option == "split_batches":
            options = loader_options(split_batches=True)
        accelerator = setups.accelerator(self.setup, self.plan, **options)
        model = summing_model(device)
        optimizer = make_optimizer(model)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
        with refusal_is_a_skip():
            model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
        trace = Trace()
        for _ in range(self.steps):
            for _ in range(self.accum):
                with accelerator.accumulate(model):
                    accelerator.backward(model(None)["loss"])
                    optimizer.step()
                    if self.option != "own_steps" or accelerator.sync_gradients:
                        scheduler.step()
                    optimizer.zero_grad()
            trace.record("weights", setups.weights(self.setup, self.plan, model))
        return trace


@dataclass(frozen=True)
class OfTrainer(Schedule):
    """One of Trainer's schedules, or "auto" for DeepSpeed's with Trainer's numbers.

    The options: "ratio" gives the warm-up as a share. "epochs" gives the length as two epochs, and
    "short_epochs" as two whose last step lacks a micro-batch.
    """

    reads = Reads()

    def rate(self, step: int, group: int) -> float:
        if self.schedule == "auto":
            return of_deepspeed.AUTO.rate(step, group)
        return OWN[group] * of_trainer.SCHEDULES[self.schedule].share(step)

    def arguments(self, device: str) -> Any:
        options = of_trainer.arguments("linear" if self.schedule == "auto" else self.schedule)
        if self.option == "ratio":
            options.update(of_trainer.warmup_as_ratio())
        options.update({"num_train_epochs": 2} if "epochs" in self.option else {"max_steps": TOTAL})
        if config := setups.deepspeed_config(self.setup, self.plan):
            own = {"scheduler": of_deepspeed.AUTO.section} if self.schedule == "auto" else {}
            options["deepspeed"] = {**config, **own}
        return training_arguments(
            device,
            output_dir="trained",
            per_device_train_batch_size=training.ROWS,
            gradient_accumulation_steps=self.accum,
            max_grad_norm=0.0,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            **options,
        )

    def subject(self, rank: int, device: str) -> Trace:
        case, trace, model = self, Trace(), summing_model(device)

        class WithGroups(transformers.Trainer):  # type: ignore[misc]
            def create_optimizer(self, *_: Any, **__: Any) -> Any:
                self.optimizer: Any = self.optimizer or make_optimizer(model)
                return self.optimizer

        class Recorder(transformers.TrainerCallback):  # type: ignore[misc]
            def on_step_end(self, *_: Any, **__: Any) -> None:
                trace.record(
                    "weights", setups.weights(case.setup, case.plan, trainer.model_wrapped)
                )

        batches = TOTAL // 2 * self.accum - (1 if self.option == "short_epochs" else 0)
        rows = [{"input_ids": [0]}] * (batches * training.ROWS * self.ranks)
        with refusal_is_a_skip():
            trainer = WithGroups(model=model, args=self.arguments(device), train_dataset=rows)
        trainer.add_callback(Recorder())
        trainer.train()
        return trace


DEEPSPEED = {"via": ["deepspeed"], "accum": [2], "ranks": [RANKS]}
WARMING = ["warmup", "log_warmup", "warmup_decay", "cosine", "cosine_from_ratio"]
STAGES = ["stage0", "stage1", "stage2", "stage3"]
EACH_OF_DEEPSPEED = grid(
    OfDeepSpeed, **DEEPSPEED, schedule=of_deepspeed.SCHEDULES, setup=["stage1"]
)
EACH_OF_TRAINER = [OfTrainer("trainer", name, "ddp", 1, 1) for name in of_trainer.SCHEDULES]
FULL = [
    *EACH_OF_DEEPSPEED,
    *grid(OfDeepSpeed, **DEEPSPEED, schedule=WARMING, setup=["stage1"], option=["idle_start"]),
    *grid(OfDeepSpeed, **DEEPSPEED, schedule=["warmup_decay"], setup=STAGES, option=["resume"]),
    *grid(OfDeepSpeed, **DEEPSPEED, schedule=["warmup"], setup=STAGES[2:], option=["overflow"]),
    *grid(
        OfDeepSpeed,
        **DEEPSPEED,
        schedule=["warmup_decay"],  # a cosine promises nothing there
        setup=["stage0"],
        option=["past_the_end"],
    ),
    *(
        OfAccelerate("accelerate", "inverse", setup, 3, RANKS, option)
        for setup in ("ddp", "stage2")
        for option in ("", "split_batches", "own_steps")
    ),
    *EACH_OF_TRAINER,
    *(
        OfTrainer("trainer", "linear", "ddp", 2, RANKS, option)
        for option in ("ratio", "epochs", "short_epochs")
    ),
    OfTrainer("trainer", "cosine", "stage3", 2, RANKS),
    *(OfTrainer("trainer", "auto", "stage2", 2, RANKS, option) for option in ("", "ratio")),
]
QUICK = [
    OfDeepSpeed("deepspeed", "warmup_decay", "stage1", 2, RANKS, option="idle_start"),
    OfTrainer("trainer", "cosine", "ddp", 1, 1),
]
ON_CHANGE = {
    "deepspeed/runtime/lr_schedules.py": EACH_OF_DEEPSPEED,
    "transformers/optimization.py": EACH_OF_TRAINER,
    "accelerate/scheduler.py": [case for case in FULL if isinstance(case, OfAccelerate)],
}
