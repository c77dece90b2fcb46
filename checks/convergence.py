"""A whole training run through Trainer follows the loss curve of DDP in the same dtype."""

from __future__ import annotations

import resource
import time
from dataclasses import dataclass
from typing import Any

from harness import Case, Reads, Skip, Title, Trace, grid, models, settings, training
from harness.libraries.transformers import corpus
from harness.libraries.transformers import trainer as trainers
from harness.settings import AXES, RANKS
from harness.stack import torch, transformers

TITLE = Title("a whole Trainer run")

BATCH, ACCUM, SEEDS = 8, 2, 3
# The DeepSpeed file of each way to train.
DS_FILES = {"ddp": "plain", **{f"stage{stage}": f"zero{stage}.json" for stage in range(4)}}


@dataclass(frozen=True)
class Convergence(Case):
    way: str  # "ddp", or a ZeRO stage such as "stage2"
    dtype: str
    ranks: int
    axis: str = ""  # names a set of TrainingArguments in the matrix file
    seed: int = 0

    @property
    def reads(self) -> Reads:
        return trainers.reads(DS_FILES[self.way], training_run=True)

    @property
    def needs(self) -> tuple[str, ...]:
        return (*trainers.needs(DS_FILES[self.way]), "datasets")

    @property
    def baselines(self) -> tuple[Case, ...]:
        """Runs of DDP with several seeds, which show how far healthy runs lie apart."""
        return tuple(Convergence("ddp", self.dtype, self.ranks, seed=n) for n in range(SEEDS))

    def subject(self, rank: int, device: str) -> Trace:
        run = Trace()
        times = []  # when each step ended
        dtypes = set()  # of the logits

        class Recorder(transformers.TrainerCallback):  # type: ignore[misc]
            def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
                if "loss" in logs:
                    run.record("loss", float(logs["loss"]))
                    times.append(time.monotonic())

        plan = training.Plan(self.dtype, "adamw", ACCUM, self.ranks, max_norm=1.0, event="schedule")
        trainer = self.trainer(plan, device)
        trainer.add_callback(Recorder())
        head = trainer.model.get_output_embeddings()
        head.register_forward_hook(lambda _, __, logits: dtypes.add(logits.dtype))
        trainer.train()

        trainers.prove(trainer, DS_FILES[self.way], plan)
        if dtypes != {models.torch_dtype(self.dtype)}:
            raise Skip(f"Trainer did not compute in {self.dtype}")
        samples = trainer.args.per_device_train_batch_size * ACCUM * self.ranks
        # The first step is left out, because it includes starting up.
        run.record("samples_per_second", samples * (len(times) - 1) / (times[-1] - times[0]))
        run.record("peak_memory", peak_memory(device))
        run.remark = f"{self.way} {self.dtype}, seed {trainer.args.seed}"
        return run

    def trainer(self, plan: training.Plan, device: str) -> Any:
        seed = settings.SEED + self.seed  # for the order of the data
        model = models.build(self.dtype, device, precision="fp32")
        rows = corpus.rows(BATCH * ACCUM * self.ranks * settings.STEPS, model.config.vocab_size)
        pretrained = settings.MODEL and not settings.LAYERS
        options = {
            "max_steps": settings.STEPS,
            "per_device_train_batch_size": BATCH,
            "learning_rate": 5e-5 if pretrained else 0.01 * models.HIDDEN / models.LLAMA.width,
            "adam_epsilon": 1e-8,
            "logging_nan_inf_filter": False,
            "seed": seed,
            **AXES.get(self.axis, {}),
        }
        try:
            trainer = trainers.make(model, rows, DS_FILES[self.way], plan, device, **options)
        except ValueError as error:  # how Trainer refuses, say, tf32 on a machine without it
            if self.axis:
                raise Skip(f"Trainer refuses {AXES[self.axis]}: {error}") from error
            raise
        if scaler := getattr(trainer.accelerator, "scaler", None):
            scaler._init_scale = training.LOSS_SCALE  # as in DeepSpeed, so that no step is skipped
        return trainer


def peak_memory(device: str) -> int:
    """Return the most bytes that this rank has held on its device."""
    if device == "cuda":
        return int(torch.cuda.max_memory_allocated())
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


EVERY = grid(
    Convergence, way=DS_FILES, dtype=["fp32", "bf16", "fp16"], ranks=[RANKS], axis=["", *AXES]
)
# DDP with no other arguments is what the rest is compared with, and so no case of its own.
FULL = [case for case in EVERY if case.axis or case.way != "ddp"]
