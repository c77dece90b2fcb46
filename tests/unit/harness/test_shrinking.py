"""A shrunk config keeps whatever changes arithmetic."""

import pytest

from harness import shrinking
from harness.libraries.transformers import config_options, saved_model
from harness.shrinking import ORIGINAL_POSITIONS, WINDOW, Size

ORIGINAL = "original_max_position_embeddings"
LARGE = {
    "model_type": "any",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "vocab_size": 128256,
}


def shrink(size=None, **fields):
    return shrinking.shrink({**LARGE, **fields}, size or Size())


def test_sizes_shrink_and_options_stay():
    options = {"rope_theta": 500000, "tie_word_embeddings": True, "attn_logit_softcapping": 50.0}
    files = {"torch_dtype": "bfloat16", "quantization_config": {"bits": 4}}
    assert shrink(**options, **files, eos_token_id=[128001, 128009], image_token_id=128256) == {
        "model_type": "any",
        "hidden_size": 64,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 64,
        "vocab_size": 97,
        "eos_token_id": 2,
        "image_token_id": 96,
        **options,
    }


@pytest.mark.parametrize(("real", "small"), [(64, 4), (8, 2), (2, 2), (1, 1)])
def test_heads_stay_grouped_as_they_were(real, small):
    assert shrink(num_key_value_heads=real)["num_key_value_heads"] == small


def test_a_head_keeps_its_relation_to_the_width_and_to_the_query_scale():
    assert shrink(head_dim=128)["head_dim"] == 16
    wide = shrink(head_dim=256, query_pre_attn_scalar=128)
    assert (wide["head_dim"], wide["query_pre_attn_scalar"]) == (32, 16)
    assert shrink(Size(hidden=256), head_dim=128)["head_dim"] == 64


@pytest.mark.parametrize("original", [8192, 32768, 131072])
def test_scaling_keeps_its_factor_and_the_ratio_of_the_contexts(original):
    small = shrink(rope_scaling={"type": "yarn", "factor": 4.0, ORIGINAL: original})
    assert small["rope_scaling"] == {"type": "yarn", "factor": 4.0, ORIGINAL: ORIGINAL_POSITIONS}
    assert small["max_position_embeddings"] / ORIGINAL_POSITIONS == 131072 / original


def test_longrope_keeps_a_factor_for_each_rotated_pair():
    scaling = {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": [*range(48)]}
    small = shrink(rope_scaling=scaling, partial_rotary_factor=0.75, **{ORIGINAL: 4096})
    assert small["rope_scaling"]["long_factor"] == [0, 8, 16, 24, 32, 40]
    assert (small[ORIGINAL], small["max_position_embeddings"]) == (40, 32 * 40)


def test_a_partly_rotated_head_still_rotates_whole_pairs():
    factors = [shrink(partial_rotary_factor=f)["partial_rotary_factor"] for f in (0.4, 0.334)]
    assert factors == [0.4, 6 / 16]


def test_inputs_go_past_a_context_only_where_scaling_allows_it():
    length = saved_model.PROMPT + saved_model.NEW
    assert WINDOW < saved_model.SHORT < saved_model.PROMPT < ORIGINAL_POSITIONS < length - 1
    dynamic = shrink(rope_scaling={"type": "dynamic", "factor": 2.0})
    assert dynamic["max_position_embeddings"] < length
    unscaled = shrink(rope_scaling=None, **{ORIGINAL: 131072})
    assert unscaled["max_position_embeddings"] == unscaled[ORIGINAL] > length


def test_a_window_that_never_acted_still_does_not():
    assert shrink(sliding_window=4096)["sliding_window"] == WINDOW
    assert shrink(sliding_window=131072)["sliding_window"] == 64
    assert shrink(Size(every_window=True), sliding_window=131072)["sliding_window"] == WINDOW


def test_each_kind_of_layer_is_kept_with_the_rule_that_chose_it():
    kinds = ["sliding"] * 5 + ["full"]
    far = shrink(num_hidden_layers=12, layer_types=kinds * 2, sliding_window_pattern=6)
    assert (far["layer_types"], far["sliding_window_pattern"]) == (["sliding", "full"], 2)
    near = shrink(num_hidden_layers=8, layer_types=kinds[2:] * 2, sliding_window_pattern=4)
    assert (near["layer_types"], near["sliding_window_pattern"]) == (kinds[2:], 4)
    named = shrink(attn_layer_indices=[9, 18], per_layer_config={"30": {"head_dim": 512}})
    assert (named["num_hidden_layers"], named["attn_layer_indices"]) == (3, [1])
    assert named["per_layer_config"] == {"2": {"head_dim": 16}}
    assert [shrink(max_window_layers=n)["max_window_layers"] for n in (0, 70, 80)] == [0, 1, 2]


def test_experts_are_still_chosen_among_groups():
    experts = {"n_routed_experts": 256, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4}
    small = shrink(**experts, first_k_dense_replace=3)
    assert [small[name] for name in experts] == [4, 2, 2, 1]
    assert small["first_k_dense_replace"] == 1


def test_sizes_left_to_their_defaults_shrink_in_nested_configs_too():
    fields = {"model_type": "outer", "text_config": {"hidden_size": 5376}}
    defaults = {"text_config": {**LARGE, "hidden_act": "silu"}, "vision_config": LARGE}
    small = shrinking.shrink(shrinking.with_default_sizes(fields, defaults), Size())
    sizes = {name: size for name, size in shrink().items() if name != "model_type"}
    assert small == {"model_type": "outer", "text_config": sizes, "vision_config": sizes}


def test_no_option_is_lost_in_shrinking():
    small = [
        repr(shrink(**{"max_position_embeddings": 4096, **config_options.fields(*option)}))
        for option in config_options.OPTIONS
    ]
    assert len(set(small)) == len(small)


@pytest.mark.parametrize(("rows", "window"), [(2048, 4096), (8192, 64), (10**9, 64)])
def test_for_a_job_only_the_inside_shrinks_and_a_window_only_if_real_rows_pass_it(rows, window):
    kept = {"vocab_size": 32000, "eos_token_id": 31999, "max_position_embeddings": 32768}
    kept |= {"torch_dtype": "bfloat16", "vision_config": {"patch_size": 14, "image_size": 336}}
    heads = {"hidden_size": 4096, "num_attention_heads": 32}
    fields = {
        **kept,
        **heads,
        "sliding_window": 4096,
        "rope_scaling": {"mrope_section": [16, 24, 24]},
    }
    small = shrinking.shrink(fields, shrinking.Size(positions=rows, keeps_inputs=True, window=64))
    assert {name: small[name] for name in kept} == kept
    assert (small["sliding_window"], small["rope_scaling"]) == (
        window,
        {"mrope_section": [2, 3, 3]},
    )
    assert shrinking.is_small(small) and not shrinking.is_small(fields)
