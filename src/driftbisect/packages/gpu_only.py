"""Tells which packages a machine without a GPU cannot compile or run."""

import re

# An index does not say that a wheel needs a GPU, so the common ones are known by name.
NAMES = (
    "causal-conv1d",
    "flash-attn",
    "flash-attn-3",
    "flash-attn-4",
    "flashinfer-cubin",
    "flashinfer-jit-cache",
    "flashinfer-python",
    "mamba-ssm",
    "sgl-kernel",
    "sglang",
    "tensorrt-llm",
    "transformer-engine",
    "vllm",
    "vllm-flash-attn",
    "xformers",
)


def by_name(name: str) -> bool:
    """Return whether the package, or the repository of that name, is known to need a GPU."""
    return re.sub("-attention$", "-attn", name) in NAMES
