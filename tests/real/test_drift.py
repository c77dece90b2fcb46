"""The checks drift and defaults on real releases."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from driftbisect.cache import traces
from driftbisect.workloads.checks.trace_distance import distance
from support.stack import SHARED

pytestmark = pytest.mark.real

ALL = {"logits", "loss", "gradients", "padded logits", "eager logits", "decoding"}


def moved(old, new):
    """Return the names of the quantities that moved between the traces of two results."""
    old, new = (traces.read(traces.location(result["trace"])) for result in (old, new))
    assert [quantity.name for quantity, _ in new.quantities] == [q.name for q, _ in old.quantities]
    assert all(quantity.limit < 1e-4 for quantity, _ in new.quantities)
    return {
        each[0].name
        for each in old.quantities
        if distance(replace(old, quantities=[each]), new).ratio > 1
    }


def test_each_planted_change_moves_what_it_reaches_and_nothing_else(real):
    real.write("version_matrix.toml", f"checks = ['{Path(__file__).with_name('planted')}']")
    results = real("check", "deepspeed==0.14.1", "-k", "altered", *SHARED).by_case
    assert {result["outcome"] for result in results.values()} == {"pass"}
    found = {}
    for case, result in results.items():
        what, change = case.removesuffix("]").split(",")
        found[change] = moved(results[f"{what},none]"], result)
    assert found == {
        "none": set(),
        "fused_and_renamed": set(),
        "lost_weight": ALL,
        "ignored_scaling": ALL,
        "wider_window": {"eager logits"},  # this release's default attention ignores windows
        "scaled_gradient": {"gradients"},
        "shifted_when_cached": {"decoding"},
        "visible_padding": {"eager logits"},
        "other_alpha": {"logits", "merged logits", "gradients", "decoding"},
        "nothing_merged": {"merged logits"},
        "stripped_text": {"token ids", "decoded text", "offsets", "chat"},
    }


def test_a_changed_default_moves_the_steps(real):
    real.write("version_matrix.toml", f"checks = ['{Path(__file__).with_name('planted')}']")
    results = real("check", "deepspeed==0.14.1", "-k", "other_defaults", *SHARED).by_case
    usual, again, changed = (
        traces.read(traces.location(results[f"other_defaults[trainer,{fault}]"]["trace"]))
        for fault in ("none", "again", "beta2")
    )
    assert distance(usual, again).ratio <= 1 < distance(usual, changed).ratio


def test_a_stored_case_finds_its_saved_files_whatever_else_is_selected(real):
    stack = "torch==2.2.2\nnumpy==1.26.4\ntransformers==4.39.3\naccelerate==0.29.3\n"
    real.write("old.txt", f"{stack}six==1.15.0")
    real.write("new.txt", f"{stack}six==1.16.0")
    assert real("check", "--from", "old.txt", "-k", "drift[llama]", "--device=cpu").code == 0
    cases = "drift[llama] or defaults[trainer]"
    run = real("compare", "old.txt", "new.txt", "-k", cases, "--device=cpu")
    assert run.stdout.startswith("SAFE: no difference in 2 cases")


@pytest.mark.slow
def test_a_70b_folder_without_weights_is_checked_small_and_repeats_exactly(real):
    fields = {"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672}
    fields |= {"num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8}
    real.write("large/config.json", json.dumps(fields))
    words = {"type": "WordLevel", "vocab": {"?": 0, "the": 1, "model": 2}, "unk_token": "?"}
    tokenizer = {"model": words, "pre_tokenizer": {"type": "Whitespace"}, "added_tokens": []}
    real.write("large/tokenizer.json", json.dumps(tokenizer))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "?"}
    real.write("large/tokenizer_config.json", json.dumps(config))

    def traces_with(seed):
        options = ["-k", "drift", "--model", "large", "--seed", seed, *SHARED]
        results = real("check", "deepspeed==0.14.1", *options).by_case
        ran = {case: result for case, result in results.items() if result["outcome"] != "skip"}
        assert {result["outcome"] for result in ran.values()} == {"pass"}
        assert {"drift[model]", "drift[lora,model]", "drift[model,classes]"} < ran.keys()
        # A trace file is named after its contents.
        return {case: result["trace"] for case, result in ran.items()}

    first, again, other_seed = map(traces_with, (3, 3, 4))
    assert first == again
    assert [case for case in first if first[case] == other_seed[case]] == ["drift[tokenizer,model]"]


@pytest.mark.slow
def test_a_change_that_moves_plain_pytorch_too_is_blamed_on_its_release(real):
    """4.51.0 takes YaRN's factor from the ratio of two context lengths, and not from the config."""
    cases = "drift[llama] or drift[llama,linear] or drift[llama,yarn]"
    # Without accelerate, 4.51.0 loads no model at all.
    stack = ["--with=torch==2.5.1", "--with=accelerate", "--device", "cpu", "--rerun"]
    run = real("bisect", "transformers", "4.50.3", "4.51.0", "-k", cases, *stack)
    assert run.findings == [("transformers", "change", "4.50.3", "4.51.0")]
    assert run.report["findings"][0]["cases"] == ["drift[llama,yarn]"]
