"""Reads and validates DeepSpeed's and accelerate's config files, before any release is run."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import hjson
import yaml
from pydantic import BaseModel, ValidationError

from driftbisect.util.errors import UsageError
from driftbisect.util.validation import first_problem

MOST_BYTES = 1_000_000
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


class _Switch(BaseModel, strict=True):
    enabled: bool | Literal["auto"] = False


class _Zero(BaseModel, strict=True):
    stage: Literal[0, 1, 2, 3, "auto"] = 0
    offload_optimizer: Contents | None = None


class _DeepSpeed(BaseModel, strict=True):
    """The parts of a DeepSpeed file that the checks read. DeepSpeed validates the rest."""

    zero_optimization: _Zero = _Zero()
    bf16: _Switch = _Switch()
    fp16: _Switch = _Switch()
    torch_autocast: _Switch = _Switch()
    hybrid_engine: _Switch = _Switch()


def by_label(files: Iterable[Path]) -> dict[str, Path]:
    """Return the files by their labels in case ids. Of two with one name, the later counts."""
    return {re.sub(r"[^\w.-]", "_", file.name): file for file in files}


def deepspeed(file: Path) -> Contents:
    """Return the contents of a DeepSpeed file. As in DeepSpeed, it may be JSON or Hjson."""
    contents = parse_json(file)
    if not isinstance(contents, dict):
        raise UsageError(f"{file} is not a DeepSpeed config: it must hold one JSON object.")
    if "bfloat16" in contents:  # the section's older name
        contents.setdefault("bf16", contents.pop("bfloat16"))
    try:
        _DeepSpeed.model_validate(contents)
    except ValidationError as error:
        raise UsageError(f"{file}: {first_problem(error)}") from None
    return contents


def most_like(config: dict[str, Any]) -> str:
    """Return the name of the bundled DeepSpeed file with this config's ZeRO stage and offload."""
    zero = config.get("zero_optimization") or {}
    offloads = (zero.get("offload_optimizer") or {}).get("device") in ("cpu", "nvme")
    return f"zero{zero.get('stage', 0)}{'_offload' if offloads else ''}.json"


def deepspeed_or_problem(file: Path) -> Contents:
    """Read a file that was found in a folder, and that may have nothing to do with this run.

    If it is broken, return only the reason, with which the harness skips that file's own cases.
    """
    try:
        return deepspeed(file)
    except UsageError as error:
        return {"unreadable": str(error)}


def accelerate(file: Path) -> Contents:
    """Return what the accelerator and fsdp checks need from a file that `accelerate config` wrote.

    The name of a DeepSpeed file is replaced with that file's contents. "not_applied" lists the
    settings that the check cannot apply, and with which it therefore must not pass.
    """
    contents = parse_yaml(file)
    if not isinstance(contents, dict) or "distributed_type" not in contents:
        raise UsageError(f"{file} has no distributed_type, so it is not from `accelerate config`.")
    kind = str(contents.pop("distributed_type") or "NO").upper()  # YAML reads a bare NO as false
    if kind not in _DISTRIBUTED_TYPES:
        covered = ", ".join(_DISTRIBUTED_TYPES)
        raise UsageError(f"{file}: the checks cover {covered}, and not {kind}.")

    section = contents.pop("deepspeed_config", None)
    if kind != "DEEPSPEED":
        section = {}
    elif not isinstance(section, dict) or not section:
        raise UsageError(f"{file} asks for DeepSpeed, but has no deepspeed_config section.")

    fsdp = contents.pop("fsdp_config", None)
    fsdp = _fsdp_section(file, fsdp) if kind == "FSDP" else {}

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
        "deepspeed_config": _applied_part(file, section) if section else {},
        "not_applied": not_applied,
        **({"fsdp_config": {k: v for k, v in fsdp.items() if k in applied}} if fsdp else {}),
    }


def _fsdp_section(file: Path, section: object) -> Contents:
    """Return the keys of the fsdp_config section that have a value, as accelerate reads them."""
    if not isinstance(section, dict) or not section:
        raise UsageError(f"{file} asks for FSDP, but has no fsdp_config section.")
    found: Contents = {}
    for name, value in section.items():
        key = f"fsdp_{str(name).removeprefix('fsdp_')}"
        if key in _APPLIED_FSDP and not isinstance(value, str | int | None):
            raise UsageError(f"{file}: {name} must be a word, a whole number, true or false.")
        if value is not None:
            found[key] = {"true": True, "false": False}.get(str(value).lower(), value)
    version = str(found.get("fsdp_version", 1))
    if version not in ("1", "2"):
        raise UsageError(f"{file}: fsdp_version must be 1 or 2, and not {version}.")
    return {**found, "fsdp_version": int(version)}


def _applied_part(file: Path, section: Contents) -> Contents:
    """Return the keys of the deepspeed_config section that the check applies."""
    applied = {key: section[key] for key in _APPLIED if isinstance(section.get(key), str | int)}
    stage = str(applied.get("zero_stage", 2))  # accelerate's default. It also takes "2".
    applied["zero_stage"] = int(stage) if stage.isdecimal() else stage
    if name := applied.pop("deepspeed_config_file", None):
        named = Path(str(name))
        # accelerate looks in the current folder.
        config = deepspeed(named if named.exists() else file.parent / named)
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


def parse_json(file: Path) -> Any:
    """Return what a JSON or Hjson file holds, or None if it is empty."""
    data = read_bytes(file)
    try:
        text = data.decode(json.detect_encoding(data))
        return hjson.loads(text, object_pairs_hook=_without_repeats) if text.strip() else None
    except IndexError:  # how hjson reports it
        raise UsageError(f"{file} is not valid JSON: a comment or a text never ends.") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON or Hjson: {error}.") from None


def parse_yaml(file: Path) -> Any:
    try:
        return yaml.safe_load(read_bytes(file))
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from None


def read_bytes(file: Path) -> bytes:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is over 1 MB, too large for a config file.")
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Contents:
    """Build a JSON object, and refuse a repeated key as DeepSpeed does."""
    if repeated := [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]:
        raise ValueError(f"the key '{repeated[0]}' comes twice")
    return dict(pairs)
