"""DeepSpeed's injected kernels give transformers' logits, in prefill and in decode."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness import Case, Reads, Skip, Title, Trace, decoding, grid, models
from harness.architectures import among
from harness.failures import refusal_is_a_skip
from harness.settings import RANKS
from harness.stack import Model, Tensor, deepspeed, dist, transformers

TITLE = Title("DeepSpeed's kernel injection")


@dataclass(frozen=True)
class Injection(Case):
    architecture: str
    dtype: str
    ranks: int
    padding: str = "unpadded"
    low_cpu_mem_usage: bool = False
    pipeline: bool = False  # whether it generates through transformers.pipeline()

    kernels = True
    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        packages = ("torch", "transformers", "deepspeed")
        return (*packages, "accelerate") if self.low_cpu_mem_usage else packages

    def model(self, precision: str, device: str) -> Model:
        blueprint = models.Blueprint(self.architecture, models.WIDE)
        return models.build(self.dtype, device, blueprint, precision).eval()

    def control(self, device: str) -> Trace:
        # The kernels multiply fp32 on tensor cores, which keep as many digits as fp16.
        return self.plain("fp16" if self.dtype == "fp32" else self.dtype, device)

    def plain(self, precision: str, device: str) -> Trace:
        text = self.text(device)
        logits = decoding.row_by_row(self.model(precision, device), text)
        return decoding.record_phases(Trace(), logits, text)

    def text(self, device: str) -> decoding.Text:
        text = decoding.text(device, self.padding)
        return decoding.Text(text.tokens[:1], text.prompt) if self.pipeline else text

    def subject(self, rank: int, device: str) -> Trace:
        model, text = self.model(self.dtype, "cpu"), self.text(device)
        if self.low_cpu_mem_usage:
            if rank == 0:
                model.save_pretrained("saved")
            dist.barrier()
            options = {"low_cpu_mem_usage": True, "torch_dtype": model.dtype}
            model = type(model).from_pretrained("saved", **options)
        if self.pipeline:
            generate = through_pipeline(model, self.inject, text.tokens.device)
        else:
            generate = self.inject(model).generate
        return decoding.record_phases(Trace(), decoding.generated(generate, text), text)

    def inject(self, model: Model) -> Model:
        """Return the model with DeepSpeed's kernels in every layer, or skip the case."""
        with refusal_is_a_skip():
            engine = deepspeed.init_inference(
                model,
                mp_size=self.ranks,
                dtype=models.torch_dtype(self.dtype),
                replace_with_kernel_inject=True,
            )
        bases = [base.__name__ for module in engine.modules() for base in type(module).__mro__]
        if bases.count("DeepSpeedTransformerInference") != model.config.num_hidden_layers:
            raise Skip(f"DeepSpeed did not replace the layers of {self.architecture}")
        return engine if hasattr(engine, "generate") else engine.module


def through_pipeline(
    model: Model, inject: Callable[[Model], Model], device: Any
) -> Callable[..., object]:
    """Return a generate() that goes through a pipeline, whose tokenizer reads "7" as token 7.

    As in DeepSpeed's tutorial, the pipeline is made first and its model is swapped afterwards.
    """
    tokenizers = importlib.import_module("tokenizers")
    words = {str(token): token for token in range(models.VOCABULARY)}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="1"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter)
    gpu = -1 if device.index is None else device.index
    pipe = transformers.pipeline(
        "text-generation", model.to(device), tokenizer=tokenizer, device=gpu
    )
    pipe.model = inject(pipe.model)

    def generate(input_ids: Tensor, attention_mask: Tensor, **options: Any) -> object:
        return pipe(" ".join(map(str, input_ids[0].tolist())), **options)

    return generate


ARCHITECTURES = among(["gptj", "gpt2", "gpt_neo", "gpt_neox", "opt", "bloom", "llama"])
IN_FP16 = {"architecture": ARCHITECTURES, "dtype": ["fp16"]}
FULL = [
    *grid(Injection, **IN_FP16, ranks=[1, RANKS]),
    *grid(Injection, architecture=ARCHITECTURES, dtype=["fp32", "bf16"], ranks=[1]),
    *grid(Injection, **IN_FP16, ranks=[1], padding=["left"]),
    *grid(Injection, **IN_FP16, ranks=[RANKS], low_cpu_mem_usage=[True]),
    *grid(Injection, **IN_FP16, ranks=[1], pipeline=[True]),
]
QUICK = [Injection(ARCHITECTURES[0], "fp16", 1), Injection(ARCHITECTURES[-1], "fp16", RANKS)]
