"""The documented config options that change arithmetic, spelled as published config.json files do.

They are given at full size, and shrink as a user's own config does.
"""

from __future__ import annotations

from typing import Any

Fields = dict[str, Any]

ORIGINAL = "original_max_position_embeddings"
# With so low a base, every band of frequencies is still there in a short context.
_LOW_BASE = {"rope_theta": 50.0}
_YARN = {"type": "yarn", "factor": 4.0, ORIGINAL: 8192}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_WINDOW = {"sliding_window": 2047}


def _scaled(positions: int, scaling: Fields, **more: Any) -> Fields:
    return {"max_position_embeddings": positions, "rope_scaling": scaling, **more}


def _longrope(pairs: int, **more: Any) -> Fields:
    """Return the scaling for a head that rotates this many pairs of values."""
    short = [1 + pair / pairs for pair in range(pairs)]
    long = [1 + 30 * pair / pairs for pair in range(pairs)]
    return {"type": "longrope", "short_factor": short, "long_factor": long, **more}


# "ratio" in a name says that the factor equals the ratio of the two context lengths.
OPTIONS: dict[tuple[str, str], Fields] = {
    ("llama", "theta"): {"rope_theta": 500000.0},
    ("llama", "linear"): _scaled(16384, {"type": "linear", "factor": 4.0}),
    ("llama", "dynamic"): _scaled(4096, {"type": "dynamic", "factor": 4.0}),
    ("llama", "dynamic_original"): _scaled(
        4096, {"rope_type": "dynamic", "factor": 4.0, ORIGINAL: 4096}
    ),
    ("llama", "yarn"): _scaled(10240, _YARN),
    ("llama", "yarn_ratio"): _scaled(32768, _YARN),
    ("llama", "yarn_bare"): _scaled(8192, {"rope_type": "yarn", "factor": 4.0}),
    ("llama", "yarn_attention_factor"): _scaled(32768, {**_YARN, "attention_factor": 1.5}),
    ("llama", "yarn_beta"): _scaled(
        32768, {**_YARN, "beta_fast": 2.0, "beta_slow": 0.5}, **_LOW_BASE
    ),
    ("llama", "yarn_mscale"): _scaled(32768, {**_YARN, "mscale": 1.0, "mscale_all_dim": 0.707}),
    ("llama", "yarn_untruncated"): _scaled(32768, {**_YARN, "truncate": False}, **_LOW_BASE),
    ("qwen2", "yarn"): _scaled(8192, _YARN, rope_theta=1000000.0, sliding_window=None),
    ("deepseek_v3", "yarn_ratio"): _scaled(32768, {**_YARN, "mscale": 1.0, "mscale_all_dim": 1.0}),
    ("llama", "longrope"): _scaled(8192, _longrope(64, factor=4.0, **{ORIGINAL: 4096})),
    ("llama", "longrope_ratio"): _scaled(16384, _longrope(64, factor=4.0, **{ORIGINAL: 4096})),
    ("llama", "longrope_attention_factor"): _scaled(
        16384, _longrope(64, factor=4.0, attention_factor=1.5, **{ORIGINAL: 4096})
    ),
    ("phi3", "longrope"): _scaled(131072, _longrope(48), **{ORIGINAL: 4096}),
    ("phi3", "longrope_partial_rotary"): _scaled(
        131072, _longrope(36), partial_rotary_factor=0.75, **{ORIGINAL: 4096}
    ),
    ("llama", "llama3"): _scaled(131072, {**_LLAMA3, ORIGINAL: 8192}, rope_theta=500000.0),
    ("llama", "llama3_ratio"): _scaled(65536, {**_LLAMA3, ORIGINAL: 8192}, **_LOW_BASE),
    ("llama", "proportional"): _scaled(
        8192, {"rope_type": "proportional", "factor": 2.0, "partial_rotary_factor": 0.5}
    ),
    # Only its layers with full attention are scaled.
    ("gemma3_text", "linear"): _scaled(
        131072, {"rope_type": "linear", "factor": 8.0}, sliding_window_pattern=6, **_WINDOW
    ),
    ("phi", "partial_rotary"): {"partial_rotary_factor": 0.4},
    ("gpt_neox", "partial_rotary"): {"rotary_pct": 0.5, "rotary_emb_base": 500},
    ("gpt_neox", "sequential"): {"use_parallel_residual": False},
    ("mistral", "no_window"): {"sliding_window": None},
    ("mixtral", "window"): _WINDOW,
    ("phi3", "window"): _WINDOW,
    ("starcoder2", "window"): _WINDOW,
    ("qwen2", "window"): {**_WINDOW, "use_sliding_window": True, "max_window_layers": 21},
    ("qwen3", "window"): {**_WINDOW, "use_sliding_window": True, "max_window_layers": 21},
    ("gemma2", "softcap"): {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    ("gemma2", "no_softcap"): {"attn_logit_softcapping": None, "final_logit_softcapping": None},
    ("gemma2", "query_scale"): {"query_pre_attn_scalar": 144},
    ("llama", "tied"): {"tie_word_embeddings": True},
    ("qwen2", "tied"): {"tie_word_embeddings": True, "sliding_window": None},
    ("gpt2", "untied"): {"tie_word_embeddings": False},
    ("llama", "grouped"): {"num_key_value_heads": 8},
    ("llama", "multi_query"): {"num_key_value_heads": 1},
    ("llama", "wide_heads"): {"head_dim": 256},
    ("falcon", "grouped"): {"new_decoder_architecture": True, "num_kv_heads": 8},
    ("falcon", "alibi"): {"alibi": True, "multi_query": False, "parallel_attn": False},
    ("llama", "biases"): {"attention_bias": True, "mlp_bias": True},
    ("gpt2", "layer_scale"): {"scale_attn_by_inverse_layer_idx": True},
    ("olmo", "clip_qkv"): {"clip_qkv": 1.0},
    ("qwen2_moe", "norm_topk"): {"norm_topk_prob": True},
}


def fields(architecture: str, option: str) -> Fields:
    """Return the contents of a config.json that leaves everything else to its default."""
    return {"model_type": architecture, **OPTIONS[architecture, option]}
