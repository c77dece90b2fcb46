"""Shrinks the fields of any config.json in depth and width, and keeps what changes arithmetic.

The rules go by the names of fields, which architectures share, and never by the architecture.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Fields = dict[str, Any]

VOCABULARY = 97
HEADS, EXPERTS = 4, 4
FEWEST_LAYERS, MOST_LAYERS = 2, 4
WINDOW = 8
# The context length before rotary scaling. Llama 3's three bands of frequencies all fit into it.
ORIGINAL_POSITIONS = 40

_DEPTH = re.compile(r"(n|num|num_hidden|decoder|num_decoder)_layers?|num_blocks|depth")
_WIDTH = re.compile(r"hidden_size|n_embd|d_model|emb_dim|embed_dim|embedding_dim")
_QUERY_HEADS = re.compile(r"(\w+_)?(attention|n|num)_heads?(_per_layer)?")
_KEY_HEADS = re.compile(r"\w*(key_value|kv|kv_n|key)_heads|num_query_groups")
_LAYER_NUMBERS = re.compile(r"(?!no_rope|kv_source)\w+_(layers|layer_ids|idxs|indices|indexes)")
_LAYER_PERIOD = re.compile(r"\w+_(period|pattern|interval|layer_step|n_layers)|layer_group_size")
_LAYER_OFFSET = re.compile(r"\w+_layer_offset|first_k_dense_replace|num_dense_(layers|blocks)")
_CONTEXT = re.compile(r"\w*max_position_embeddings|n_positions|n_ctx|max_seq_len|max_\w*positions")
_SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
# These describe a checkpoint's files, and not the model.
_DROPPED = re.compile(
    r"(torch_)?dtype|quantization_config|auto_map|_name_or_path|transformers_version"
)
# These make generate() overwrite logits.
_UNSET = re.compile(r"forced_\w+_token_id|\w*suppress_tokens")
# These must agree with the tokenizer, the processor or the labels.
_OF_THE_INPUTS = re.compile(
    r"\w*(vocab\w*|token_(ids?|index)|_tokens|ngram_size|max_position_embeddings|patch_size)"
    r"|(image|crop|window|input)_size|(num|in|input)_channels|id2label|label2id|quantization_config"
    r"|task_specific_params"
)


@dataclass(frozen=True)
class Size:
    hidden: int = 64
    positions: int = 64
    # Whether to shorten even a window that spans the whole context, and so never acts.
    every_window: bool = False
    # Whether the real tokenizer and processor still feed it, so that only its inside may shrink.
    # `positions` is then the length of the real rows.
    keeps_inputs: bool = False
    window: int = WINDOW


def shrink(fields: Fields, size: Size) -> Fields:
    """Return the fields of a small model of the same architecture, nested configs included."""
    if not size.keeps_inputs:
        fields = {name: value for name, value in fields.items() if not _DROPPED.fullmatch(name)}
    head = _head_size(fields, size)
    small = {
        name: _shrink_field(name, value, fields, size, head)
        for name, value in _with_few_layers(fields).items()
    }
    contexts = {} if size.keeps_inputs else _contexts(fields, size)
    return {**small, **contexts, **_state_space_heads(small, size)}


def main_sizes(fields: Fields) -> tuple[int, int, int]:
    """Return the model's width, its depth and its vocabulary. One that it lacks is 0."""
    return _first(fields, _WIDTH), _first(fields, _DEPTH), fields.get("vocab_size") or 0


def is_small(fields: Fields) -> bool:
    """Return whether the model, and each that is nested in it, is no larger than a shrunk one."""
    nested = [v for name, v in fields.items() if isinstance(v, dict) and name.endswith("_config")]
    is_narrow = _first(fields, _WIDTH) <= Size.hidden
    return is_narrow and _first(fields, _DEPTH) <= 2 * MOST_LAYERS and all(map(is_small, nested))


def with_default_sizes(fields: Fields, defaults: Fields) -> Fields:
    """Add the sizes that a config.json leaves to their defaults, since those must shrink too."""
    small = shrink(defaults, Size())
    complete = dict(fields)
    for name, value in defaults.items():
        if isinstance(value, dict) and name.endswith("_config") and name != "per_layer_config":
            complete[name] = with_default_sizes(fields.get(name) or {}, value)
        elif _is_count(value) and small.get(name, value) != value:
            complete.setdefault(name, value)
    return complete


def _shrink_field(name: str, value: Any, fields: Fields, size: Size, head: int) -> Any:
    if size.keeps_inputs and (_OF_THE_INPUTS.fullmatch(name) or _never_acts(name, fields, size)):
        return value
    if isinstance(value, dict) and name.endswith("_config") and name != "per_layer_config":
        return shrink(value, size)
    if isinstance(value, dict):
        return {
            key: _shrink_field(str(key), item, fields, size, head) for key, item in value.items()
        }
    if _UNSET.fullmatch(name):
        return None
    if name.endswith("no_repeat_ngram_size"):
        return 0
    if name in _SPECIAL_TOKENS and value is not None:
        return _SPECIAL_TOKENS[name]
    if name == "use_mamba_kernels":  # they come from another package, and need a GPU
        return False
    if name in ("short_factor", "long_factor") and value:
        pairs = len(value) * head // _real_head_size(fields)
        return [value[index * len(value) // pairs] for index in range(pairs)]
    if name == "mrope_section" and value:  # its parts add up to the pairs of a head
        rest = [max(1, part * head // _real_head_size(fields)) for part in value[1:]]
        return [sum(value) * head // _real_head_size(fields) - sum(rest), *rest]
    if name in ("partial_rotary_factor", "rotary_pct") and value:
        rotated = int(head * value)
        return (rotated + 1) / head if rotated % 2 else value  # values rotate in pairs
    if isinstance(value, list):
        return [_shrink_field(name, item, fields, size, head) for item in value]
    if not _is_count(value):
        return value
    if re.search(r"token_(id|index)$", name):
        return value if value < 3 else VOCABULARY - 1
    return _shrink_count(name, value, fields, size, head)


def _never_acts(name: str, fields: Fields, size: Size) -> bool:
    """Return whether the field is a window that the real rows do not reach past."""
    is_a_window = name in ("sliding_window", "attention_chunk_size") and _is_count(fields.get(name))
    longest = min(size.positions, _first(fields, _CONTEXT) or size.positions)
    return is_a_window and fields[name] >= longest


def _shrink_count(name: str, value: int, fields: Fields, size: Size, head: int) -> int:
    hidden = size.hidden
    width = _first(fields, _WIDTH) or _first(fields.get("text_config") or {}, _WIDTH)
    if re.fullmatch(r"index\w*_heads", name) and not _KEY_HEADS.fullmatch(name):
        return value  # with a few, the scores by which keys are chosen would often tie at 0
    if _KEY_HEADS.fullmatch(name) and value > 1:
        grouped = value < (_first(fields, _QUERY_HEADS) or HEADS + value)
        return HEADS // 2 if grouped else HEADS
    if name == "query_pre_attn_scalar":
        return max(1, value * head // _real_head_size(fields))
    if name in ("attention_hidden_size", "merged_hidden_size") and width:  # multiples of it
        return hidden * value // width
    if name == "attention_head_dim" and width:
        return head * value // _real_head_size(fields)
    if name == "head_dim" and value == fields.get("qk_rope_head_dim"):
        return head // 2
    if name == "head_dim" and value == _real_head_size(fields):
        return head
    largest = {
        r"\w*vocab\w*": VOCABULARY,
        r"original_max_position_embeddings": ORIGINAL_POSITIONS,
        # Spans of tokens, so that every input goes past them.
        r"\w*window(_size|_len)?|local_attention|attention_chunk_size|\w+_chunk_length"
        r"|(mamba_)?chunk_size|floor_scale|\w+_n_floor|index_topk|indexer_budget": size.window,
        r"\w*encoder_layers|num_layers_per_stack|n_(input|output|recurrent)_layers": FEWEST_LAYERS,
        r"\w*(per_tok|per_token|moe_top_?k|moe_k|top_k_experts|shared_experts)": 2,
        r"n_group|num_expert_group|(mamba_)?n_?groups|o_groups": 2,
        r"topk_group": 1,
        r"\w*experts|zero_expert_num": EXPERTS,
        r"\w*heads?(_per_layer)?(?<!d_head)(?<!dim_head)|\w*value_heads": HEADS,
        r"qk_rope_head_dim|rotary_dim": head // 2,
        r"qk_head_dim": head + head // 2,
        r"\w*(head_?dim|head_size)|d_head|dim_head|d_kv|kv_channels": head,
        r"\w*(rank|state_size|d_state)|hidden_size_per_layer_input": hidden // 4,
        r"\w*(moe|expert)\w*_size": hidden // 2,
        r"\w*(intermediate_size|ffn_\w*size|ffn_dim|feed_forward_size)\w*"
        r"|n_inner|d_inner|d_ff|dff|dim_ff|mlp_dim": hidden * 3 // 4,
        r"\w*(hidden_size|embed_dim|embedding_size|embedding_dim|proj_dim|put_dim)\w*"
        r"|n_embd|d_model|emb_dim|d_embed|lru_width|input_size|\w+_channels|\w+_mid_dim"
        r"|dim|hidden_dim|conv_dim": hidden,
        r"\w*multiple_of|patch_size": 8,
        r"image_size|crop_size": 16,
    }
    for pattern, limit in largest.items():
        if re.fullmatch(pattern, name):
            return limit if _WIDTH.fullmatch(name) else min(value, limit)
    return value


def _head_size(fields: Fields, size: Size) -> int:
    """Heads that together are wider than the model stay so."""
    width, heads = _first(fields, _WIDTH), _first(fields, _QUERY_HEADS)
    wider = width and heads and _real_head_size(fields) * heads > width
    return size.hidden // HEADS * (2 if wider and "qk_rope_head_dim" not in fields else 1)


def _real_head_size(fields: Fields) -> int:
    width, heads = _first(fields, _WIDTH), _first(fields, _QUERY_HEADS)
    return int(fields.get("head_dim") or (width // heads if heads else 0) or 1)


def _state_space_heads(small: Fields, size: Size) -> Fields:
    """The heads of a Mamba layer must fill its inner width exactly."""
    expand = small.get("mamba_expand") or small.get("expand")
    if not expand:
        return {}
    inner = expand * size.hidden
    sizes = dict.fromkeys(["mamba_d_head", "mamba_head_dim"], inner // HEADS)
    sizes.update(mamba_d_ssm=inner, mamba_headdim=inner // small.get("n_mamba_heads", HEADS))
    if "num_attention_heads" not in small:
        sizes.update(head_dim=inner // HEADS, intermediate_size=inner)
    return {name: value for name, value in sizes.items() if _is_count(small.get(name))}


def _contexts(fields: Fields, size: Size) -> Fields:
    """Context lengths. Rotary scaling reads their ratio, and dynamic scaling starts past them."""
    scalings = list(_scalings(fields))
    originals = [part.get("original_max_position_embeddings") for part in [fields, *scalings]]
    original = next(filter(None, originals), None) if scalings else None
    lengths = {}
    for name, value in fields.items():
        if not (_CONTEXT.fullmatch(name) and _is_count(value)):
            continue
        if original:
            lengths[name] = value * min(original, ORIGINAL_POSITIONS) // original
        else:
            lengths[name] = ORIGINAL_POSITIONS if scalings else size.positions
        window = fields.get("sliding_window") or 0
        if window >= value and not size.every_window:
            lengths["sliding_window"] = window * lengths[name] // value
    return lengths


def _scalings(fields: Fields) -> Iterator[Fields]:
    """Yield the rotary scalings that read a context length. Kinds of layer may each have one."""
    for value in fields.values():
        if isinstance(value, dict) and "model_type" not in value:
            kind = value.get("rope_type") or value.get("type")
            if kind in ("dynamic", "yarn", "longrope", "su", "llama3"):
                yield value
            yield from _scalings(value)


def _with_few_layers(fields: Fields) -> Fields:
    """Keep the first layer of each kind, and renumber the fields that name layers."""
    depth = _first(fields, _DEPTH)
    if not depth:
        return fields
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    numbers = {
        name: value
        for name, value in lists.items()
        if _LAYER_NUMBERS.fullmatch(name) and all(isinstance(item, int) for item in value)
    }
    each = {k: v for k, v in lists.items() if len(v) == depth and k not in numbers}
    overrides = {int(k): v for k, v in (fields.get("per_layer_config") or {}).items()}
    kinds = [
        repr(
            [value[layer] for value in each.values()]
            + [layer in value for value in numbers.values()]
            + [overrides.get(layer)]
        )
        for layer in range(depth)
    ]
    kept = _first_of_each_kind(kinds)
    changes: Fields = {}
    if fields.get("num_kv_shared_layers"):
        # Each of the last layers borrows from an earlier one of its kind.
        kept = _first_of_each_kind([repr(kind) for kind in fields.get("layer_types") or kinds])
        changes["num_kv_shared_layers"] = len(kept)
        kept = kept + kept
    for name, value in fields.items():
        if _DEPTH.fullmatch(name) and _is_count(value):
            changes[name] = len(kept)
        elif name in each:
            changes[name] = [value[layer] for layer in kept]
        elif name in numbers:
            changes[name] = [new for new, layer in enumerate(kept) if layer in value]
        elif name == "per_layer_config" and value:
            changes[name] = {str(n): overrides[k] for n, k in enumerate(kept) if k in overrides}
        elif _LAYER_PERIOD.fullmatch(name) and _is_count(value):
            changes[name] = min(value, len(kept))
        elif _LAYER_OFFSET.fullmatch(name) and _is_count(value):
            changes[name] = min(value, len(kept) - 1)
        elif name == "max_window_layers" and value:
            changes[name] = len(kept) if value >= depth else min(value, len(kept) - 1)
        elif name == "block_types":  # a cycle
            changes[name] = list(dict.fromkeys(value))
        elif name == "attention_types":  # cycles, each with its number of turns
            cycle = value[0][0]
            changes[name] = [[cycle, len(kept) // len(cycle)]]
    return {**fields, **changes}


def _first_of_each_kind(kinds: list[str]) -> list[int]:
    firsts = [kinds.index(kind) for kind in dict.fromkeys(kinds)][:MOST_LAYERS]
    if firsts[-1] >= MOST_LAYERS:
        return firsts
    # Layers keep their numbers where they can, since some releases tell their kinds by number.
    return list(range(len(kinds)))[: max(firsts[-1] + 1, FEWEST_LAYERS)]


def _first(fields: Fields, names: re.Pattern[str]) -> int:
    """The value of the field with the shortest of these names, or 0."""
    found = [name for name in fields if names.fullmatch(name) and _is_count(fields[name])]
    usual = [name for name in found if name in ("num_attention_heads", "num_hidden_layers")]
    return int(fields[min(usual or found, key=len)]) if found else 0


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0
