"""Config fields that make each architecture tiny, and its peculiar features matter."""

from __future__ import annotations

from typing import Any

LAYERS, HEADS, POSITIONS = 2, 4, 64


def fields(architecture: str, hidden: int) -> dict[str, Any]:
    head = hidden // HEADS
    usual = {
        "hidden_size": hidden,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "max_position_embeddings": POSITIONS,
    }
    gated = {**usual, "intermediate_size": hidden * 11 // 4}
    gpt = {"n_embd": hidden, "n_layer": LAYERS, "n_head": HEADS, "n_positions": POSITIONS}
    table: dict[str, dict[str, Any]] = {
        "llama": {**gated, "tie_word_embeddings": False},
        "gpt2": gpt,
        "gptj": {**gpt, "rotary_dim": head // 2},
        "gpt_neo": {
            "hidden_size": hidden,
            "num_layers": LAYERS,
            "num_heads": HEADS,
            "max_position_embeddings": POSITIONS,
            "attention_types": [[["global", "local"], 1]],
            "window_size": 8,
        },
        "gpt_neox": {**usual, "intermediate_size": 4 * hidden, "rotary_pct": 0.5},
        "opt": {**usual, "ffn_dim": 4 * hidden, "word_embed_proj_dim": hidden},
        "bloom": {"hidden_size": hidden, "n_layer": LAYERS, "n_head": HEADS},
    }
    return table[architecture]
