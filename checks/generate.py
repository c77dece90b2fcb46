"""generate() and forward() give the same log-probabilities, however the model is wrapped."""

from __future__ import annotations

import math
from dataclasses import dataclass

from harness import Case, Skip, Trace, decoding, ds_config, engines, grid, models, training
from harness.settings import RANKS
from harness.stack import Model, Tensor, accelerate, torch

STAGES = {"stage2": 2, "stage3": 3}
CONFIGS = {wrapper: ds_config.read(f"zero{stage}.json") for wrapper, stage in STAGES.items()}


@dataclass(frozen=True)
class Generate(Case):
    wrapper: str
    dtype: str
    ranks: int

    @property
    def needs(self) -> tuple[str, ...]:
        if self.wrapper == "alone":
            return ("torch", "transformers")
        return ("torch", "transformers", "accelerate", *["deepspeed"] * (self.wrapper in STAGES))

    def reference(self, device: str) -> Trace:
        return self.plain("fp64", device)

    def control(self, device: str) -> Trace:
        return self.plain(self.dtype, device)

    def plain(self, precision: str, device: str) -> Trace:
        model = models.build(self.dtype, device, precision=precision)
        logits = decoding.row_by_row(model, decoding.text(device, "left"))
        return log_probabilities(logits, logits)

    def subject(self, rank: int, device: str) -> Trace:
        model, text = models.build(self.dtype, device), decoding.text(device, "left")
        wrapped = self.wrap(model)
        wrapped.eval()
        generated = decoding.generated(model.generate, text, synced_gpus=self.wrapper == "stage3")
        positions = (text.mask.cumsum(1) - 1).clamp(min=0)
        with torch.no_grad():
            output = wrapped(
                input_ids=text.tokens, attention_mask=text.mask, position_ids=positions
            )
        return log_probabilities(generated, output.logits[:, text.prompt - 1 : -1])

    def wrap(self, model: Model) -> Model:
        if self.wrapper == "alone":
            return model
        if self.wrapper == "ddp":
            wrapped = accelerate.Accelerator().prepare(model)
            if not isinstance(wrapped, torch.nn.parallel.DistributedDataParallel):
                raise Skip(f"accelerate did not use DDP: the model is a {type(wrapped).__name__}")
            return wrapped
        plan = training.Plan(self.dtype, "sgd", accum=1, ranks=self.ranks)
        config = ds_config.for_plan(CONFIGS[self.wrapper], plan)
        engine, _ = engines.start(model, plan, config, via_accelerate=True)
        engines.prove(engine, plan, STAGES[self.wrapper])
        return engine


def log_probabilities(from_generate: Tensor, from_forward: Tensor) -> Trace:
    trace = Trace()
    for quantity, logits in [("generate", from_generate), ("forward", from_forward)]:
        trace.origin(quantity, -math.log(logits.shape[-1]))  # a model that knows nothing
        for step in logits.double().log_softmax(-1).unbind(1):
            trace.record(quantity, step)
    return trace


DTYPES = ["fp32", "bf16", "fp16"]
FULL = [
    *grid(Generate, wrapper=["alone"], dtype=DTYPES, ranks=[1]),
    *grid(Generate, wrapper=["ddp", *STAGES], dtype=DTYPES, ranks=[RANKS]),
]
QUICK = [Generate("alone", "fp32", ranks=1), Generate("stage3", "bf16", ranks=RANKS)]
