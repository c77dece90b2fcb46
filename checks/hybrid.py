"""DeepSpeed's hybrid engine generates what the plain model does, also after training steps."""

from __future__ import annotations

from dataclasses import dataclass, replace

from harness import (
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    decoding,
    ds_config,
    edits,
    engines,
    grid,
    models,
    training,
)
from harness.architectures import among
from harness.settings import RANKS

TITLE = Title("DeepSpeed's hybrid engine")

STEPS = 2


@dataclass(frozen=True)
class Hybrid(Training):
    architecture: str
    stage: int
    dtype: str
    ranks: int
    tp: int = 1  # the number of ranks that generate with tensor parallelism
    lora: bool = False
    resized: bool = False  # whether the embeddings are resized first
    biases: bool = True  # if False, they are all zero
    padding: str = "unpadded"
    pinned: bool = True  # the config's pin_parameters
    release_cache: bool = False  # the config's release_inference_cache
    accelerate: bool = False  # whether accelerate starts the engine

    kernels = True
    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        return (*super().needs, "accelerate") if self.accelerate else super().needs

    @property
    def plan(self) -> training.Plan:
        changes = []
        if self.resized:
            changes.append(edits.resize_embeddings)
        if self.lora:
            changes.append(edits.add_lora)
        if not self.biases:
            changes.append(edits.zero_biases)
        blueprint = models.Blueprint(self.architecture, models.WIDE, edits=tuple(changes))
        return training.Plan(self.dtype, "sgd", 1, self.ranks, blueprint=blueprint)

    def plain(self, precision: str, device: str) -> Trace:
        model = models.build(self.dtype, device, self.plan.blueprint, precision)
        master = training.MasterWeights(model, self.plan)
        trace, text = Trace(), decoding.text(device, self.padding)
        for step in range(STEPS + 1):
            if step:
                training.accumulate(model.train(), master, step, device)
                master.step()
            # Padding on the right shifts the answer's positions, so only generate() is comparable.
            if self.padding == "right":
                logits = decoding.generated(model.eval().generate, text)
            else:
                logits = decoding.row_by_row(model, text)
            decoding.record_phases(trace, logits, text)
        return trace

    def subject(self, rank: int, device: str) -> Trace:
        config = ds_config.with_hybrid_engine(
            ds_config.for_stage(self.stage, self.plan),
            inference_tp_size=self.tp,
            pin_parameters=self.pinned,
            release_inference_cache=self.release_cache,
        )
        model = models.build(self.dtype, device, self.plan.blueprint)
        if self.padding == "right" and any("rotary" in name for name, _ in model.named_modules()):
            raise Skip("the rotary kernels count padding as positions, so it must be on the left")
        engine, _ = engines.start(model, self.plan, config, self.accelerate)
        engines.prove(engine, self.plan, self.stage)
        engines.prove_hybrid(engine)

        # Under tensor parallelism the engine gathers the ranks' prompts, but not their masks.
        options = {"attention_mask": None} if self.tp > 1 else {}
        trace, text = Trace(), decoding.text(device, self.padding)
        for step in range(STEPS + 1):
            if step:
                engine.train()
                engines.step(engine, self.plan, step, rank, device)
            engine.eval()
            logits = decoding.generated(
                model.generate, text, synced_gpus=self.stage == 3, **options
            )
            decoding.record_phases(trace, logits, text)
        return trace


ARCHITECTURES = among(["llama", "opt"])
GRID = grid(Hybrid, architecture=ARCHITECTURES, stage=[0, 2, 3], dtype=["fp16"], ranks=[1, RANKS])
SHARDED = [case for case in GRID if case.stage and case.ranks > 1]
FULL = [
    *GRID,
    *(replace(case, tp=2) for case in SHARDED if case.stage == 3),
    *(Hybrid(ARCHITECTURES[-1], 3, "fp16", RANKS, tp, biases=False) for tp in (1, 2)),
    *(replace(case, pinned=False) for case in SHARDED if case.stage == 3),
    *(replace(case, lora=True) for case in SHARDED),
    *(replace(case, resized=True, accelerate=True) for case in SHARDED),
    *(replace(case, padding="left", release_cache=True) for case in SHARDED),
    *(replace(case, padding="right") for case in SHARDED if case.stage == 2),
    *(replace(case, dtype="bf16") for case in SHARDED if case.architecture != "opt"),
]
QUICK = [Hybrid(ARCHITECTURES[0], 3, "fp16", RANKS), Hybrid(ARCHITECTURES[-1], 2, "fp16", RANKS)]
