"""Each feature that promises to save memory does so, and nothing grows from step to step.

Memory is the counted bytes of live tensors. A case records by what share they exceed the promise.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from harness import (
    Case,
    Reads,
    Skip,
    Title,
    Trace,
    ds_config,
    engines,
    grid,
    models,
    tensor_bytes,
    trace,
    training,
)
from harness.architectures import among
from harness.failures import refusal_is_a_skip
from harness.libraries.torch import fsdp
from harness.libraries.transformers import trainer as trainers
from harness.settings import RANKS
from harness.stack import Model, accelerate, peft, torch, transformers

TITLE = Title("the use of memory", quantities={"memory": "amount of memory"})

# Wide enough that buckets, padding and buffers stay within SLACK of the formulas.
WIDE, SLACK = models.Blueprint(hidden=128), 0.03
# Adam's two moments, and the master copy of a weight, in bytes.
MOMENTS, MASTER = 8, 4
# After this many steps, all state is there. Over the further ones, only a few scalars may be added.
WARM_UP, FURTHER_STEPS, SCALARS = 2, 6, 256


@dataclass(frozen=True)
class Promise(Case):
    """Subclasses count the bytes, and say how many were promised."""

    coarsest_dtype = "fp32"

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(memory=0.0)

    def subject(self, rank: int, device: str) -> Trace:
        with tensor_bytes.counting(device) as count:
            counted, promised = self.measure(count, rank, device)
        found = trace.of(memory=max(counted / promised - 1, 0.0))
        found.remark = f"tensors take {counted:,} bytes, and should take at most {promised:,.0f}"
        return found

    def measure(self, count: Callable[[], int], rank: int, device: str) -> tuple[int, float]:
        raise NotImplementedError


def add_adapter(model: Model) -> Model:
    return peft.get_peft_model(model, peft.LoraConfig(r=4, task_type="CAUSAL_LM"))


def sizes(model: Model) -> tuple[int, int]:
    """Return how many values the model has, and how many of them are trained."""
    trained = sum(tensor.numel() for tensor in training.trainable(model).values())
    return sum(tensor.numel() for tensor in model.parameters()), trained


def peak_of_steps(count: Callable[[], int], backward: Callable[..., Any], step: Any) -> int:
    """Return the most that is held before or after an update, once the optimizer has its state."""
    counts = []
    for number in range(WARM_UP):
        backward(number)
        counts.append(count())
        step()
        counts.append(count())
    return max(counts)


def batch(number: int, rank: int, device: str) -> Any:
    return models.tokens(f"step {number} rank {rank}", (training.ROWS, training.LENGTH), device)


@dataclass(frozen=True)
class Zero(Promise):
    """Stage 1 divides the optimizer's state among the ranks, 2 also gradients, and 3 weights."""

    stage: int
    dtype: str
    ranks: int
    offload: str = ""  # "offload" for the optimizer, or "offload_all" for the weights too
    lora: bool = False

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        return ("torch", "transformers", "deepspeed", *["accelerate", "peft"] * self.lora)

    def measure(self, count: Callable[[], int], rank: int, device: str) -> tuple[int, float]:
        if self.offload and device == "cpu":
            raise Skip("needs a GPU")
        plan = training.Plan(self.dtype, "adamw", 1, self.ranks)
        config = ds_config.for_stage(self.stage, plan, bool(self.offload))
        if self.offload == "offload_all":
            config["zero_optimization"]["offload_param"] = {"device": "cpu"}
        model = models.build(self.dtype, device, replace(WIDE, edits=(add_adapter,) * self.lora))
        everything, trained = sizes(model)
        engine, _ = engines.start(model, plan, config)
        engines.prove(engine, plan, self.stage, bool(self.offload))

        def backward(number: int) -> None:
            engine.backward(training.loss_of(engine, batch(number, rank, device)))

        size = models.torch_dtype(self.dtype).itemsize
        weights = size * everything / (self.ranks if self.stage == 3 else 1)
        gradients = size * trained / (self.ranks if self.stage >= 2 else 1)
        state = (MOMENTS + MASTER) * trained / self.ranks
        kept = {"": weights + gradients + state, "offload": weights, "offload_all": 0}[self.offload]
        slack = SLACK * (weights + gradients + state)
        return peak_of_steps(count, backward, engine.step), kept + slack


@dataclass(frozen=True)
class Fsdp(Promise):
    """Each rank holds its share of the weights, the gradients and the optimizer's state."""

    setup: str
    ranks: int
    offload: bool = False

    needs = ("torch", "transformers")
    reads = Reads()

    def measure(self, count: Callable[[], int], rank: int, device: str) -> tuple[int, float]:
        if self.offload and device == "cpu":
            raise Skip("needs a GPU")
        api, model = fsdp.api(fsdp.VERSIONS[self.setup], device), models.build("fp32", device, WIDE)
        share = (4 + 4 + MOMENTS) * sizes(model)[0] / self.ranks
        if self.setup == "fsdp1":
            offload = api.CPUOffload(self.offload)
            model = fsdp.with_fsdp1(model, fsdp.blocks(model), "fp32", device, cpu_offload=offload)
        else:
            policy = api.CPUOffloadPolicy() if self.offload else api.OffloadPolicy()
            fsdp.with_fsdp2(model, fsdp.blocks(model), "fp32", device, offload_policy=policy)
        fsdp.prove(model, fsdp.VERSIONS[self.setup], sharded=False)
        optimizer = torch.optim.AdamW(model.parameters())

        def backward(number: int) -> None:
            optimizer.zero_grad()
            training.loss_of(model, batch(number, rank, device)).backward()

        return peak_of_steps(count, backward, optimizer.step), share * (SLACK + (not self.offload))


@dataclass(frozen=True)
class Checkpointing(Promise):
    """Until the backward pass, each further layer keeps only its input."""

    feature: str
    architecture: str
    reentrant: bool = False

    needs = ("torch", "transformers")
    reads = Reads()

    def measure(self, count: Callable[[], int], rank: int, device: str) -> tuple[int, float]:
        def activations(layers: int) -> int:
            blueprint = models.Blueprint(self.architecture, fields={"num_hidden_layers": layers})
            model = models.build("fp32", device, blueprint).train()
            with refusal_is_a_skip():
                model.gradient_checkpointing_enable({"use_reentrant": self.reentrant})
            before = count()
            loss = training.loss_of(model, batch(0, rank, device))
            held = count() - before
            del loss
            return held

        an_input = 4 * training.ROWS * training.LENGTH * models.HIDDEN
        # To repeat any dropout, each layer also keeps the state of the random generator.
        random_state = torch.get_rng_state().numel() if device == "cpu" else 0
        return activations(4) - activations(2), 2 * (an_input + random_state) * (1 + SLACK)


@dataclass(frozen=True)
class Adapter(Promise):
    """Under Trainer, only an adapter's weights get gradients and optimizer state."""

    feature: str

    needs = ("torch", "transformers", "accelerate", "peft")
    reads = Reads()

    def measure(self, count: Callable[[], int], rank: int, device: str) -> tuple[int, float]:
        model = models.build("fp32", device, replace(WIDE, edits=(add_adapter,)))
        everything, trained = sizes(model)
        counts = train_with_trainer(model, count, device)
        return max(counts), (4 * everything + (4 + MOMENTS) * trained) * (1 + SLACK)


def rows(number: int) -> list[dict[str, Any]]:
    tokens = models.tokens("rows", (number * training.ROWS, training.LENGTH), "cpu").tolist()
    return [{"input_ids": row, "labels": row} for row in tokens]


def make_trainer(model: Model, device: str, steps: int) -> Any:
    model.config.use_cache = False
    plan = training.Plan("fp32", "adamw", 1, 1)
    return trainers.make(model, rows(steps), "plain", plan, device, max_steps=steps)


def train_with_trainer(model: Model, count: Callable[[], int], device: str) -> list[int]:
    """Return the count before each update, when the gradients are there."""
    counts, trainer = [], make_trainer(model, device, WARM_UP + FURTHER_STEPS)
    hooks = importlib.import_module("torch.optim.optimizer")
    with hooks.register_optimizer_step_pre_hook(lambda *_: counts.append(count())):
        trainer.train()
    if len(counts) < WARM_UP + FURTHER_STEPS:
        raise Skip("Trainer did not use a torch optimizer")
    return counts


@dataclass(frozen=True)
class Steady(Promise):
    """Doing the same thing again and again takes no more memory."""

    feature: str
    work: str  # one of the methods below, or a stage of ZeRO
    ranks: int = 1

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        more = {"generation": (), "static_cache": ()}.get(self.work, ("accelerate",))
        return ("torch", "transformers", *(("deepspeed",) if "stage" in self.work else more))

    def measure(self, count: Callable[[], int], rank: int, device: str) -> tuple[int, float]:
        model = models.build("fp32", device)
        if self.work == "trainer":
            counts = train_with_trainer(model, count, device)
        else:
            prepare = self.zero if "stage" in self.work else getattr(self, self.work)
            step, counts = prepare(model, device), []
            for number in range(WARM_UP + FURTHER_STEPS):
                step(batch(number, rank, device))
                counts.append(count())
        # Of two counts, at most one includes a tensor that another thread is about to free.
        return min(counts[-2:]), max(counts[WARM_UP - 1 :][:2]) + SCALARS

    def zero(self, model: Model, device: str) -> Callable[[Any], None]:
        stage, plan = int(self.work[-1]), training.Plan("fp32", "adamw", 1, self.ranks)
        engine, _ = engines.start(model, plan, ds_config.for_stage(stage, plan))
        engines.prove(engine, plan, stage)

        def step(tokens: Any) -> None:
            engine.backward(training.loss_of(engine, tokens))
            engine.step()

        return step

    def accelerator(self, model: Model, device: str) -> Callable[[Any], None]:
        accelerator = accelerate.Accelerator(cpu=device == "cpu")
        model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))

        def step(tokens: Any) -> None:
            accelerator.backward(training.loss_of(model, tokens))
            optimizer.step()
            optimizer.zero_grad()

        return step

    def evaluation(self, model: Model, device: str) -> Callable[[Any], None]:
        trainer = make_trainer(model, device, steps=2)
        return lambda tokens: trainer.predict(trainer.eval_dataset)

    def generation(self, model: Model, device: str, **options: Any) -> Callable[[Any], None]:
        options |= {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
        return lambda tokens: model.eval().generate(tokens, **options)

    def static_cache(self, model: Model, device: str) -> Callable[[Any], None]:
        if not hasattr(transformers, "StaticCache"):
            raise Skip("this transformers has no static cache")
        return self.generation(model, device, cache_implementation="static", disable_compile=True)


FULL = [
    *grid(Zero, stage=[1, 2, 3], dtype=["fp32", "bf16"], ranks=[RANKS]),
    *grid(Zero, stage=[2, 3], dtype=["bf16"], ranks=[RANKS], lora=[True]),
    *grid(Zero, stage=[2, 3], dtype=["bf16"], ranks=[RANKS], offload=["offload"]),
    Zero(3, "bf16", RANKS, offload="offload_all"),
    *grid(Fsdp, setup=fsdp.VERSIONS, ranks=[RANKS], offload=[False, True]),
    *grid(
        Checkpointing,
        feature=["checkpointing"],
        architecture=among(["llama", "mistral", "qwen2", "gpt_neox", "opt"]),
        reentrant=[False, True],
    ),
    Adapter("adapter"),
    *(Steady("steady", f"stage{stage}", RANKS) for stage in range(4)),
    *grid(
        Steady,
        feature=["steady"],
        work=["accelerator", "trainer", "evaluation", "generation", "static_cache"],
    ),
]
QUICK = [Zero(3, "bf16", RANKS), Steady("steady", "trainer")]
