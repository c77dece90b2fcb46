"""DeepSpeed."""

from __future__ import annotations

import os

from ...cases import Case
from ...stack import deepspeed, dist
from ..library import Library
from . import config_file, config_keys, cpu_adapters, legacy_adapters


def _variables(device: str) -> dict[str, str]:
    return {"DS_ACCELERATOR": "cpu"} if device == "cpu" else {}


def _start_rank(case: Case) -> None:
    if case.kernels:
        # The runner has checked that nvcc has the major version of torch's CUDA. Minor versions are
        # compatible, but a release of DeepSpeed accepts only those that it has heard of.
        os.environ["DS_SKIP_CUDA_CHECK"] = "1"
    deepspeed.init_distributed(dist.get_backend())


LIBRARY = Library(
    "deepspeed",
    modules=("deepspeed", "deepspeed.runtime.zero.muon.muon_optimizer"),
    variables=_variables,
    legacy_adapters=(
        legacy_adapters.torch_six,
        legacy_adapters.elastic_names,
        legacy_adapters.numpy_bufsize,
    ),
    cpu_import_adapters=(cpu_adapters.no_intel_packages,),
    cpu_adapters=(
        cpu_adapters.cpu_as_device,
        cpu_adapters.no_record_stream,
        cpu_adapters.torch_flatten,
        cpu_adapters.gloo_backend,
        cpu_adapters.no_shared_memory_op,
        cpu_adapters.fp16_on_cpu,
        cpu_adapters.buckets_by_dtype,
        cpu_adapters.flat_collectives,
        cpu_adapters.loose_all_gather,
        cpu_adapters.unused_stream,
    ),
    compiler_adapters=(legacy_adapters.newer_cpp_standard,),
    start_rank=_start_rank,
    state=r"deepspeed(\..*)?",
    options=config_keys.listed,
    labels={
        r"stage0": "no ZeRO",
        r"stage(\d)|zero(\d)\.json": r"ZeRO-\1\2",
        r"offload": "optimizer offload",
    },
    read_config=config_file.read,
    traits=config_file.traits,
    most_like=config_file.most_like,
)
