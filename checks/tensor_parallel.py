"""A model that DeepSpeed's AutoTP splits over the ranks gives the logits of the whole model."""

from __future__ import annotations

from dataclasses import dataclass

from harness import Case, Reads, Skip, Trace, decoding, grid, models
from harness.architectures import among
from harness.failures import refusal_is_a_skip
from harness.settings import RANKS
from harness.stack import Model, deepspeed

# Config fields that make a model awkward to split.
SHAPES: dict[str, dict[str, int]] = {
    "odd_width": {"intermediate_size": 600},
    "odd_heads": {"hidden_size": 320, "num_attention_heads": 5},
    "odd_groups": {"hidden_size": 384, "num_attention_heads": 6, "num_key_value_heads": 3},
    "tied": {"tie_word_embeddings": True},
    "wide_groups": {"num_attention_heads": 8},
}


@dataclass(frozen=True)
class TensorParallel(Case):
    architecture: str
    dtype: str
    ranks: int
    shape: str = ""

    needs = ("torch", "transformers", "deepspeed")
    reads = Reads()

    def model(self, precision: str, device: str) -> Model:
        fields = SHAPES.get(self.shape, {})
        blueprint = models.Blueprint(self.architecture, models.WIDE, fields=fields)
        return models.build(self.dtype, device, blueprint, precision).eval()

    def plain(self, precision: str, device: str) -> Trace:
        text = decoding.text(device)
        logits = decoding.row_by_row(self.model(precision, device), text)
        return decoding.record_phases(Trace(), logits, text)

    def subject(self, rank: int, device: str) -> Trace:
        model, text = self.model(self.dtype, device), decoding.text(device)
        whole = model.num_parameters()
        with refusal_is_a_skip():
            engine = deepspeed.init_inference(
                model, tensor_parallel={"tp_size": self.ranks}, dtype=models.torch_dtype(self.dtype)
            )
        if engine.module.num_parameters() >= whole:
            raise Skip(f"DeepSpeed did not split {self.architecture}")
        return decoding.record_phases(Trace(), decoding.generated(engine.generate, text), text)


ARCHITECTURES = among(
    """llama llama_gqa mistral mixtral qwen2 qwen3 gemma phi phi3 falcon falcon_alibi gptj gpt_neo
    gpt_neox gpt_bigcode opt bloom mpt""".split()  # noqa: SIM905
)
FULL = [
    *grid(TensorParallel, architecture=ARCHITECTURES, dtype=["fp32"], ranks=[RANKS]),
    *grid(TensorParallel, architecture=ARCHITECTURES[:1], dtype=["bf16"], ranks=[RANKS]),
    *grid(
        TensorParallel,
        architecture=["llama"],
        dtype=["fp32"],
        ranks=[RANKS],
        shape=["odd_width", "odd_heads", "odd_groups", "tied"],
    ),
    *(TensorParallel(name, "fp32", RANKS, "wide_groups") for name in ("llama_gqa", "falcon")),
]
QUICK = [TensorParallel(ARCHITECTURES[0], "fp32", RANKS)]
