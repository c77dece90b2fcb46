"""The checks of splitting, saving and scheduling, each with one deliberate error in its subject."""

import importlib
from dataclasses import dataclass
from functools import partialmethod

import _faults
from _bundled import (
    optimizers,
    pipeline_stages,
    saving,
    schedules,
    sequence_parallel,
    tensor_parallel,
)
from _bundled.fsdp import Fsdp

from harness import Case
from harness.libraries.accelerate import fsdp as launcher
from harness.stack import accelerate, deepspeed, dist, torch, transformers


def one_rate_for_all_groups():
    kind = deepspeed.runtime.lr_schedules.LRRangeTest
    rates = kind.get_lr
    kind.get_lr = lambda scheduler: [rates(scheduler)[0]] * 2


def advanced_by_micro_batches():
    accelerate.scheduler.AcceleratedScheduler.step = lambda wrapper: wrapper.scheduler.step()


def longer_warmup():
    steps = transformers.TrainingArguments.get_warmup_steps
    transformers.TrainingArguments.get_warmup_steps = lambda *arguments: steps(*arguments) + 1


def one_tensor_not_written():
    save = torch.save

    def without_the_norm(saved, *arguments, **options):
        kept = {name: value for name, value in saved.items() if name != "model.norm.weight"}
        save(kept, *arguments, **options)

    importlib.import_module("torch").save = without_the_norm


def moments_not_loaded():
    torch.optim.AdamW.load_state_dict = lambda *_: None


def scheduler_not_loaded():
    engine = deepspeed.DeepSpeedEngine
    engine.load_checkpoint = partialmethod(engine.load_checkpoint, load_lr_scheduler_states=False)


def gradients_not_averaged():
    def own_part(output, input, group=None, **_):
        size = dist.get_world_size(group)
        output.copy_(input.chunk(size)[dist.get_rank(group)].view_as(output) * size)

    # Newer releases of torch call it by the second name.
    torch.distributed.reduce_scatter_tensor = torch.distributed.reduce_scatter_single = own_part


def clipping_left_out():
    clip = accelerate.Accelerator.clip_grad_norm_
    accelerate.Accelerator.clip_grad_norm_ = lambda self, tensors, _: clip(self, tensors, 1e9)


def falls_back_to_ddp():
    launcher.launch = lambda *_: None


def groups_merged():
    grouped = optimizers.Elementwise.grouped
    optimizers.Elementwise.grouped = lambda *arguments: [
        {"params": group["params"]} for group in grouped(*arguments)
    ]


def scaled_between_stages():
    def scale(module, inputs, outputs):
        if getattr(module, "name", "") == "first" and outputs.requires_grad:
            outputs.register_hook(lambda gradient: 1.1 * gradient)

    torch.nn.modules.module.register_module_forward_hook(scale)


def tied_gradients_not_summed():
    deepspeed.PipelineEngine._INSTRUCTION_MAP[deepspeed.runtime.pipe.schedule.ReduceTiedGrads] = (
        lambda engine: None
    )


def nothing_exchanged():
    torch.distributed.all_to_all_single = lambda output, input, **_: output.copy_(input)


def positions_restart_on_each_rank():
    adapter = importlib.import_module(sequence_parallel.ULYSSES).UlyssesSPDataLoaderAdapter
    take = adapter.__next__

    def from_zero(loader):
        piece = take(loader)
        return {**piece, "position_ids": piece["position_ids"] - piece["position_ids"].min()}

    adapter.__next__ = from_zero


scaled_gradient, dropped_all_reduce = _faults.scaled_gradient, _faults.dropped_all_reduce

# Those that start with "old_" run on the stack of DeepSpeed 0.14.1, and the others on a recent one.
CASES = {
    "old_schedules": (
        schedules.OfDeepSpeed("deepspeed", "range_test", "stage1", 2, 2),
        [one_rate_for_all_groups],
    ),
    "old_schedules_accelerate": (
        schedules.OfAccelerate("accelerate", "inverse", "ddp", 3, 2),
        [advanced_by_micro_batches],
    ),
    "old_saving": (saving.FromDeepSpeed("to_fp32", "stage2", "fp32", 2), [one_tensor_not_written]),
    "old_optimizers": (optimizers.Elementwise("nesterov", 2, 2, groups=True), [groups_merged]),
    "old_pipeline_stages": (
        pipeline_stages.OfDeepSpeed("deepspeed", "fp32", 1, 2, tied=True),
        [scaled_between_stages, tied_gradients_not_summed],
    ),
    "old_sequence_parallel": (
        sequence_parallel.Attention("length_first", 1, 4, 2),
        [nothing_exchanged],
    ),
    "old_fsdp": (Fsdp("fsdp1", "torch", "fp32", 2, 2), [gradients_not_averaged]),
    "schedules_trainer": (schedules.OfTrainer("trainer", "linear", "ddp", 1, 1), [longer_warmup]),
    "saving_state": (saving.State("state", "ddp", "fp32", 2), [moments_not_loaded]),
    "saving_universal": (
        saving.Universal("universal_fewer", "stage2", "fp32", 2),
        [scheduler_not_loaded],
    ),
    "fsdp1_accelerate": (
        Fsdp("fsdp1", "accelerate", "fp32", 2, 2, clip=True),
        [gradients_not_averaged, clipping_left_out, falls_back_to_ddp],
    ),
    "fsdp2": (Fsdp("fsdp2", "torch", "bf16", 2, 2), [gradients_not_averaged, scaled_gradient]),
    "fsdp2_trainer": (
        Fsdp("fsdp2", "trainer", "fp32", 2, 2),
        [gradients_not_averaged, falls_back_to_ddp],
    ),
    "optimizers_muon": (optimizers.Muon("muon", 1, 1, 2), [dropped_all_reduce]),
    "pipeline_stages_torch": (
        pipeline_stages.OfTorch("1f1b", "fp32", 4, 2),
        [scaled_between_stages],
    ),
    "sequence_parallel_ulysses": (
        sequence_parallel.Ulysses("ulysses", "llama", 3, 2),
        [positions_restart_on_each_rank],
    ),
    "tensor_parallel_training": (
        tensor_parallel.Step("training", "llama", 0, 2),
        [dropped_all_reduce],
    ),
}


@dataclass(frozen=True)
class WrongParallel(Case):
    check: str
    fault: str

    case = property(lambda self: CASES[self.check][0])
    needs = property(lambda self: self.case.needs)
    coarsest_dtype = property(lambda self: self.case.coarsest_dtype)
    ranks = property(lambda self: self.case.ranks)

    def reference(self, device):
        return self.case.reference(device)

    def control(self, device):
        return self.case.control(device)

    def subject(self, rank, device):
        if self.fault != "none":
            globals()[self.fault]()
        return self.case.subject(rank, device)


FULL = [
    WrongParallel(check, fault)
    for check, (_, faults) in CASES.items()
    for fault in ["none", *(fault.__name__ for fault in faults)]
]
