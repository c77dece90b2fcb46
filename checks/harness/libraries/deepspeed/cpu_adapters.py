"""Adapters that let DeepSpeed, which was written for GPUs, run on CPU ranks over gloo."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...stack import Tensor, deepspeed, dist, torch

_INTEL_PACKAGES = ("intel_extension_for_pytorch", "oneccl_bindings_for_pytorch")


def no_intel_packages() -> bool:
    """Import DeepSpeed with empty stand-ins for two Intel packages that gloo never uses."""
    # Look at the source, and do not try the import: after a failed one, pydantic refuses a second.
    spec = importlib.util.find_spec("deepspeed")
    assert spec and spec.origin
    source = Path(spec.origin).parent / "accelerator" / "cpu_accelerator.py"
    if not source.exists() or b"\nimport oneccl_bindings_for_pytorch" not in source.read_bytes():
        return False
    with empty_intel_packages():
        importlib.import_module("deepspeed")
    return True


@contextlib.contextmanager
def empty_intel_packages() -> Iterator[None]:
    for package in _INTEL_PACKAGES:
        empty = importlib.machinery.ModuleSpec(package, loader=None)
        sys.modules[package] = importlib.util.module_from_spec(empty)
    try:
        yield
    finally:
        for package in _INTEL_PACKAGES:
            del sys.modules[package]


def gloo_backend() -> bool:
    """Make DeepSpeed ask for gloo, which the ranks use, in place of oneCCL."""
    accelerator = deepspeed.accelerator.get_accelerator()
    if accelerator.communication_backend_name() == "gloo":
        return False
    accelerator.communication_backend_name = lambda: "gloo"
    return True


def no_shared_memory_op() -> bool:
    """Stop DeepSpeed from spending a minute compiling an all-reduce that only inference uses."""
    backend = importlib.import_module("deepspeed.comm.torch")
    if not hasattr(backend, "build_shm_op"):
        return False
    vars(backend)["build_shm_op"] = lambda: None
    return True


def fp16_on_cpu() -> bool:
    """Make DeepSpeed accept fp16 on the CPU, where PyTorch does compute it, though slowly."""
    accelerator = deepspeed.accelerator.get_accelerator()
    if accelerator.is_fp16_supported():
        return False
    accelerator.is_fp16_supported = lambda: True
    accelerator.supported_dtypes = lambda: [torch.float32, torch.bfloat16, torch.float16]
    return True


def buckets_by_dtype() -> bool:
    """Make DeepSpeed group gradients by dtype.

    Old releases group them by GPU type names, and so leave CPU gradients out of the all-reduce.
    """

    def by_dtype(tensors: list[Tensor]) -> list[tuple[Any, list[Tensor]]]:
        dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
        return [(dtype, [t for t in tensors if t.dtype == dtype]) for dtype in dtypes]

    def without_dtypes(tensors: list[Tensor]) -> list[list[Tensor]]:
        return [bucket for _, bucket in by_dtype(tensors)]

    replacements: list[tuple[str, str, Callable[[list[Tensor]], object]]] = [
        ("engine", "split_half_float_double_sparse", by_dtype),
        ("zero.stage_1_and_2", "split_half_float_double", without_dtypes),
    ]
    acted = False
    for path, name, replacement in replacements:
        module = importlib.import_module(f"deepspeed.runtime.{path}")
        if hasattr(module, name) and _drops_cpu_tensors(getattr(module, name)):
            setattr(module, name, replacement)
            acted = True
    return acted


def _drops_cpu_tensors(split: Callable[[list[Tensor]], Any]) -> bool:
    try:
        return not split([torch.zeros(1)])
    except AssertionError:
        return True


def flat_collectives() -> bool:
    """Replace the two collectives on flat tensors with ones built from simpler collectives.

    Depending on the release of torch, gloo lacks them or refuses DeepSpeed's tensors.
    """
    done = SimpleNamespace(wait=lambda: True, is_completed=lambda: True)

    def all_gather(
        output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
    ) -> Any:
        mine = input_tensor.detach().flatten().clone()
        parts = [torch.empty_like(mine) for _ in range(dist.get_world_size(group))]
        dist.all_gather(parts, mine, group=group)
        output_tensor.data.copy_(torch.cat(parts).view_as(output_tensor))
        return done if async_op else None

    def reduce_scatter(
        output: Tensor, input: Tensor, op: Any = None, group: Any = None, async_op: bool = False
    ) -> Any:
        total = input.detach().flatten().clone()
        dist.all_reduce(total, op=dist.ReduceOp.SUM if op is None else op, group=group)
        mine = total.chunk(dist.get_world_size(group))[dist.get_rank(group)]
        output.data.copy_(mine.view_as(output))
        return done if async_op else None

    torch.distributed.all_gather_into_tensor = all_gather
    torch.distributed.reduce_scatter_tensor = reduce_scatter
    return True


class _Finished:
    """Stands in for a CUDA stream or event. On the CPU, everything is done when a call returns."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, method: str) -> Any:
        return lambda *_, **__: True


def loose_all_gather() -> bool:
    """Let all_gather put a scalar into tensors of one element, which NCCL does and gloo refuses."""
    all_gather = dist.all_gather

    def reshaping(tensor_list: list[Tensor], tensor: Tensor, *rest: Any, **options: Any) -> Any:
        is_scalar = tensor.dim() == 0 and tensor_list[0].numel() == 1
        sent = tensor.reshape(tensor_list[0].shape) if is_scalar else tensor
        return all_gather(tensor_list, sent, *rest, **options)

    torch.distributed.all_gather = reshaping
    return True


def unused_stream() -> bool:
    """Let activation checkpointing create the stream that it never uses. The CPU has none."""
    module = importlib.import_module("deepspeed.runtime.activation_checkpointing.checkpointing")
    accelerator = deepspeed.accelerator.get_accelerator()
    if accelerator.Stream or b"transport_stream =" not in Path(str(module.__file__)).read_bytes():
        return False

    class WithStreams:
        Stream = _Finished

        def __getattr__(self, name: str) -> Any:
            return getattr(accelerator, name)

    vars(module)["get_accelerator"] = WithStreams
    return True


def cpu_as_device() -> bool:
    """In a release that knows only CUDA devices, make its accelerator describe the CPU."""
    accelerator = deepspeed.accelerator.get_accelerator()
    if accelerator.device_name() == "cpu":
        return False
    answers: dict[str, Any] = {
        "device_name": "cpu",
        "current_device_name": "cpu",
        "current_device": "cpu",
        "device_count": 1,
        "is_available": True,
        "is_bf16_supported": True,
        "is_fp16_supported": True,
        "on_accelerator": True,
        "current_stream": _Finished(),
        "default_stream": _Finished(),
        "stream": contextlib.nullcontext(),
        **dict.fromkeys(["set_device", "synchronize", "range_push", "range_pop"]),
        **{name: 0 for name in dir(accelerator) if "memory_" in name},
        "memory_stats": defaultdict(int),
    }
    kind = type(accelerator)
    for method, answer in answers.items():
        setattr(kind, method, lambda *_, answer=answer, **__: answer)
    for name in dir(kind):
        if name.endswith("Tensor"):
            setattr(kind, name, getattr(torch, name))
    kind.Stream = kind.Event = _Finished
    kind.pin_memory = lambda _, tensor: tensor
    return True


def no_record_stream() -> bool:
    """Make `record_stream` do nothing, where ZeRO-3 calls it on CPU tensors, which refuse it."""
    stage3 = Path(deepspeed.__file__).with_name("runtime") / "zero" / "stage3.py"
    if not stage3.exists() or b"record_stream" not in stage3.read_bytes():
        return False
    torch.Tensor.record_stream = lambda *_: None
    return True


def torch_flatten() -> bool:
    """Use torch's flatten and unflatten, in place of compiling an op that only wraps them."""
    builder = getattr(importlib.import_module("deepspeed.runtime.engine"), "UtilsBuilder", None)
    if builder is None:
        return False
    builder.load = lambda *_, **__: SimpleNamespace(
        flatten=torch._utils._flatten_dense_tensors, unflatten=torch._utils._unflatten_dense_tensors
    )
    return True
