"""The user's own files and models, as far as they go without a stack."""

import json

import pytest

ZERO = {"bf16": {"enabled": True}, "zero_optimization": {"stage": 2}}


def listed(run):
    assert run.code == 0
    return [line.split()[0] for line in run.stdout.splitlines()]


def test_list_needs_no_index_and_builds_nothing(tool, index, tmp_path):
    index.status = 503
    assert "zero[stage3,bf16,adamw,accum4,ranks8]" in listed(tool("list", "--ranks", 8))
    assert not (tmp_path / "my cache" / "environments").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_named_file_brings_its_own_cases(tool, encoding):
    (tool.folder / "my, file.json").write_text(json.dumps(ZERO, indent=2), encoding, newline="\r\n")
    assert listed(tool("list", "--ds-config", "my, file.json")) == [
        "trainer[my__file.json,bf16,accum2,ranks2,recipe]",
        "zero[my__file.json,bf16,accum4,ranks2]",
    ]


def test_a_dropped_file_is_checked_with_no_code(tool):
    tool.write("ds_configs/ours.json", json.dumps(ZERO))
    assert "zero[ours.json,bf16,accum4,ranks2]" in listed(tool("list", "-k", "ours"))


def test_an_accelerate_file_leads_to_its_deepspeed_file(tool):
    tool.write("configs/zero.json", json.dumps(ZERO))
    text = "distributed_type: DEEPSPEED\ndeepspeed_config:\n  deepspeed_config_file: zero.json"
    file = tool.write("configs/a.yaml", text)
    assert "accelerator[a.yaml,bf16,accum4,ranks2]" in listed(
        tool("list", "--accelerate-config", file)
    )


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--ds-config", '{"bf16": {}', "not valid JSON"),
        ("--ds-config", '{"bf16": {}, "bf16": {}}', "'bf16' comes twice"),
        ("--ds-config", "[]", "one JSON object"),
        ("--ds-config", '{"zero_optimization": {"stage": 4}}', "zero_optimization.stage"),
        ("--ds-config", " " * 1_000_001, "over 1 MB"),
        ("--accelerate-config", "a: [", "not valid YAML"),
        ("--accelerate-config", "lr: 1", "no distributed_type"),
        ("--accelerate-config", "distributed_type: XLA", "and not XLA"),
        ("--accelerate-config", "distributed_type: FSDP", "no fsdp_config section"),
        ("--model", "", "no config.json"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_and_no_release_is_run(tool, option, text, cause):
    tool.write("mine.cfg", text)
    run = tool("bisect", "deepspeed", "1.0", "1.1", option, "mine.cfg")
    assert (run.code, "mine.cfg" in run.stderr, cause in run.stderr) == (2, True, True)


def test_a_model_too_large_for_the_machine_is_offered_fewer_layers(tool):
    tool.write("big/config.json", '{"model_type": "llama", "num_hidden_layers": 80}')
    with (tool.folder / "big/model.safetensors").open("wb") as sparse:
        sparse.truncate(10**12)
    refused = tool("list", "--model", "big")
    assert (refused.code, "Add --layers 2" in refused.stderr) == (2, True)
    assert "attention[model,cache]" in listed(tool("list", "--model", "big", "--layers", 2))


def test_a_name_that_is_no_model_is_a_usage_error(tool):
    run = tool("check", "--model", "./no/such/folder")
    assert (run.code, "./no/such/folder is neither a folder nor a model" in run.stderr) == (2, True)
