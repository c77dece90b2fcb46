"""Reads a file that `accelerate config` wrote, and says how a team with that file trains."""

from __future__ import annotations

import re
from typing import Any

from ..deepspeed import config_file as deepspeed_file
from ..library import BadConfig, Traits

Contents = dict[str, Any]
_DISTRIBUTED_TYPES = ("NO", "MULTI_CPU", "MULTI_GPU", "DEEPSPEED", "FSDP")

# The keys of accelerate's deepspeed_config section that the accelerator check applies.
_APPLIED = (
    "deepspeed_config_file",
    "offload_optimizer_device",
    "offload_optimizer_nvme_path",
    "offload_param_device",
    "offload_param_nvme_path",
    "zero3_init_flag",
    "zero_stage",
)
# The keys of its fsdp_config section that the fsdp check applies.
_APPLIED_FSDP = (
    "fsdp_activation_checkpointing",
    "fsdp_auto_wrap_policy",
    "fsdp_backward_prefetch",
    "fsdp_backward_prefetch_policy",
    "fsdp_cpu_ram_efficient_loading",
    "fsdp_forward_prefetch",
    "fsdp_min_num_params",
    "fsdp_offload_params",
    "fsdp_reshard_after_forward",
    "fsdp_sharding_strategy",
    "fsdp_state_dict_type",
    "fsdp_sync_module_states",
    "fsdp_transformer_layer_cls_to_wrap",
    "fsdp_use_orig_params",
    "fsdp_version",
)
# The keys that each case sets for itself, and those that say where and how processes start or what
# they save. Any other key that is switched on may change the arithmetic, also one that is new.
_NO_EFFECT_ON_A_CASE = re.compile(
    r"gradient_accumulation_steps|gradient_clipping|num_processes|num_machines|use_cpu|gpu_ids"
    r"|compute_environment|debug|machine_rank|main_process_\w+|main_training_function"
    r"|rdzv_\w+|same_network|enable_cpu_affinity|num_cpu_threads_per_process|mpirun_config"
    r"|tpu_\w+|downcast_bf16|commands|command_file|zero3_save_16bit_model"
    r"|deepspeed_(hostfile|multinode_launcher|exclusion_filter|inclusion_filter)"
)


def read(contents: Any) -> Contents:
    """Return what the accelerator and fsdp checks need from a file that `accelerate config` wrote.

    "not_applied" lists the settings that the checks cannot apply, and so must not pass with.
    """
    if not isinstance(contents, dict) or contents.get("distributed_type") is None:
        raise BadConfig("it has no distributed_type, so it is not from `accelerate config`.")
    kind = str(contents.pop("distributed_type") or "NO").upper()  # YAML reads a bare NO as false
    if kind not in _DISTRIBUTED_TYPES:
        covered = ", ".join(_DISTRIBUTED_TYPES)
        raise BadConfig(f"the checks cover {covered}, and not {kind}.")

    section = contents.pop("deepspeed_config", None)
    if kind != "DEEPSPEED":
        section = {}
    elif not isinstance(section, dict) or not section:
        raise BadConfig("it asks for DeepSpeed, but has no deepspeed_config section.")

    fsdp = contents.pop("fsdp_config", None)
    fsdp = _fsdp_section(fsdp) if kind == "FSDP" else {}

    states_precision = "mixed_precision" in contents or "fp16" in contents
    precision = str(contents.pop("mixed_precision", None) or "no").lower()
    if contents.pop("fp16", False):  # how the oldest files ask for it
        precision = "fp16"
    given = {**contents, **section, **fsdp}
    applied = {*_APPLIED, *_APPLIED_FSDP} - contents.keys()
    not_applied = _switched_on({key: value for key, value in given.items() if key not in applied})
    if precision not in ("no", "fp16", "bf16"):
        not_applied.insert(0, f"mixed_precision: {precision}")
    return {
        "mixed_precision": precision,
        "deepspeed_config": _applied_part(section) if section else {},
        "not_applied": not_applied,
        # Only `traits` reads these. What the file leaves open, the training script decides.
        "states_precision": states_precision,
        "gradient_clipping": section.get("gradient_clipping", "auto"),
        **({"fsdp_config": {k: v for k, v in fsdp.items() if k in applied}} if fsdp else {}),
    }


def traits(file: Contents) -> Traits:
    """`file` is as `read` returns it."""
    section = file["deepspeed_config"]
    if not section:
        fsdp = [file["fsdp_config"]["fsdp_version"]] if "fsdp_config" in file else []
        return {"unused": ["deepspeed"], "fsdp": fsdp}
    return {**deepspeed_file.traits(deepspeed_config(file)), "uses": ["deepspeed"]}


def deepspeed_config(file: Contents) -> Contents:
    """Return what accelerate gives DeepSpeed. `file` is as `read` returns it."""
    section, precision = file["deepspeed_config"], file["mixed_precision"]
    if "deepspeed_config_file" in section:
        return dict(section["deepspeed_config_file"])
    zero: Contents = {"stage": section["zero_stage"], "reduce_bucket_size": "auto"}
    for name in ("offload_optimizer", "offload_param"):
        zero[name] = {"device": section.get(f"{name}_device", "none")}
        if f"{name}_nvme_path" in section:
            zero[name]["nvme_path"] = section[f"{name}_nvme_path"]
    is_open = not file["states_precision"] or precision not in ("no", "fp16", "bf16")
    halves = {h: {"enabled": "auto" if is_open else h == precision} for h in ("fp16", "bf16")}
    return {"zero_optimization": zero, "gradient_clipping": file["gradient_clipping"], **halves}


def _fsdp_section(section: object) -> Contents:
    """Return the keys of the fsdp_config section that have a value, as accelerate reads them."""
    if not isinstance(section, dict) or not section:
        raise BadConfig("it asks for FSDP, but has no fsdp_config section.")
    found: Contents = {}
    for name, value in section.items():
        key = f"fsdp_{str(name).removeprefix('fsdp_')}"
        if key in _APPLIED_FSDP and not isinstance(value, (str, int, type(None))):
            raise BadConfig(f"{name} must be a word, a whole number, true or false.")
        if value is not None:
            found[key] = {"true": True, "false": False}.get(str(value).lower(), value)
    version = str(found.get("fsdp_version", 1))
    if version not in ("1", "2"):
        raise BadConfig(f"fsdp_version must be 1 or 2, and not {version}.")
    return {**found, "fsdp_version": int(version)}


def _applied_part(section: Contents) -> Contents:
    """Return the keys of the deepspeed_config section that the check applies."""
    applied = {key: section[key] for key in _APPLIED if isinstance(section.get(key), (str, int))}
    applied.pop("deepspeed_config_file", None)  # still a name only where it is empty
    stage = str(applied.get("zero_stage", 2))  # accelerate's default. It also takes "2".
    applied["zero_stage"] = int(stage) if stage.isdecimal() else stage
    # The name of the file has been replaced with its contents, as library.toml asks.
    config = section.get("deepspeed_config_file")
    if isinstance(config, dict):
        try:
            config = deepspeed_file.read(config)
        except BadConfig as error:
            raise BadConfig(f"in its deepspeed_config_file, {error}") from None
        if "unreadable" in config:
            raise BadConfig(config["unreadable"])
        _fill_as_accelerate_does(config.get("zero_optimization", {}), applied)
        applied["deepspeed_config_file"] = config
    return applied


def _fill_as_accelerate_does(zero: Contents, section: Contents) -> None:
    """Replace an "auto" stage or offload device with the value in accelerate's own section."""
    if zero.get("stage") == "auto":
        zero["stage"] = section["zero_stage"]
    for name in ("offload_optimizer", "offload_param"):
        offload = zero.get(name)
        if isinstance(offload, dict) and offload.get("device") == "auto":
            offload["device"] = section.get(f"{name}_device", "none")


def _switched_on(settings: Contents) -> list[str]:
    """Return the keys that may change the arithmetic and are not switched off."""
    return [
        str(key)
        for key, value in settings.items()
        if not _NO_EFFECT_ON_A_CASE.fullmatch(str(key)) and not _is_off(value)
    ]


def _is_off(value: object) -> bool:
    if isinstance(value, dict):
        if "dynamo_backend" in value:  # without a backend, the rest of its section does nothing
            return _is_off(value["dynamo_backend"])
        return not any(value.values())
    return not value or str(value).lower() in ("no", "none")
