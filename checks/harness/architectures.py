"""Config fields that make each architecture tiny while keeping its special features active."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from . import settings

LAYERS, HEADS, POSITIONS = 2, 4, 64
# The sliding attention window. It is shorter than any input, so ignoring it changes the result.
WINDOW = 8


def among(names: Iterable[str]) -> list[str]:
    """Return the architectures to make cases for: these, or only "model" if --model was given."""
    return ["model"] if settings.MODEL else list(names)


def fields(architecture: str, hidden: int, positions: int = POSITIONS) -> dict[str, Any]:
    """Return the config fields of a tiny model with this hidden size and context length."""
    head = hidden // HEADS
    usual = {
        "hidden_size": hidden,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "max_position_embeddings": positions,
    }
    dense = {**usual, "intermediate_size": 4 * hidden}
    gated = {**usual, "intermediate_size": hidden * 11 // 4}
    grouped = {**gated, "num_key_value_heads": HEADS // 2}
    gemma = {**grouped, "head_dim": head, "query_pre_attn_scalar": head, "sliding_window": WINDOW}
    alternating = ["sliding_attention", "full_attention"]
    gpt = {"n_embd": hidden, "n_layer": LAYERS, "n_head": HEADS, "n_positions": positions}
    falcon = {**usual, "model_type": "falcon"}
    table: dict[str, dict[str, Any]] = {
        "llama": {**gated, "tie_word_embeddings": False},
        "llama_gqa": {**grouped, "model_type": "llama", "rope_theta": 500.0},
        "llama_scaled": {
            **gated,
            "model_type": "llama",
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
        "mistral": {**grouped, "sliding_window": WINDOW},
        "mixtral": {**grouped, "num_local_experts": 4},
        "qwen2": grouped,
        "qwen3": {
            **grouped,
            "head_dim": head,
            "use_sliding_window": True,
            "sliding_window": WINDOW,
            "max_window_layers": 1,
        },
        "gemma": {**grouped, "head_dim": head},
        "gemma2": {**gemma, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0},
        "gemma3": {**gemma, "model_type": "gemma3_text", "sliding_window_pattern": 2},
        "gemma4": {
            **gemma,
            "model_type": "gemma4_text",
            "num_hidden_layers": 2 * LAYERS,
            "layer_types": alternating * LAYERS,
            "num_kv_shared_layers": LAYERS,
            "global_head_dim": head,
            "vocab_size_per_layer_input": 128,
            "hidden_size_per_layer_input": head,
        },
        "phi": {**dense, "partial_rotary_factor": 0.5},
        "phi3": {**grouped, "sliding_window": WINDOW},
        "falcon": {**falcon, "new_decoder_architecture": True, "num_kv_heads": HEADS // 2},
        "falcon_alibi": {**falcon, "alibi": True, "multi_query": False, "parallel_attn": False},
        "gpt2": gpt,
        "gpt2_scaled": {**gpt, "model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True},
        "gptj": {**gpt, "rotary_dim": head // 2},
        "gpt_bigcode": gpt,
        "gpt_neo": {
            "hidden_size": hidden,
            "num_layers": LAYERS,
            "num_heads": HEADS,
            "max_position_embeddings": positions,
            "attention_types": [[["global", "local"], 1]],
            "window_size": WINDOW,
        },
        "gpt_neox": {**dense, "rotary_pct": 0.5},
        "opt": {**usual, "ffn_dim": 4 * hidden, "word_embed_proj_dim": hidden},
        "bloom": {"hidden_size": hidden, "n_layer": LAYERS, "n_head": HEADS},
        "mpt": {"d_model": hidden, "n_layers": LAYERS, "n_heads": HEADS, "max_seq_len": positions},
        "bert": dense,
        "t5": {
            "d_model": hidden,
            "d_kv": head,
            "d_ff": 2 * hidden,
            "num_layers": LAYERS,
            "num_heads": HEADS,
            "decoder_start_token_id": 0,
        },
    }
    return {"model_type": architecture, **table[architecture]}
