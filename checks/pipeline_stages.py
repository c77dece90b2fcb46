"""A model that is cut into pipeline stages takes the steps of the whole model, tensor by tensor."""

from __future__ import annotations

import importlib
import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any

from harness import (
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    ds_config,
    engines,
    grid,
    models,
    ranks,
    training,
)
from harness.failures import refusal_is_a_skip
from harness.models import HIDDEN, VOCABULARY
from harness.stack import Model, Tensor, deepspeed, dist, torch

TITLE = Title("pipeline parallelism")

STAGES = 2
# Each layer's name and the shape of its weight. Two stages cannot share them evenly.
LAYERS = {
    "embedding": (VOCABULARY, HIDDEN),
    "first": (48, HIDDEN),
    "second": (40, 48),
    "third": (HIDDEN, 40),
    "head": (VOCABULARY, HIDDEN),
}


@cache
def layer_class() -> Any:
    class Layer(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, name: str, dtype: str) -> None:
            super().__init__()
            self.name, self.calls = name, 0
            values = 3 * models.weights(name, LAYERS[name], models.LLAMA)
            self.weight = torch.nn.Parameter(values.to(models.torch_dtype(dtype)))

        def forward(self, inputs: Tensor) -> Tensor:
            self.calls += 1
            if not inputs.is_floating_point():
                return torch.nn.functional.embedding(inputs, self.weight)
            outputs = torch.nn.functional.linear(inputs, self.weight)
            return outputs if len(self.weight) == VOCABULARY else outputs.tanh()

    return Layer


def loss_of(logits: Tensor, tokens: Tensor) -> Tensor:
    logits = logits[:, :-1].to(torch.promote_types(logits.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def of_all_stages(mine: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights of every stage. Where ranks hold copies, each rank gives its own."""
    mine = {name: tensor.detach().cpu() for name, tensor in mine.items()}
    return {name: weight for part in [*ranks.gathered(mine), mine] for name, weight in part.items()}


@dataclass(frozen=True)
class Pipeline(Training):
    schedule: str  # "deepspeed", or one of TORCH_SCHEDULES
    dtype: str
    accum: int
    ranks: int  # two for each copy of the pipeline
    clip: bool = False
    tied: bool = False

    @property
    def plan(self) -> training.Plan:
        max_norm = training.MAX_NORM if self.clip else 0.0
        return training.Plan(self.dtype, "sgd", self.accum, self.ranks // STAGES, max_norm)

    def layers(self) -> list[Model]:
        layers = [layer_class()(name, self.dtype) for name in LAYERS]
        return [*layers[:-1], layers[0]] if self.tied else layers

    def plain(self, precision: str, device: str) -> Trace:
        plan, layers, trace = self.plan, self.layers(), Trace()
        model = torch.nn.Sequential(*layers).to(device, models.torch_dtype(precision))
        named = torch.nn.ParameterDict({layer.name: layer.weight for layer in layers})
        master = training.MasterWeights(named, plan)
        trace.origin("weights", master.weights)
        for step in range(training.STEPS):
            parts = [training.micro_batches(plan, step, rank, device) for rank in range(plan.ranks)]
            batches, total = torch.cat(parts), 0.0
            for tokens in batches:
                loss = loss_of(model(tokens), tokens) / len(batches)
                (loss * master.scale).backward()
                total += loss.item()
            master.step()
            training.record_step(trace, master.weights, total, None)
        return trace


@dataclass(frozen=True)
class OfDeepSpeed(Pipeline):
    stage: int = 0  # of ZeRO
    # "by_parameters" cuts by size, "checkpointing" recomputes, "evaluation" precedes each step.
    option: str = ""

    needs = ("torch", "deepspeed")
    reads = Reads()

    def module(self) -> Model:
        pipe, layer = deepspeed.pipe, layer_class()
        specs = [pipe.LayerSpec(layer, name, self.dtype) for name in LAYERS]
        if self.tied:
            specs[0] = specs[-1] = pipe.TiedLayerSpec("tied", layer, "embedding", self.dtype)
        if self.option == "checkpointing":
            # The embedding's input has no gradient, so it gets a class that is not recomputed.
            specs[0] = pipe.LayerSpec(type("Embedding", (layer,), {}), "embedding", self.dtype)
        return pipe.PipelineModule(
            specs,
            num_stages=STAGES,
            loss_fn=loss_of,
            partition_method="parameters" if self.option == "by_parameters" else "uniform",
            activation_checkpoint_interval=int(self.option == "checkpointing"),
            checkpointable_layers=["Layer"],
        )

    def subject(self, rank: int, device: str) -> Trace:
        plan, module, trace = self.plan, self.module(), Trace()
        engine, optimizer = engines.start(module, plan, ds_config.for_stage(self.stage, plan))
        engines.prove(engine, plan, self.stage)
        layers = {n: part for n, part in module.named_modules() if isinstance(part, layer_class())}
        if len(layers) == len(LAYERS):
            raise Skip("DeepSpeed did not cut the model")
        for step in range(training.STEPS):
            batches = training.micro_batches(plan, step, engine.grid.get_data_parallel_id(), device)
            if self.option == "evaluation":
                trace.record(
                    "loss", engine.eval_batch((tokens, tokens) for tokens in batches).item()
                )
            loss = engine.train_batch((tokens, tokens) for tokens in batches)
            if self.option != "evaluation":
                trace.record("loss", loss)
            held = engines.master_weights(engine, optimizer, plan)
            mine = {layer.name: held[f"{path}.weight"] for path, layer in layers.items()}
            trace.record("weights", of_all_stages(mine))
        calls = max(layer.calls for layer in layers.values())
        if self.option == "checkpointing" and calls <= training.STEPS * self.accum:
            raise Skip("DeepSpeed did not recompute any layer")
        return trace


# For each of torch's schedules, its class and the layers at which it cuts the model.
TORCH_SCHEDULES = {
    "gpipe": ("ScheduleGPipe", [2]),
    "1f1b": ("Schedule1F1B", [2]),
    "interleaved": ("ScheduleInterleaved1F1B", [1, 3, 4]),
    "looped": ("ScheduleLoopedBFS", [1, 3, 4]),
    "few_bubbles": ("ScheduleInterleavedZeroBubble", [1, 3, 4]),
}


@dataclass(frozen=True)
class OfTorch(Pipeline):
    needs = ("torch",)
    reads = Reads()

    def subject(self, rank: int, device: str) -> Trace:
        pipelining = importlib.import_module("torch.distributed.pipelining")
        name, cuts = TORCH_SCHEDULES[self.schedule]
        kind, layers, trace = getattr(pipelining, name), self.layers(), Trace()
        parts = [torch.nn.Sequential(*layers[a:b]) for a, b in zip([0, *cuts], [*cuts, None])]
        mine = range(rank, len(parts), dist.get_world_size())
        place = torch.device("cuda", torch.cuda.current_device()) if device == "cuda" else device
        stages = [pipelining.PipelineStage(parts[i].to(device), i, len(parts), place) for i in mine]
        # A release without scale_grads documents that it sums the micro-batches' gradients.
        divisor = 1 if "scale_grads" in inspect.signature(kind).parameters else self.accum
        with refusal_is_a_skip():
            schedule = kind(
                stages if len(stages) > 1 else stages[0],
                self.accum,
                loss_fn=lambda logits, tokens: loss_of(logits, tokens) / divisor,
            )
        weights = {layer.name: layer.weight for index in mine for layer in parts[index]}
        optimizer = training.make_optimizer(self.plan, weights.values())
        for step in range(training.STEPS):
            tokens = training.micro_batches(self.plan, step, 0, device).flatten(0, 1)
            schedule.step(tokens) if rank == 0 else schedule.step(target=tokens)
            optimizer.step()
            optimizer.zero_grad()
            trace.record("weights", of_all_stages(weights))
        return trace


DEEPSPEED = {"schedule": ["deepspeed"], "ranks": [STAGES]}
# One micro-batch, so that a fault in accumulation cannot hide another.
SINGLE = {**DEEPSPEED, "dtype": ["fp32"], "accum": [1]}
FULL = [
    *grid(OfDeepSpeed, **DEEPSPEED, dtype=["fp32", "bf16"], accum=[1, 3], stage=[0, 1]),
    *grid(OfDeepSpeed, **SINGLE, clip=[False, True], tied=[False, True], stage=[0, 1]),
    *grid(OfDeepSpeed, **SINGLE, option=["by_parameters", "checkpointing"]),
    OfDeepSpeed("deepspeed", "fp32", 3, STAGES, option="evaluation"),
    OfDeepSpeed("deepspeed", "fp16", 3, STAGES, stage=1),
    OfDeepSpeed("deepspeed", "bf16", 1, STAGES, clip=True, tied=True),
    *(OfDeepSpeed("deepspeed", "fp32", 1, 2 * STAGES, tied=True, stage=stage) for stage in (0, 1)),
    *grid(OfTorch, schedule=TORCH_SCHEDULES, dtype=["fp32"], accum=[4], ranks=[STAGES]),
]
QUICK = [OfDeepSpeed("deepspeed", "fp32", 3, STAGES)]
ON_CHANGE = {
    "deepspeed/runtime/pipe/*": grid(OfDeepSpeed, **SINGLE, clip=[True], tied=[True], stage=[0, 1])
}
