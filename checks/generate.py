"""generate() and forward() give the same log-probabilities, however the model is wrapped."""

from __future__ import annotations

import math
from dataclasses import dataclass

from harness import Case, Skip, Trace, ds_config, engines, grid, models, training
from harness.stack import Model, Tensor, accelerate, torch

PROMPT, NEW = 8, 6
PADDING = [0, 3, 5]  # on the left of each row's prompt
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
        return row_by_row(models.llama(self.dtype, device).double(), device)

    def control(self, device: str) -> Trace:
        return row_by_row(models.llama(self.dtype, device), device)

    def subject(self, rank: int, device: str) -> Trace:
        model = models.llama(self.dtype, device)
        wrapped = self.wrap(model)
        wrapped.eval()
        tokens, mask = padded_text(device)
        steps = []

        def follow_the_text(so_far: Tensor, logits: Tensor) -> Tensor:
            # Left to itself, a near tie would send each run down a different text.
            steps.append(logits.clone())
            return torch.zeros_like(logits).scatter(1, tokens[:, so_far.shape[1], None], 1.0)

        with torch.no_grad():
            model.generate(
                input_ids=tokens[:, :PROMPT],
                attention_mask=mask[:, :PROMPT],
                max_new_tokens=NEW,
                do_sample=False,
                logits_processor=[follow_the_text],
                pad_token_id=models.PAD,
                synced_gpus=self.wrapper == "stage3",
            )
            positions = (mask.cumsum(1) - 1).clamp(min=0)
            logits = wrapped(input_ids=tokens, attention_mask=mask, position_ids=positions).logits
        # With synced_gpus, some releases compute one step more than they keep.
        return log_probabilities(torch.stack(steps[:NEW], 1), logits[:, PROMPT - 1 : -1])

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
        plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
        optimizer = training.make_optimizer(plan, model.parameters())
        engine, _ = accelerate.Accelerator(deepspeed_plugin=plugin).prepare(model, optimizer)
        engines.prove(engine, plan, STAGES[self.wrapper])
        return engine


def padded_text(device: str) -> tuple[Tensor, Tensor]:
    tokens = models.tokens("text", (len(PADDING), PROMPT + NEW), device)
    mask = torch.ones_like(tokens)
    for row, padding in enumerate(PADDING):
        tokens[row, :padding], mask[row, :padding] = models.PAD, 0
    return tokens, mask


def row_by_row(model: Model, device: str) -> Trace:
    """No padding, no mask and no cache: none of the code that generate() relies on."""
    tokens, _ = padded_text(device)
    rows = [row[None, padding:] for row, padding in zip(tokens, PADDING)]
    with torch.no_grad():
        logits = torch.cat(
            [model.eval()(row, use_cache=False).logits[:, -NEW - 1 : -1] for row in rows]
        )
    return log_probabilities(logits, logits)


def log_probabilities(from_generate: Tensor, from_forward: Tensor) -> Trace:
    trace = Trace()
    for quantity, logits in [("generate", from_generate), ("forward", from_forward)]:
        trace.origin(quantity, -math.log(models.VOCABULARY))  # a model that knows nothing
        for step in logits.double().log_softmax(-1).unbind(1):
            trace.record(quantity, step)
    return trace


DTYPES = ["fp32", "bf16", "fp16"]
FULL = [
    *grid(Generate, wrapper=["alone"], dtype=DTYPES, ranks=[1]),
    *grid(Generate, wrapper=["ddp", *STAGES], dtype=DTYPES, ranks=[2]),
]
QUICK = [Generate("alone", "fp32", ranks=1), Generate("stage3", "bf16", ranks=2)]
