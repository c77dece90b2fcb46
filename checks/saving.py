"""Each way to save, convert and load gives the same model back, and training goes on unchanged.

Whatever loads starts from wrong weights, which only the files can put right. `resume` has the plain
DeepSpeed checkpoint, and `trainer` has Trainer's own.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from harness import Reads, Title, Trace, Training, ds_config, edits, engines, grid, models, training
from harness.failures import refusal_is_a_skip
from harness.libraries.accelerate import setups
from harness.libraries.deepspeed import converters
from harness.libraries.deepspeed import options as ds_options
from harness.libraries.torch import weight_files
from harness.libraries.torch.groups import each_rank_alone
from harness.settings import RANKS
from harness.stack import Model, accelerate, dist, torch
from harness.training import STEPS

TITLE = Title("saving and loading a checkpoint")

MODELS = {
    "tied": models.Blueprint(fields={"tie_word_embeddings": True}),
    "frozen": models.Blueprint(edits=(edits.freeze_some,)),
    "odd_width": models.ODD_WIDTH,
}
CHECKPOINT, EXPORTED = "checkpoint", "exported"
SHARD_SIZE = "40KB"
FIRST_HALF, SECOND_HALF = range(STEPS // 2), range(STEPS // 2, STEPS)


@dataclass(frozen=True)
class Saving(Training):
    way: str
    setup: str  # "ddp", "fsdp1", "fsdp2", or a ZeRO stage such as "stage2"
    dtype: str
    ranks: int
    # One of MODELS, "groups" for two with different weight decay, or "sub_groups" for ZeRO-3's.
    model: str = ""

    @property
    def plan(self) -> training.Plan:
        blueprint = MODELS.get(self.model, models.LLAMA)
        plan = training.Plan(self.dtype, "adamw", 1, self.ranks, blueprint=blueprint)
        return replace(plan, groups=self.model == "groups", event="schedule")

    def build(self, device: str, spoiled: bool = False) -> Model:
        model = models.build(self.dtype, device, self.plan.blueprint)
        if spoiled:
            for parameter in model.parameters():
                parameter.data.mul_(0.5)
        return model

    def engine(self, model: Model, **more: Any) -> tuple[Model, Any]:
        """Start DeepSpeed. On fewer ranks than the plan has, each takes a larger batch."""
        plan = replace(self.plan, ranks=dist.get_world_size())
        config = {**(setups.deepspeed_config(self.setup, plan) or {}), **more}
        if self.model == "sub_groups":
            config = ds_config.merged(config, ds_options.OPTIONS["sub_groups"].config)
        engine, optimizer = engines.start(model, plan, config)
        engines.prove(engine, plan, ds_config.stage(config))
        return engine, optimizer

    def prepare(self, accelerator: Any, model: Model) -> tuple[Model, Any, Any]:
        optimizer = training.make_optimizer(self.plan, training.trainable(model).values())
        scheduler = training.make_scheduler(self.plan, optimizer)
        with refusal_is_a_skip():
            return tuple(accelerator.prepare(model, optimizer, scheduler))

    def accelerator(self, device: str) -> Any:
        kind = "FULL_STATE_DICT" if self.way == "full_state" else "SHARDED_STATE_DICT"
        setups.launch(self.setup, device, fsdp_state_dict_type=kind)
        return setups.accelerator(self.setup, self.plan, step_scheduler_with_optimizer=False)

    def train(self, accelerator: Any, prepared: Any, steps: Iterable[int], trace: Trace) -> Trace:
        model, optimizer, scheduler = prepared
        for step in steps:
            (tokens,) = training.micro_batches(self.plan, step, dist.get_rank(), accelerator.device)
            accelerator.backward(training.loss_of(model, tokens))
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            trace.record("weights", setups.weights(self.setup, self.plan, model))
        return trace


@dataclass(frozen=True)
class Export(Saving):
    """After training, the files hold every weight of the model, also the frozen ones."""

    def plain(self, precision: str, device: str) -> Trace:
        start, trace = self.build(device), Trace()
        trained, _ = training.fit(self.plan, precision, device)
        trace.origin("weights", dict(start.named_parameters()))
        trace.record("weights", dict(trained.named_parameters()))
        return trace

    def export(self, model: Model, rank: int, device: str) -> None:
        raise NotImplementedError

    def load(self, model: Model) -> None:
        saved = weight_files.read(EXPORTED, sharded="sharded" in self.way)
        # A weight that is missing, or that ZeRO-3 left empty, keeps its wrong values.
        model.load_state_dict({name: t for name, t in saved.items() if t.numel()}, strict=False)

    def subject(self, rank: int, device: str) -> Trace:
        loaded, trace = self.build(device, spoiled=True), Trace()
        self.export(self.build(device), rank, device)
        dist.barrier()
        self.load(loaded)
        trace.record("weights", dict(loaded.named_parameters()))
        return trace


# For each way that goes through zero_to_fp32.py, the script's options.
TO_FP32 = {
    "to_fp32": [],
    "to_fp32_sharded": [f"--max_shard_size={SHARD_SIZE}"],
    "to_fp32_safetensors": ["--safe_serialization"],
    "to_fp32_tag": ["--tag=wanted"],
}


@dataclass(frozen=True)
class FromDeepSpeed(Export):
    """The way is one of TO_FP32, "into_model" for its function, or "16bit" for save_16bit_model."""

    reads = Reads()

    def export(self, model: Model, rank: int, device: str) -> None:
        engine, optimizer = self.engine(model)
        engines.train(engine, optimizer, self.plan, device)
        if self.way == "16bit":
            engine.save_16bit_model(EXPORTED)
            return
        engine.save_checkpoint(CHECKPOINT, tag="wanted")
        if self.way == "to_fp32_tag":
            self.engine(self.build(device, spoiled=True))[0].save_checkpoint(
                CHECKPOINT, tag="later"
            )
        dist.barrier()
        if rank == 0 and self.way in TO_FP32:
            converters.to_fp32(CHECKPOINT, EXPORTED, *TO_FP32[self.way])

    def load(self, model: Model) -> None:
        if self.way != "into_model":
            return super().load(model)
        converter = importlib.import_module("deepspeed.utils.zero_to_fp32")
        converter.load_state_dict_from_zero_checkpoint(model, CHECKPOINT)
        return None


@dataclass(frozen=True)
class FromAccelerate(Export):
    """The way is "save_model", "save_model_sharded", "save_pretrained" or "merge_fsdp"."""

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        return setups.needs(self.setup)

    def export(self, model: Model, rank: int, device: str) -> None:
        accelerator = self.accelerator(device)
        prepared = self.prepare(accelerator, model)
        self.train(accelerator, prepared, range(STEPS), Trace())
        if self.way == "save_pretrained":
            state = accelerator.get_state_dict(prepared[0])
            # Some releases write on every rank, and chance would decide whose file is kept.
            folder = EXPORTED if rank == 0 else f"unused{rank}"
            accelerator.unwrap_model(prepared[0]).save_pretrained(
                folder, is_main_process=rank == 0, state_dict=state
            )
        elif self.way == "merge_fsdp":
            accelerator.save_state(CHECKPOINT)
            accelerate.utils.merge_fsdp_weights(f"{CHECKPOINT}/pytorch_model_fsdp_0", EXPORTED)
        else:
            size = {"max_shard_size": SHARD_SIZE} if "sharded" in self.way else {}
            accelerator.save_model(prepared[0], EXPORTED, **size)


@dataclass(frozen=True)
class State(Saving):
    """accelerate's save_state and load_state. With "full_state", FSDP's shards are joined first."""

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        return setups.needs(self.setup)

    def subject(self, rank: int, device: str) -> Trace:
        first, second = self.build(device), self.build(device, spoiled=True)
        accelerator = self.accelerator(device)
        trace = self.train(accelerator, self.prepare(accelerator, first), FIRST_HALF, Trace())
        accelerator.save_state(CHECKPOINT)
        dist.barrier()

        accelerator.free_memory()
        prepared = self.prepare(accelerator, second)
        accelerator.load_state(CHECKPOINT)
        return self.train(accelerator, prepared, SECOND_HALF, trace)


@dataclass(frozen=True)
class Universal(Saving):
    """A universal checkpoint resumes on as many ranks, or goes to one rank or from one to many."""

    reads = Reads()

    def subject(self, rank: int, device: str) -> Trace:
        with each_rank_alone() if self.way == "universal_more" else nullcontext():
            engine, optimizer = self.engine(self.build(device))
            trace = engines.train(engine, optimizer, self.plan, device, shared_step, FIRST_HALF)
            if rank == dist.get_rank():  # of ranks that work alone, only the first saves
                engine.save_checkpoint(CHECKPOINT)
        dist.barrier()
        if rank == 0:
            converters.to_universal(CHECKPOINT)
        dist.barrier()

        with each_rank_alone() if self.way == "universal_fewer" else nullcontext():
            model = self.build(device, spoiled=True)
            engine, optimizer = self.engine(model, checkpoint={"load_universal": True})
            engine.load_checkpoint(CHECKPOINT)
            engines.train(engine, optimizer, self.plan, device, shared_step, SECOND_HALF, trace)
        return trace


def shared_step(engine: Model, plan: training.Plan, number: int, rank: int, device: str) -> float:
    """Take the plan's step, with its rows shared among as many ranks as there are now."""
    mine = range(rank, plan.ranks, dist.get_world_size())
    batches = [training.micro_batches(plan, number, other, device)[0] for other in mine]
    loss = training.loss_of(engine, torch.cat(batches))
    engine.backward(loss)
    engine.step()
    return float(loss.item())


FP32 = {"dtype": ["fp32"], "ranks": [RANKS]}
BF16 = {"dtype": ["bf16"], "ranks": [RANKS]}
ZERO = ["stage2", "stage3"]
FULL = [
    *grid(FromDeepSpeed, way=[*TO_FP32, "into_model"], setup=ZERO, **FP32),
    *grid(FromDeepSpeed, way=["to_fp32"], setup=ZERO, **FP32, model=[*MODELS, "groups"]),
    FromDeepSpeed("to_fp32", "stage1", "bf16", RANKS),
    FromDeepSpeed("to_fp32", "stage3", "fp32", RANKS, "sub_groups"),
    FromDeepSpeed("to_fp32_safetensors", "stage3", "fp32", RANKS, "tied"),
    *grid(FromDeepSpeed, way=["16bit"], setup=ZERO, **FP32),
    *grid(FromDeepSpeed, way=["16bit"], setup=["stage3"], **FP32, model=["tied", "frozen"]),
    *grid(
        FromAccelerate,
        way=["save_model", "save_model_sharded", "save_pretrained"],
        setup=["ddp", "stage3", "fsdp2"],
        **FP32,
        model=["tied"],
    ),
    *grid(FromAccelerate, way=["merge_fsdp"], setup=["fsdp1", "fsdp2"], **FP32),
    *grid(State, way=["state"], setup=["ddp", *ZERO, "fsdp1", "fsdp2"], **FP32, model=["groups"]),
    State("full_state", "fsdp2", "fp32", RANKS, "groups"),
    *grid(Universal, way=["universal_fewer", "universal_more"], setup=ZERO, **FP32),
    *grid(Universal, way=["universal"], setup=ZERO, **FP32, model=[*MODELS, "groups"]),
    *grid(Universal, way=["universal_fewer"], setup=["stage1", "stage3"], **BF16),
]
QUICK = [FromDeepSpeed("to_fp32", "stage2", "fp32", RANKS)]
