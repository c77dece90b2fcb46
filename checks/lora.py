"""A peft adapter trains, saves and reloads as it does without DeepSpeed."""

from __future__ import annotations

from dataclasses import dataclass

from harness import (
    Reads,
    Title,
    Trace,
    Training,
    decoding,
    ds_config,
    engines,
    grid,
    models,
    training,
)
from harness.settings import RANKS
from harness.stack import Model, deepspeed, dist, peft

TITLE = Title("LoRA training under DeepSpeed")


def add_adapter(model: Model) -> Model:
    return peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, task_type="CAUSAL_LM"))


@dataclass(frozen=True)
class Lora(Training):
    stage: int
    dtype: str
    ranks: int
    merged: bool = False  # whether the reloaded adapter is merged into the model

    needs = ("torch", "transformers", "accelerate", "deepspeed", "peft")
    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        blueprint = models.Blueprint(edits=(add_adapter,))
        return training.Plan(self.dtype, "sgd", 2, self.ranks, blueprint=blueprint)

    def plain(self, precision: str, device: str) -> Trace:
        model, trace = training.fit(self.plan, precision, device)
        trace.record("reloaded logits", decoding.row_by_row(model, decoding.text(device)))
        return trace

    def subject(self, rank: int, device: str) -> Trace:
        model = models.build(self.dtype, device, self.plan.blueprint)
        engine, optimizer = engines.start(
            model, self.plan, ds_config.for_stage(self.stage, self.plan)
        )
        engines.prove(engine, self.plan, self.stage)
        trace = engines.train(engine, optimizer, self.plan, device)

        adapter = list(training.trainable(model).values())
        with deepspeed.zero.GatheredParameters(adapter, enabled=self.stage == 3):
            if rank == 0:
                model.save_pretrained("adapter")
        dist.barrier()
        reloaded = peft.PeftModel.from_pretrained(models.build(self.dtype, device), "adapter")
        if self.merged:
            reloaded = reloaded.merge_and_unload()
        trace.record("reloaded logits", decoding.row_by_row(reloaded, decoding.text(device)))
        return trace


FULL = [
    *grid(Lora, stage=range(4), dtype=["fp32", "bf16", "fp16"], ranks=[RANKS]),
    *grid(Lora, stage=[2, 3], dtype=["fp32", "bf16"], ranks=[RANKS], merged=[True]),
]
QUICK = [Lora(2, "bf16", RANKS, merged=True)]
