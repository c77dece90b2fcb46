"""FSDP1 and FSDP2 train like plain PyTorch: directly, through accelerate and through Trainer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from harness import Reads, Skip, Title, Trace, Training, edits, grid, models, ranks, training
from harness.failures import refusal_is_a_skip
from harness.libraries.accelerate import fsdp as launcher
from harness.libraries.torch import fsdp
from harness.libraries.torch.fsdp import VERSIONS
from harness.libraries.transformers import trainer as trainers
from harness.settings import ACCELERATE_CONFIGS, NODES, RANKS
from harness.stack import Model, Tensor, accelerate, torch, transformers

TITLE = Title("FSDP training")

FILES = {name: file for name, file in ACCELERATE_CONFIGS.items() if file.get("fsdp_config")}
MODELS = {
    "tied": models.Blueprint(fields={"tie_word_embeddings": True}),
    "frozen": models.Blueprint(edits=(edits.freeze_some,)),
    "unused": models.Blueprint(edits=(edits.add_unused,)),
    "odd_width": models.Blueprint(fields={"intermediate_size": 37}),
}
# Keys of the fsdp_config section of accelerate's files.
OPTIONS: dict[str, dict[str, Any]] = {
    "one_unit": {"fsdp_auto_wrap_policy": "NO_WRAP"},
    "small_units": {"fsdp_auto_wrap_policy": "SIZE_BASED_WRAP", "fsdp_min_num_params": 1000},
    "no_reshard": {"fsdp_sharding_strategy": "SHARD_GRAD_OP", "fsdp_reshard_after_forward": False},
    "checkpointing": {"fsdp_activation_checkpointing": True},
    "efficient_loading": {"fsdp_cpu_ram_efficient_loading": True},
    "flat": {"fsdp_use_orig_params": False},
    "prefetch": {"fsdp_forward_prefetch": True, "fsdp_backward_prefetch": "BACKWARD_POST"},
}
# Hybrid sharding keeps several copies of the sharded model: two, or one on each node.
REPLICAS = {"hsdp": 2, "hsdp_by_node": NODES}


@dataclass(frozen=True)
class Fsdp(Training):
    setup: str  # one of VERSIONS or of FILES
    via: str  # "torch", "accelerate", "trainer", or "arguments" for a Trainer with no launcher
    dtype: str
    accum: int
    ranks: int
    clip: bool = False
    model: str = ""  # one of MODELS
    option: str = ""  # one of OPTIONS or of REPLICAS, or "sync_each" micro-batch
    optimizer: str = "sgd"

    @property
    def reads(self) -> Reads:
        return Reads(accelerate_configs=(self.setup,)) if self.setup in FILES else Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        packages = ("torch", "transformers")
        return packages if self.via == "torch" else (*packages, "accelerate")

    @property
    def plan(self) -> training.Plan:
        max_norm = training.MAX_NORM if self.clip else 0.0
        blueprint = MODELS.get(self.model, models.LLAMA)
        plan = training.Plan(
            self.dtype, self.optimizer, self.accum, self.ranks, max_norm, blueprint
        )
        if self.via in ("trainer", "arguments"):
            return replace(plan, groups=True, momentum=0.0)
        return plan

    def subject(self, rank: int, device: str) -> Trace:
        model = models.build(self.dtype, device, self.plan.blueprint, "fp32")
        if self.via == "torch":
            return self.directly(self.shard(model, device), rank, device)
        section = self.section(device)
        if self.via == "accelerate":
            return self.through_accelerate(model, section, rank, device)
        return self.through_trainer(model, section, device)

    def shard(self, model: Model, device: str) -> Model:
        """Shard the model with torch's own functions."""
        api = fsdp.api(VERSIONS[self.setup], device)
        units = [] if self.option == "one_unit" else fsdp.blocks(model)
        if self.option == "small_units":
            units = [part for part in model.modules() if isinstance(part, torch.nn.Linear)] + units
        option, mesh = self.option, None
        if option in REPLICAS:
            option, mesh = "hsdp", fsdp.mesh(device, REPLICAS[option])
        options: dict[str, dict[str, Any]]
        if self.setup == "fsdp2":
            options = {"no_reshard": {"reshard_after_forward": False}, "hsdp": {"mesh": mesh}}
            return fsdp.with_fsdp2(model, units, self.dtype, device, **options.get(option, {}))
        strategies, prefetch = api.ShardingStrategy, api.BackwardPrefetch
        options = {
            "no_reshard": {"sharding_strategy": strategies.SHARD_GRAD_OP},
            "hsdp": {"sharding_strategy": strategies.HYBRID_SHARD, "device_mesh": mesh},
            "flat": {"use_orig_params": False},
            "prefetch": {"forward_prefetch": True, "backward_prefetch": prefetch.BACKWARD_POST},
        }
        return fsdp.with_fsdp1(model, units, self.dtype, device, **options.get(option, {}))

    def directly(self, model: Model, rank: int, device: str) -> Trace:
        fsdp.prove(model, VERSIONS[self.setup])
        optimizer = training.make_optimizer(self.plan, training.trainable(model).values())
        limit, trace = self.plan.max_norm or float("inf"), Trace()
        for step in range(training.STEPS):
            total = 0.0
            batches = training.micro_batches(self.plan, step, rank, device)
            for number, tokens in enumerate(batches, start=1):
                sync = number == self.accum or self.option == "sync_each"
                if self.setup == "fsdp2":
                    model.set_requires_gradient_sync(sync)
                with model.no_sync() if self.setup == "fsdp1" and not sync else nullcontext():
                    loss = training.loss_of(model, tokens) / self.accum
                    loss.backward()
                total += loss.item()
            if self.setup == "fsdp1":
                norm = model.clip_grad_norm_(limit)
            else:
                norm = fsdp.whole(torch.nn.utils.clip_grad_norm_(model.parameters(), limit))
            optimizer.step()
            optimizer.zero_grad()
            training.record_step(trace, fsdp.whole_weights(model), ranks.mean(total, device), norm)
        return trace

    def section(self, device: str) -> dict[str, Any]:
        """Return the fsdp_config section to run with, or skip the case if it cannot run here."""
        if self.setup not in FILES:
            return launcher.bundled(VERSIONS[self.setup], device, **OPTIONS.get(self.option, {}))
        if not_applied := FILES[self.setup]["not_applied"]:
            raise Skip(f"the check cannot apply the file's {', '.join(not_applied)}")
        if self.dtype == "fp16" and device == "cpu":
            raise Skip("needs a GPU")
        section = launcher.as_applied(FILES[self.setup]["fsdp_config"], device)
        if self.clip and section["fsdp_version"] == 2 and section.get("fsdp_offload_params"):
            raise Skip("to clip offloaded gradients, FSDP2 needs gloo beside NCCL")
        return section

    def through_accelerate(
        self, model: Model, section: dict[str, Any], rank: int, device: str
    ) -> Trace:
        model = launcher.launch_with(model, section, device)
        with refusal_is_a_skip():
            accelerator = accelerate.Accelerator(
                mixed_precision="no" if self.dtype == "fp32" else self.dtype,
                gradient_accumulation_steps=self.accum,
                kwargs_handlers=[accelerate.GradScalerKwargs(init_scale=training.LOSS_SCALE)],
            )
            if section["fsdp_version"] == 1 and not section["fsdp_use_orig_params"]:
                model = accelerator.prepare(model)  # the optimizer needs the flat parameters
                optimizer = training.make_optimizer(self.plan, model.parameters())
                optimizer = accelerator.prepare(optimizer)
            else:
                optimizer = training.make_optimizer(self.plan, training.trainable(model).values())
                model, optimizer = accelerator.prepare(model, optimizer)
        launcher.prove(model, section)

        trace = Trace()
        for step in range(training.STEPS):
            total, norm = 0.0, None
            for tokens in training.micro_batches(self.plan, step, rank, device):
                with accelerator.accumulate(model):
                    loss = training.loss_of(model, tokens)
                    total += loss.item() / self.accum
                    accelerator.backward(loss)
                    if self.clip and accelerator.sync_gradients:
                        norm = accelerator.clip_grad_norm_(model.parameters(), self.plan.max_norm)
                    optimizer.step()
                    optimizer.zero_grad()
            weights = fsdp.whole_weights(model)
            training.record_step(trace, weights, ranks.mean(total, device), fsdp.whole(norm))
        return trace

    def through_trainer(self, model: Model, section: dict[str, Any], device: str) -> Trace:
        plan, trace = self.plan, Trace()

        class Rows(torch.utils.data.IterableDataset):  # type: ignore[misc]
            def __iter__(self) -> Iterator[dict[str, Tensor]]:
                for step in range(training.STEPS):
                    for rank in range(plan.ranks):
                        for row in training.micro_batches(plan, step, rank, "cpu").flatten(0, 1):
                            labels = row.clone()
                            labels[0] = -100  # never predicted, yet some releases count it
                            yield {"input_ids": row, "labels": labels}

        class Recorder(transformers.TrainerCallback):  # type: ignore[misc]
            def on_step_end(self, *_: Any, **__: Any) -> None:
                launcher.prove(trainer.model_wrapped, section)
                trace.record("weights", fsdp.whole_weights(trainer.model_wrapped))

        options: dict[str, Any] = {"max_steps": training.STEPS}
        if self.via == "trainer":
            model = launcher.launch_with(model, section, device)
        else:
            launcher.allow(section["fsdp_version"], device)
            os.environ["FSDP_VERSION"] = str(
                section["fsdp_version"]
            )  # older releases read only this
            config = {"version": section["fsdp_version"], "sync_module_states": device == "cuda"}
            options.update(fsdp="full_shard auto_wrap", fsdp_config=config)
        model.config.use_cache = False
        trainer = trainers.make(model, Rows(), "plain", plan, device, **options)
        trainer.add_callback(Recorder())
        trainer.train()
        return trace


def of_file(name: str) -> list[Fsdp]:
    """Return the cases for one of the user's files."""
    asked = FILES[name]["mixed_precision"]
    dtype = asked if asked in ("bf16", "fp16") else "fp32"
    cases = [Fsdp(name, "accelerate", dtype, 2, RANKS, clip) for clip in (False, True)]
    if dtype != "fp16":  # Trainer's loss scale starts so high that it would skip the first steps
        cases.append(Fsdp(name, "trainer", dtype, 2, RANKS, clip=True))
    return cases


VIA = ["torch", "accelerate", "trainer"]
BOTH = {"setup": VERSIONS, "accum": [2], "ranks": [RANKS]}
CLIPPED = {**BOTH, "dtype": ["fp32"], "clip": [True]}
FULL = [
    *grid(Fsdp, **BOTH, via=[*VIA, "arguments"], dtype=["fp32", "bf16"]),
    *grid(Fsdp, **CLIPPED, via=VIA, optimizer=["adamw"]),
    *grid(Fsdp, **CLIPPED, via=["torch", "accelerate"], model=MODELS),
    *grid(Fsdp, **CLIPPED, via=["trainer"], model=["tied", "frozen"]),
    *grid(Fsdp, **BOTH, via=["torch"], dtype=["fp32"], option=["sync_each"]),
    *grid(
        Fsdp,
        **BOTH,
        via=["torch", "accelerate"],
        dtype=["fp32"],
        option=["one_unit", "small_units", "no_reshard"],
    ),
    *grid(Fsdp, **BOTH, via=["accelerate", "trainer"], dtype=["fp32"], option=["checkpointing"]),
    *(Fsdp("fsdp1", via, "fp32", 2, RANKS, clip=True, option="flat") for via in VIA),
    *(Fsdp("fsdp1", via, "fp32", 2, RANKS, option="prefetch") for via in ("torch", "accelerate")),
    *(
        Fsdp("fsdp2", via, "fp32", 2, RANKS, model=model, option="efficient_loading")
        for via in ("accelerate", "trainer")
        for model in ("", "tied")
    ),
    *(
        Fsdp(setup, "torch", "fp32", 2, 4, clip, option="hsdp")
        for setup in VERSIONS
        for clip in (False, True)
    ),
    *(case for name in FILES for case in of_file(name)),
]
QUICK = [Fsdp("fsdp1", "torch", "fp32", 2, RANKS), Fsdp("fsdp2", "accelerate", "fp32", 2, RANKS)]

if NODES > 1:
    ACROSS_NODES = {"ranks": [max(RANKS, 2 * NODES)], "option": ["hsdp_by_node"]}
    QUICK += grid(Fsdp, **{**CLIPPED, **ACROSS_NODES}, via=["torch"])
