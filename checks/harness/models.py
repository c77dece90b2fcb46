"""A tiny model and its inputs, bit for bit the same in every release of every library."""

from __future__ import annotations

import zlib
from typing import Any

from .stack import Model, Tensor, np, torch, transformers

VOCABULARY = 97
HIDDEN = 32
PAD = 0
_DTYPES = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def torch_dtype(dtype: str) -> Any:
    return getattr(torch, _DTYPES[dtype])


def llama(dtype: str, device: str) -> Model:
    """Two layers, in the dtype. Cast it up for a reference that starts from the same numbers."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=HIDDEN,
        intermediate_size=88,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=64,
        tie_word_embeddings=False,
    )
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.tensor(_generator(name).standard_normal(tuple(parameter.shape)))
            parameter.copy_(0.1 * noise + (1.0 if parameter.ndim == 1 else 0.0))
    return model.to(device, torch_dtype(dtype))


def tokens(label: str, shape: tuple[int, ...], device: str) -> Tensor:
    """The same label always gives the same tokens. None is a special token."""
    return torch.tensor(_generator(label).randint(3, VOCABULARY, shape), device=device)


def _generator(label: str) -> Any:
    # Unlike torch's generators and numpy's newer one, RandomState is frozen for good.
    return np.random.RandomState(zlib.crc32(label.encode()))
