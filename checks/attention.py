"""The attention backend, the cache, padding and autocast do not change a model's logits.

The plain runs use eager attention and no cache.
"""

from __future__ import annotations

from dataclasses import dataclass

from harness import Case, Reads, Skip, Title, Trace, decoding, grid, models, trace
from harness.architectures import among
from harness.failures import refusal_is_a_skip
from harness.stack import Model, torch

TITLE = Title("a model's forward pass")

# The model's width, and the number of tokens in a prompt and in an answer.
HIDDEN, PROMPT, NEW = 128, 14, 6
# At this position, bf16 can no longer tell neighbouring positions apart.
FAR = 1000


@dataclass(frozen=True)
class Attention(Case):
    architecture: str
    # How the logits are computed. With a forward pass: "default", "stateless" (no cache), or padded
    # on the "left" or "right". With generate(), padded on the left: "cache", "eager_cache" or
    # "static_cache".
    way: str

    needs = ("torch", "transformers")
    reads = Reads()

    def model(self, precision: str, device: str, eager: bool) -> Model:
        blueprint = models.Blueprint(self.architecture, HIDDEN, eager=eager)
        return models.build("fp32", device, blueprint, precision).eval()

    def text(self, device: str) -> decoding.Text:
        unpadded = self.way in ("default", "stateless")
        return decoding.text(device, "unpadded" if unpadded else "left", PROMPT, NEW)

    def plain(self, precision: str, device: str) -> Trace:
        model = self.model(precision, device, eager=True)
        return trace.of(logits=decoding.row_by_row(model, self.text(device)))

    def subject(self, rank: int, device: str) -> Trace:
        model = self.model("fp32", device, eager=self.way == "eager_cache")
        text = self.text(device)
        if self.way == "stateless":
            return trace.of(logits=decoding.row_by_row(model, text))
        if self.way in ("default", "left", "right"):
            logits = decoding.in_one_batch(model, text, pad_right=self.way == "right")
            return trace.of(logits=logits)
        if self.way in ("cache", "eager_cache"):
            return trace.of(logits=decoding.generated(model.generate, text))
        if not hasattr(model.generation_config, "cache_implementation"):
            raise Skip("this transformers has no static cache")
        model.generation_config.disable_compile = True
        with refusal_is_a_skip():
            logits = decoding.generated(model.generate, text, cache_implementation="static")
        return trace.of(logits=logits)


@dataclass(frozen=True)
class Autocast(Case):
    """Under autocast, the logits stay accurate far into a long text."""

    architecture: str
    way: str
    dtype: str

    needs = ("torch", "transformers")
    reads = Reads()

    def model(self, precision: str, device: str) -> Model:
        blueprint = models.Blueprint(self.architecture, HIDDEN, FAR + NEW, eager=True)
        return models.build(self.dtype, device, blueprint, precision).eval()

    def logits(self, model: Model, device: str) -> Trace:
        text = decoding.Text(models.tokens("far", (1, FAR + NEW), device), FAR)
        return trace.of(logits=decoding.row_by_row(model, text))

    def reference(self, device: str) -> Trace:
        return self.logits(self.model("fp64", device), device)

    def control(self, device: str) -> Trace:
        """Cast the weights but not the position tables.

        The control does not use autocast, since it would then have the very bug that is sought.
        """
        model = self.model("fp32", device)
        for parameter in model.parameters():
            parameter.data = parameter.data.to(models.torch_dtype(self.dtype))
        return self.logits(model, device)

    def subject(self, rank: int, device: str) -> Trace:
        model = self.model("fp32", device)
        with torch.autocast(device, models.torch_dtype(self.dtype)):
            return self.logits(model, device)


ARCHITECTURES = among(
    """llama llama_gqa llama_scaled mistral qwen2 qwen3 gemma gemma2 gemma3 gemma4 phi phi3 falcon
    falcon_alibi gpt2 gpt2_scaled gptj gpt_neox gpt_bigcode opt bloom mixtral""".split()  # noqa: SIM905
)
FULL = [
    *grid(Attention, architecture=ARCHITECTURES, way=["default", "stateless", "left", "cache"]),
    *grid(Attention, architecture=ARCHITECTURES[:10], way=["right", "eager_cache", "static_cache"]),
    *grid(Autocast, architecture=ARCHITECTURES[:7], way=["autocast"], dtype=["bf16"]),
]
QUICK = [Attention(ARCHITECTURES[0], "cache"), Autocast(ARCHITECTURES[0], "autocast", "bf16")]
