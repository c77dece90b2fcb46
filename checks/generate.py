"""generate() and forward() give the same log-probabilities, however the model is wrapped."""

from __future__ import annotations

import math
from dataclasses import dataclass

from harness import (
    Case,
    Reads,
    Skip,
    Title,
    Trace,
    decoding,
    ds_config,
    engines,
    grid,
    models,
    pairs,
    training,
)
from harness.architectures import among
from harness.settings import RANKS
from harness.stack import Model, Tensor, accelerate, torch

TITLE = Title("generate()")

STAGES = {"stage2": 2, "stage3": 3}
LONG_PROMPT, LONG_ANSWER = 300, 24


@dataclass(frozen=True)
class Generate(Case):
    wrapper: str  # "alone", "ddp", or one of STAGES
    dtype: str
    ranks: int
    architecture: str = "llama"
    padding: str = "left"
    sampled: bool = False
    long: bool = False

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        if self.wrapper == "alone":
            return ("torch", "transformers")
        if self.wrapper == "ddp":
            return ("torch", "transformers", "accelerate")
        return ("torch", "transformers", "accelerate", "deepspeed")

    def model(self, precision: str, device: str) -> Model:
        blueprint = models.Blueprint(self.architecture, positions=LONG_PROMPT + LONG_ANSWER)
        return models.build(self.dtype, device, blueprint, precision)

    def text(self, device: str) -> decoding.Text:
        """Pad on the left, as generate() needs. A case with "right" moves it for forward()."""
        padding = "unpadded" if self.padding == "unpadded" else "left"
        if self.long:
            return decoding.text(device, padding, LONG_PROMPT, LONG_ANSWER)
        return decoding.text(device, padding)

    def plain(self, precision: str, device: str) -> Trace:
        logits = decoding.row_by_row(self.model(precision, device), self.text(device))
        return log_probabilities(logits, logits, self.text(device))

    def subject(self, rank: int, device: str) -> Trace:
        model, text = self.model(self.dtype, device), self.text(device)
        wrapped = self.wrap(model)
        wrapped.eval()
        options = {"do_sample": True, "temperature": 0.7} if self.sampled else {}
        synced = self.wrapper == "stage3"
        generated = decoding.generated(model.generate, text, synced_gpus=synced, **options)
        forward = decoding.in_one_batch(wrapped, text, pad_right=self.padding == "right")
        return log_probabilities(generated, forward, text)

    def wrap(self, model: Model) -> Model:
        if self.wrapper == "alone":
            return model
        if self.wrapper == "ddp":
            wrapped = accelerate.Accelerator().prepare(model)
            if not isinstance(wrapped, torch.nn.parallel.DistributedDataParallel):
                raise Skip(f"accelerate did not use DDP: the model is a {type(wrapped).__name__}")
            return wrapped
        plan = training.Plan(self.dtype, "sgd", accum=1, ranks=self.ranks)
        config = ds_config.for_stage(STAGES[self.wrapper], plan)
        engine, _ = engines.start(model, plan, config, via_accelerate=True)
        engines.prove(engine, plan, STAGES[self.wrapper])
        return engine


def log_probabilities(from_generate: Tensor, from_forward: Tensor, text: decoding.Text) -> Trace:
    """Record both sets of logits as log-probabilities, with one step for each answer token."""
    trace = Trace()
    both = [logits.double().log_softmax(-1) for logits in (from_generate, from_forward)]
    uniform = -math.log(from_forward.shape[-1])  # what a model that knows nothing would give
    for quantity, values in zip(["generate", "forward"], both):
        trace.origin(quantity, uniform)
        # A real model gives about -800 to tokens that never occur. Their errors would hide others.
        for step in values.clamp(min=3 * uniform).unbind(1):
            trace.record(quantity, step)
    gap = (both[0] - both[1]).gather(-1, text.answers[..., None]).abs().max()
    trace.remark = f"generate() and forward() differ by up to {gap:.2g}"
    return trace


DTYPES = ["fp32", "bf16", "fp16"]
ARCHITECTURES = among(["llama", "gpt2", "gpt_neox", "mistral", "opt"])
WRAPPED = {"wrapper": ["ddp", *STAGES], "ranks": [RANKS]}
FULL = [
    *grid(Generate, wrapper=["alone"], dtype=DTYPES, ranks=[1]),
    *grid(Generate, **WRAPPED, dtype=DTYPES),
    *grid(Generate, wrapper=["alone"], dtype=DTYPES[:2], ranks=[1], sampled=[True], long=[True]),
    *grid(Generate, **WRAPPED, dtype=["bf16"], sampled=[True], long=[True]),
    *pairs(
        Generate,
        lambda case: True,
        **WRAPPED,
        dtype=["fp32"],
        architecture=ARCHITECTURES,
        padding=["left", "right", "unpadded"],
        sampled=[False, True],
    ),
]
QUICK = [Generate("alone", "fp32", ranks=1), Generate("stage3", "bf16", ranks=RANKS)]
