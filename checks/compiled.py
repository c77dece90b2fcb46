"""torch.compile leaves a model's outputs, its gradients and its steps alone."""

from __future__ import annotations

import importlib
import os
import shutil
from dataclasses import dataclass
from typing import Any

from harness import Reads, Skip, Title, Trace, Training, grid, models, training
from harness.architectures import among
from harness.cases import Unfit
from harness.libraries.transformers import trainer as trainers
from harness.stack import Model, Tensor, accelerate, torch, transformers

TITLE = Title("a compiled model", labels={"plain": "", "inductor": ""})

# With changing shapes, the rows and the tokens of each step. The second makes the sizes dynamic,
# and the third reuses that graph.
SHAPES = [(2, 16), (3, 11), (4, 23)]
LIBRARIES = ["accelerate", "trainer"]


def without_tf32() -> None:
    """On a GPU, the LIBRARIES switch TF32 on when they compile. Its rounding would hide a fault."""
    torch.set_float32_matmul_precision("highest")


@dataclass(frozen=True)
class Compiled(Training):
    architecture: str
    # "plain", "shapes", "checkpointing", or the one of LIBRARIES that compiles it.
    way: str
    dtype: str  # half precision means autocast
    # "aot_eager" captures the same graphs, and runs them with no generated kernels.
    backend: str = "inductor"

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        return trainers.needs("plain") if self.way in LIBRARIES else ("torch", "transformers")

    @property
    def plan(self) -> training.Plan:
        blueprint = models.Blueprint(self.architecture)
        return training.Plan(self.dtype, "sgd", 1, 1, 0.0, blueprint, autocast=True, momentum=0.0)

    def batches(self, device: str) -> list[Tensor]:
        shapes = SHAPES if self.way == "shapes" else SHAPES[:1] * len(SHAPES)
        return [models.tokens(f"step {n}", shape, device) for n, shape in enumerate(shapes)]

    def train(self, model: Model, called: Model, context: Any, device: str) -> Trace:
        """Take a step on each batch. `called` is the model, or what wraps it."""
        weights, run = training.trainable(model), Trace()
        optimizer = training.make_optimizer(self.plan, weights.values())
        run.origin("weights", weights)
        for tokens in self.batches(device):
            with context:
                loss = training.loss_of(called, tokens)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            training.record_step(run, weights, loss.item(), None)
        return run

    def plain(self, precision: str, device: str) -> Trace:
        model, context = training.plain_model(self.plan, precision, device)
        return self.train(model, model, context, device)

    def subject(self, rank: int, device: str) -> Trace:
        if self.backend == "inductor" and not shutil.which(os.environ.get("CXX", "g++")):
            raise Unfit("torch.compile needs a C++ compiler")
        counters = importlib.import_module("torch._dynamo.utils").counters
        torch._dynamo.reset()
        counters.clear()
        model, context = training.plain_model(self.plan, self.dtype, device)
        if self.way == "trainer":
            run = self.through_trainer(model, device)
        else:
            run = self.train(model, self.compiled(model), context, device)
        if not counters["stats"]["unique_graphs"]:
            raise Skip("no graph was compiled")
        return run

    def compiled(self, model: Model) -> Model:
        if self.way == "accelerate":
            accelerator = accelerate.Accelerator(dynamo_backend=self.backend)
            without_tf32()
            return accelerator.prepare(model)
        if self.way == "checkpointing":
            model.gradient_checkpointing_enable({"use_reentrant": False})
        return torch.compile(model, backend=self.backend)

    def through_trainer(self, model: Model, device: str) -> Trace:
        run, batches = Trace(), iter(self.batches("cpu"))

        class OwnLoss(transformers.Trainer):  # type: ignore[misc]
            def compute_loss(self, model: Model, *_: Any, **__: Any) -> Tensor:
                return training.loss_of(model, next(batches).to(device))

        class Recorder(transformers.TrainerCallback):  # type: ignore[misc]
            def on_step_end(self, *_: Any, **__: Any) -> None:
                run.record("weights", training.trainable(model))

        rows = [{"input_ids": [0]}] * training.ROWS
        options = {"torch_compile_backend": self.backend, "max_steps": len(SHAPES)}
        trainer = trainers.make(model, rows, "plain", self.plan, device, OwnLoss, **options)
        without_tf32()
        trainer.add_callback(Recorder())
        trainer.train()
        return run


ARCHITECTURES = among(["llama", "gemma2", "gpt2"])
FIRST = ARCHITECTURES[:1]
WAYS = ["plain", "shapes", "checkpointing", *LIBRARIES]
FULL = [
    *grid(
        Compiled, architecture=FIRST, way=WAYS, dtype=["fp32"], backend=["inductor", "aot_eager"]
    ),
    *grid(Compiled, architecture=FIRST, way=["plain", "checkpointing", "trainer"], dtype=["bf16"]),
    *grid(Compiled, architecture=ARCHITECTURES, way=["plain"], dtype=["fp32"]),
]
ON_CHANGE = {"torch/_dynamo/*": [Compiled(FIRST[0], "shapes", "fp32", "aot_eager")]}
