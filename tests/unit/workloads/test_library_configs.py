from functools import partial

import pytest

from driftbisect.util.errors import UsageError
from driftbisect.workloads.checks.library_configs import Reader
from harness import ds_config, training
from harness.libraries import BadConfig, registry

# What `accelerate config` writes whatever the answers are.
USUAL = """compute_environment: LOCAL_MACHINE
debug: false
downcast_bf16: 'no'
enable_cpu_affinity: true
fsdp_config: {}
machine_rank: 0
main_training_function: main
num_machines: 1
num_processes: 8
rdzv_backend: static
same_network: true
tpu_env: []
use_cpu: false
"""


def read(library, file):
    """Does what `Reader.read` does, without starting the harness."""
    config = Reader().parse(library, file)
    config.require_usable()
    return registry()[library].read_config(config.contents)


deepspeed, accelerate = partial(read, "deepspeed"), partial(read, "accelerate")


@pytest.fixture
def write(tmp_path):
    def write(text, name="mine"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_a_deepspeed_file_may_be_hjson(write):
    file = write('{\n  // ours\n  zero_optimization: {"stage": 2,}, # why\n  /* a */ "b": 5e5,\n}')
    assert deepspeed(file) == {"zero_optimization": {"stage": 2}, "b": 500_000}


def test_a_broken_deepspeed_file_is_refused_by_name_and_stops_no_other(write):
    texts = ["", "words", '{"a": 1', '{"a": 1 /* open', '{"a": 1e999}', '{"bf16": true}', "{}"]
    files = [write(text, f"mine{number}") for number, text in enumerate(texts)]
    *broken, sound = Reader().read(("deepspeed", file) for file in files)
    for config in broken:
        assert config.problem.startswith(str(config.file))
        assert config.contents == {"unreadable": config.problem}
    assert (sound.problem, sound.contents, sound.most_like) == (None, {}, "zero0.json")


@pytest.mark.parametrize(
    ("name", "text", "library"),
    [
        ("a.json", '{"zero_optimization": {}}', "deepspeed"),
        ("a.cfg", '{"train_batch_size": 8, "optimizer": {"type": "Adam"}}', "deepspeed"),
        ("a.json", '{"zero_optimization": ', "deepspeed"),
        ("a.json", '{"distributed_type": "NO", "fp16": true}', "accelerate"),
        ("a.yaml", "distributed_type: 'NO'", "accelerate"),
        ("a.json", '{"train_batch_size": 8, "fp16": true, "enabled": 1}', None),
        ("a.yaml", "launcher:\n  distributed_type: MULTI_GPU", None),
    ],
)
def test_a_file_is_recognised_by_its_keys(write, name, text, library):
    assert Reader().library_of(write(text, name)) == library


def test_a_yaml_file_may_hold_dates_but_not_itself(write):
    assert accelerate(write("distributed_type: 'NO'\nday: 2026-01-01"))["not_applied"] == ["day"]
    with pytest.raises(UsageError, match="repeats its own parts"):
        accelerate(write("distributed_type: 'NO'\nloop: &loop [*loop]"))


def test_a_missing_deepspeed_file_matters_only_where_deepspeed_is_used(write):
    section = "deepspeed_config: {deepspeed_config_file: gone.json}"
    assert accelerate(write(f"distributed_type: MULTI_GPU\n{section}"))["deepspeed_config"] == {}
    with pytest.raises(BadConfig, match=r"Cannot read .*gone\.json"):
        accelerate(write(f"distributed_type: DEEPSPEED\n{section}"))


@pytest.mark.parametrize(
    ("extra", "not_applied"),
    [
        ("mixed_precision: no", []),
        ("dynamo_config: {dynamo_backend: 'NO', dynamo_mode: default}", []),
        ("ipex_config: {ipex: false}", []),
        ("dynamo_config: {dynamo_backend: INDUCTOR}", ["dynamo_config"]),
        ("mixed_precision: fp8\nfp8_config: {backend: TE}", ["mixed_precision: fp8", "fp8_config"]),
        ("a_key_of_next_year: 2", ["a_key_of_next_year"]),
    ],
)
def test_an_accelerate_setting_is_applied_or_named(write, extra, not_applied):
    file = write(f"{USUAL}distributed_type: MULTI_GPU\n{extra}")
    assert accelerate(file)["not_applied"] == not_applied


def test_accelerate_fills_in_its_deepspeed_file(write):
    write('{"zero_optimization": {"stage": "auto", "offload_param": {"device": "auto"}}}', "z.json")
    section = (
        "{deepspeed_config_file: z.json, zero_stage: 3, zero3_init_flag: true, "
        "offload_param_device: cpu, gradient_clipping: 1.0, deepspeed_moe_layer_cls_names: Block}"
    )
    found = accelerate(write(f"distributed_type: DEEPSPEED\ndeepspeed_config: {section}"))
    assert found["not_applied"] == ["deepspeed_moe_layer_cls_names"]
    assert found["deepspeed_config"]["zero3_init_flag"] is True
    assert found["deepspeed_config"]["deepspeed_config_file"] == {
        "zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}
    }


def test_an_fsdp_section_is_read_as_accelerate_reads_it(write):
    section = (
        "{fsdp_version: '2', offload_params: 'False', fsdp_backward_prefetch: null, "
        "fsdp_auto_wrap_policy: NO_WRAP, fsdp_ignored_modules: lm_head}"
    )
    file = write(f"distributed_type: FSDP\nfsdp_config: {section}\nparallelism_config: {{tp: 2}}")
    found = accelerate(file)
    assert found["not_applied"] == ["parallelism_config", "fsdp_ignored_modules"]
    assert found["fsdp_config"] == {
        "fsdp_version": 2,
        "fsdp_offload_params": False,
        "fsdp_auto_wrap_policy": "NO_WRAP",
    }


def test_an_fsdp_section_counts_only_where_the_file_asks_for_fsdp(write):
    file = write("distributed_type: MULTI_GPU\nfsdp_config: {fsdp_version: 2}")
    assert accelerate(file) == accelerate(write("distributed_type: MULTI_GPU"))


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("{fsdp_version: 3}", "must be 1 or 2"),
        ("{fsdp_min_num_params: [1]}", "fsdp_min_num_params must be"),
        ("[]", "no fsdp_config section"),
    ],
)
def test_a_bad_fsdp_section_is_refused(write, section, cause):
    with pytest.raises(BadConfig, match=cause):
        accelerate(write(f"distributed_type: FSDP\nfsdp_config: {section}"))


AUTOCAST = {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}


@pytest.mark.parametrize(
    ("config", "dtype", "weights", "coarsest"),
    [
        ({}, "fp32", "fp32", "fp32"),
        ({"communication_data_type": "FP16"}, "fp32", "fp32", "fp16"),
        ({"communication_data_type": "fp32", "bf16": {"enabled": True}}, "bf16", "bf16", "bf16"),
        ({"communication_data_type": "bf16", "fp16": {"enabled": True}}, "fp16", "fp16", "bf16"),
        ({"data_types": {"grad_accum_dtype": "bf16"}}, "fp32", "fp32", "bf16"),
        ({**AUTOCAST, "bf16": {"enabled": "auto"}}, "bf16", "fp32", "bf16"),
        ({"torch_autocast": {"enabled": False, "dtype": "bfloat16"}}, "fp32", "fp32", "fp32"),
    ],
)
def test_a_deepspeed_file_is_judged_at_its_own_precision(config, dtype, weights, coarsest):
    assert ds_config.dtypes(config) == [dtype]
    assert ds_config.coarsest_dtype(config, dtype) == coarsest
    filled = ds_config.for_plan(config, training.Plan(dtype, "sgd", accum=1, ranks=1))
    assert ds_config.weights_dtype(config, dtype) == weights
    assert [filled[half]["enabled"] for half in ("bf16", "fp16")] == [
        weights == "bf16",
        weights == "fp16",
    ]


def test_a_stage_in_quotes_is_the_same_stage(write):
    file = write("distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: '3'}")
    assert accelerate(file)["deepspeed_config"] == {"zero_stage": 3}
