"""Training that is saved, loaded into a new engine and continued equals training without a stop."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, replace
from typing import Any

from harness import Reads, Title, Trace, Training, ds_config, edits, engines, grid, models, training
from harness.settings import RANKS
from harness.stack import Model, dist

TITLE = Title("resuming from a DeepSpeed checkpoint")

FOLDER = "checkpoint"


@dataclass(frozen=True)
class Resume(Training):
    # "all" saves halfway and loads everything. "weights" saves at the start and loads only the
    # weights. "export" saves at the end and converts the checkpoint to fp32 weights.
    what: str
    stage: int
    dtype: str
    optimizer: str
    ranks: int
    offload: bool = False
    frozen: bool = False  # whether some of the weights are not trained

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        blueprint = models.Blueprint(edits=(edits.freeze_some,)) if self.frozen else models.LLAMA
        plan = training.Plan(self.dtype, self.optimizer, 2, self.ranks, blueprint=blueprint)
        return replace(plan, event="schedule")

    def start(self, device: str, spoiled: bool = False) -> tuple[Model, Any]:
        """Start an engine. A `spoiled` one has wrong weights, which only loading can put right."""
        model = models.build(self.dtype, device, self.plan.blueprint)
        if spoiled:
            for parameter in model.parameters():
                parameter.data.mul_(0.5)
        config = ds_config.for_stage(self.stage, self.plan, self.offload)
        engine, optimizer = engines.start(model, self.plan, config)
        engines.prove(engine, self.plan, self.stage, self.offload)
        return engine, optimizer

    def subject(self, rank: int, device: str) -> Trace:
        stop = {"weights": 0, "all": training.STEPS // 2, "export": training.STEPS}[self.what]
        first, optimizer = self.start(device)
        trace = engines.train(first, optimizer, self.plan, device, numbers=range(stop))
        first.save_checkpoint(FOLDER)
        dist.barrier()

        if self.what == "export":
            exporter = importlib.import_module("deepspeed.utils.zero_to_fp32")
            exported = exporter.get_fp32_state_dict_from_zero_checkpoint(FOLDER)
            # The exported weights take the place of the last step's.
            names = trace.steps["weights"].pop()
            trace.record("weights", {name: exported[name] for name in names if name in exported})
            return trace

        second, optimizer = self.start(device, spoiled=True)
        if self.what == "weights":
            second.load_checkpoint(FOLDER, load_module_only=True, load_optimizer_states=False)
        else:
            second.load_checkpoint(FOLDER)
        rest = range(stop, training.STEPS)
        return engines.train(second, optimizer, self.plan, device, numbers=rest, trace=trace)


SGD = {"optimizer": ["sgd"], "ranks": [RANKS]}
ADAMW = {"optimizer": ["adamw"], "ranks": [RANKS]}
FULL = [
    *grid(Resume, what=["all"], stage=range(4), dtype=["fp32", "bf16", "fp16"], **ADAMW),
    *grid(Resume, what=["all", "weights"], stage=range(4), dtype=["bf16"], **SGD),
    *grid(Resume, what=["weights"], stage=range(4), dtype=["fp32"], **SGD),
    *grid(Resume, what=["export"], stage=[1, 2, 3], dtype=["fp32", "bf16"], **SGD),
    *grid(Resume, what=["all"], stage=[2, 3], dtype=["bf16"], **ADAMW, offload=[True]),
    *grid(Resume, what=["all", "export"], stage=[2, 3], dtype=["bf16"], **SGD, frozen=[True]),
]
QUICK = [Resume("all", 2, "bf16", "adamw", RANKS)]
