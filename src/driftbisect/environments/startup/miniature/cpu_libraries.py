"""On a CPU, has each option of transformers or accelerate that needs a GPU give way."""

from __future__ import annotations

import importlib
import os
import re
from typing import Any

from ..patching import Function, after_import, wrap, wrap_on_import
from .reporting import gave_way

# Each switch of TrainingArguments or a subclass, with the package behind it.
_SWITCHES = {
    "tf32": "",
    "torch_compile": "triton",
    "use_liger_kernel": "liger-kernel",
    "use_liger_loss": "liger-kernel",
    "use_vllm": "vllm",
    "activation_offloading": "",
}
_GPU_OPTIMIZER = re.compile(r"paged_|\dbit|bnb|apex")


def install() -> None:
    wrap_on_import("transformers.utils.import_utils", "is_torch_bf16_gpu_available", lambda _: True)
    after_import("transformers.training_args", _adapt_arguments)
    after_import("transformers.modeling_utils", _adapt_models)
    after_import("accelerate.state", _adapt_accelerate)
    for name in ("transformers.integrations.fsdp", "transformers.modeling_utils"):
        after_import(name, _read_weights_on_every_rank)
    wrap_on_import(
        "accelerate.utils.dataclasses", "FullyShardedDataParallelPlugin.__post_init__", _plan_fsdp
    )
    after_import("liger_kernel.transformers.monkey_patch", _apply_no_liger)
    after_import("bitsandbytes.optim", _use_plain_optimizers)


def _adapt_arguments(module: Any) -> None:
    def check(usual: Function, arguments: Any) -> None:
        settings = vars(arguments)
        for name in filter(settings.get, _SWITCHES):
            gave_way(name, True, False, _SWITCHES[name])
            settings[name] = False
        optimizer = getattr(arguments.optim, "value", arguments.optim)
        if _GPU_OPTIMIZER.search(optimizer):
            gave_way(
                "optim", optimizer, "adamw_torch", "apex" if "apex" in optimizer else "bitsandbytes"
            )
            settings.update(optim="adamw_torch", optim_args=None)
        if arguments.fp16 and not (arguments.deepspeed or _uses_deepspeed()):
            gave_way("mixed precision", "fp16", "bf16")
            settings.update(fp16=False, bf16=True)
        if settings.get("ddp_backend") == "nccl":
            settings["ddp_backend"] = None
        usual(arguments)

    wrap(module.TrainingArguments, "__post_init__", check)


def _uses_deepspeed() -> bool:
    """It scales the loss by itself, which torch does only on a GPU."""
    return os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true"


def _adapt_models(modeling: Any) -> None:
    def load(usual: Function, cls: Any, *arguments: Any, **options: Any) -> Any:
        if options.pop("use_flash_attention_2", False):
            options["attn_implementation"] = "flash_attention_2"
        if "attn_implementation" in options:
            options["attn_implementation"] = _attention(options["attn_implementation"], cls)
        for given in (*arguments, options.get("config")):
            _adapt_config(given, cls)
        quantized = [
            options.pop(name, None)
            for name in ("quantization_config", "load_in_4bit", "load_in_8bit")
        ]
        if any(quantized):
            method = getattr(quantized[0], "quant_method", "bitsandbytes")
            method = getattr(method, "value", method)
            gave_way("quantized weights", method, "plain weights", method)
        if options.pop("device_map", None) not in (None, "cpu"):
            gave_way("device", "cuda", "cpu")
        return usual(cls, *arguments, **options)

    def build(usual: Function, model: Any, config: Any, *arguments: Any, **options: Any) -> None:
        _adapt_config(config, model)
        usual(model, config, *arguments, **options)

    wrap(modeling.PreTrainedModel, "from_pretrained", load)
    wrap(modeling.PreTrainedModel, "_from_config", load)
    wrap(modeling.PreTrainedModel, "__init__", build)


def _adapt_config(config: Any, model: Any) -> None:
    asked = getattr(config, "_attn_implementation", None)
    if (nearest := _attention(asked, model)) != asked:
        config._attn_implementation = nearest


def _attention(asked: Any, model: Any) -> Any:
    if not (isinstance(asked, str) and re.search(r"flash|flex|/", asked)):
        return asked
    nearest = "sdpa" if getattr(model, "_supports_sdpa", False) else "eager"
    gave_way("attn_implementation", asked, nearest, "kernels" if "/" in asked else "")
    return nearest


def _adapt_accelerate(state: Any) -> None:
    def choose_backend(
        usual: Function, own: Any, cpu: bool = False, *rest: Any, **options: Any
    ) -> Any:
        """Take the CPU ranks for GPUs. It would otherwise drop DDP, DeepSpeed or FSDP."""
        if "LOCAL_RANK" not in os.environ or cpu:
            return usual(own, cpu, *rest, **options)
        gave_way("backend", "nccl", "gloo")
        return "gloo", state.DistributedType.MULTI_GPU

    def start(
        usual: Function, own: Any, mixed_precision: Any = None, *rest: Any, **options: Any
    ) -> None:
        asked = mixed_precision or os.environ.get("ACCELERATE_MIXED_PRECISION")
        if asked == "fp8" or (asked == "fp16" and not _uses_deepspeed()):
            gave_way("mixed precision", asked, "bf16")
            mixed_precision = "bf16"
        usual(own, mixed_precision, *rest, **options)

    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    wrap(state.PartialState, "_prepare_backend", choose_backend)
    wrap(state.AcceleratorState, "__init__", start)


def _read_weights_on_every_rank(modeling: Any) -> None:
    """FSDP1 can hand the first rank's weights to the others only on GPUs."""

    def is_enabled(usual: Function) -> bool:
        if not usual() or os.environ.get("FSDP_VERSION") == "2":
            return bool(usual())
        gave_way("FSDP's cpu_ram_efficient_loading", True, False)
        return False

    wrap(modeling, "is_fsdp_enabled", is_enabled)


def _plan_fsdp(usual: Function, plugin: Any) -> None:
    if str(getattr(plugin, "fsdp_version", None) or os.environ.get("FSDP_VERSION", 1)) == "1":
        if plugin.sync_module_states or os.environ.get("FSDP_SYNC_MODULE_STATES") == "true":
            gave_way("FSDP's sync_module_states", True, False)
        plugin.sync_module_states = plugin.cpu_ram_efficient_loading = False
    usual(plugin)


def _apply_no_liger(module: Any) -> None:
    for name in [name for name in vars(module) if "apply_liger_kernel" in name]:
        wrap(
            module, name, lambda *_, **__: gave_way("Liger's kernels", "on", "off", "liger-kernel")
        )


def _use_plain_optimizers(module: Any) -> None:
    plain = importlib.import_module("torch.optim")

    def build(name: str, parameters: Any, *arguments: Any, **options: Any) -> Any:
        nearest = "AdamW" if "AdamW" in name else "Adam"
        gave_way("optimizer", name, f"torch's {nearest}", "bitsandbytes")
        known = {
            key: options[key] for key in ("lr", "betas", "eps", "weight_decay") if key in options
        }
        return getattr(plain, nearest)(parameters, *arguments[:4], **known)

    for name in [name for name in vars(module) if re.fullmatch(r"(Paged)?AdamW?(\d+bit)?", name)]:
        wrap(module, name, lambda _, *a, name=name, **o: build(name, *a, **o))
