"""On a CPU, lets code run that names a GPU: its tensors stay here, and gloo stands in for NCCL."""

from __future__ import annotations

import os
import sys
from types import SimpleNamespace
from typing import Any

from .. import events
from ..patching import Function, after_import, wrap, wrap_constructor, wrap_on_import
from .reporting import gave_way, refuse
from .sizes import RANKS

_CONSTRUCTORS = (
    *("arange", "as_tensor", "empty", "empty_like", "eye", "full", "full_like", "linspace", "ones"),
    *("ones_like", "rand", "randint", "randn", "randperm", "tensor", "zeros", "zeros_like"),
)
_MEMORY = 80 << 30
# What `torch.cuda` answers. It still says that it is not available.
_ANSWERS = {
    **dict.fromkeys(
        ["set_device", "synchronize", "reset_peak_memory_stats", "reset_max_memory_allocated"]
    ),
    "can_device_access_peer": True,
    "current_device": 0,
    "mem_get_info": (_MEMORY, _MEMORY),
    "get_device_properties": SimpleNamespace(name="CPU", major=8, minor=0, total_memory=_MEMORY),
    "get_device_capability": (8, 0),
    "get_device_name": "CPU",
    "is_bf16_supported": True,
}
_LIBRARIES = events.folders("DRIFTBISECT_STACK")


def install() -> None:
    # On a CPU it would compile other code than on a GPU, and for minutes.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    after_import("torch", _keep_tensors_here)
    after_import("torch", _answer_for_cuda)
    wrap_on_import("torch.amp.autocast_mode", "autocast.__init__", _autocast)
    wrap_on_import("triton.runtime.jit", "KernelInterface.__getitem__", _launch_kernel)
    after_import("torch.distributed.distributed_c10d", _use_gloo)
    wrap_on_import("torch.distributed.device_mesh", "init_device_mesh", _mesh)
    wrap_on_import("torch.nn.parallel.distributed", "DistributedDataParallel.__init__", _ddp)
    after_import("torch.distributed.fsdp.fully_sharded_data_parallel", _adapt_fsdp1)


def _here(device: Any) -> Any:
    """Return the CPU in place of a GPU, whether that is a name, a number or a `torch.device`."""
    if type(device) is int or (
        type(device).__name__ in ("str", "device") and str(device).startswith("cuda")
    ):
        gave_way("device", "cuda", "cpu")
        return "cpu"
    return device


def _on_the_cpu(usual: Function, *arguments: Any, **options: Any) -> Any:
    for name in {"device", "map_location"} & options.keys():
        options[name] = _here(options[name])
    options.pop("pin_memory", None)
    return usual(*arguments, **options)


def _keep_tensors_here(torch: Any) -> None:
    def to(usual: Function, tensor: Any, *arguments: Any, **options: Any) -> Any:
        return _on_the_cpu(usual, tensor, *map(_here, arguments[:1]), *arguments[1:], **options)

    def compile_nothing(usual: Function, *arguments: Any, **options: Any) -> Any:
        if not _is_called_by_a_library() or isinstance(
            next(iter(arguments), None), torch.nn.Module
        ):
            gave_way("torch.compile", "on", "off", "triton")
        return usual(*arguments, **options)

    for name in _CONSTRUCTORS:
        wrap_constructor(torch, name, _on_the_cpu)
    wrap(torch, "load", _on_the_cpu)
    wrap(torch.Tensor, "to", to)
    wrap(torch.Tensor, "cuda", lambda _, tensor, *__, **___: tensor.to("cuda"))
    wrap(torch.Tensor, "pin_memory", lambda _, tensor, *__, **___: tensor)
    wrap(torch, "compile", compile_nothing)


def _answer_for_cuda(torch: Any) -> None:
    for name, answer in _ANSWERS.items():
        wrap(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    # The job may start a rank for each, or divide by their number.
    wrap(torch.cuda, "device_count", lambda _: 0 if _is_called_by_a_library() else RANKS)


def _launch_kernel(usual: Function, kernel: Any, grid: Any) -> Any:
    if os.environ.get("TRITON_INTERPRET") != "1":
        name = getattr(kernel.fn, "__name__", "of its own")
        refuse(f"it launches the Triton kernel {name}, which needs a GPU")
    return usual(kernel, grid)


def _is_called_by_a_library() -> bool:
    """For use directly in a wrapper."""
    return sys._getframe(3).f_code.co_filename.startswith(_LIBRARIES)


def _autocast(
    usual: Function, context: Any, device_type: str, dtype: Any = None, *rest: Any, **options: Any
) -> None:
    is_enabled = options.get("enabled", next(iter(rest), True))
    if device_type == "cuda" and is_enabled:
        bfloat16 = sys.modules["torch"].bfloat16
        gave_way("autocast", dtype or "torch.float16", bfloat16)
        dtype = bfloat16
    usual(context, _here(device_type), dtype, *rest, **options)


def _use_gloo(c10d: Any) -> None:
    def with_gloo(usual: Function, *arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        if any(isinstance(one, str) and "nccl" in one for one in given):
            gave_way("backend", "nccl", "gloo")
        for name in ("device_id", "device_ids", "pg_options"):
            options.pop(name, None)
        return usual(*map(_gloo, arguments), **{name: _gloo(one) for name, one in options.items()})

    def all_reduce(
        usual: Function, tensor: Any, op: Any = None, group: Any = None, *rest: Any, **options: Any
    ) -> Any:
        if op is not None and op == c10d.ReduceOp.AVG:  # which gloo has not always had
            tensor.data.div_(c10d.get_world_size(group))
            op = None
        return usual(tensor, c10d.ReduceOp.SUM if op is None else op, group, *rest, **options)

    for name in ("init_process_group", "new_group", "barrier"):
        wrap(c10d, name, with_gloo)
    wrap(c10d, "all_reduce", all_reduce)


def _gloo(value: Any) -> Any:
    return "gloo" if isinstance(value, str) and "nccl" in value and "://" not in value else value


def _mesh(usual: Function, device_type: str, *rest: Any, **options: Any) -> Any:
    return usual(_here(device_type), *rest, **options)


def _ddp(
    usual: Function,
    wrapper: Any,
    module: Any,
    device_ids: Any = None,
    output_device: Any = None,
    *rest: Any,
    **options: Any,
) -> None:
    usual(wrapper, module, None, None, *rest, **options)


def _adapt_fsdp1(module: Any) -> None:
    torch = sys.modules["torch"]

    def build(usual: Function, *arguments: Any, **options: Any) -> None:
        # These move weights between the CPU and a GPU.
        if options.pop("sync_module_states", False):
            gave_way("FSDP's sync_module_states", True, False)
        if getattr(options.pop("cpu_offload", None), "offload_params", False):
            gave_way("FSDP's cpu_offload", True, False)
        usual(*arguments, **{**options, "device_id": torch.device("cpu")})

    def set_state_dict_type(usual: Function, *arguments: Any, **options: Any) -> Any:
        for config in (*arguments, *options.values()):
            if getattr(config, "offload_to_cpu", False):
                config.offload_to_cpu = False  # it would free the weights that it is saving
        return usual(*arguments, **options)

    fsdp = module.FullyShardedDataParallel
    wrap(fsdp, "__init__", build)
    wrap(fsdp, "set_state_dict_type", set_state_dict_type)
    fsdp.set_state_dict_type = staticmethod(fsdp.set_state_dict_type)
