"""The real checks, each with one small deliberate error in its subject."""

from dataclasses import dataclass

import _faults
from _bundled.accelerator import Accelerator
from _bundled.accumulation import Accumulation
from _bundled.attention import Attention, Autocast
from _bundled.buffers import Buffers
from _bundled.checkpointing import Checkpointing
from _bundled.collators import Collator
from _bundled.convergence import Convergence
from _bundled.dataloader import Dataloader
from _bundled.ddp import Ddp
from _bundled.editing import Editing
from _bundled.generate import Generate
from _bundled.lora import Lora
from _bundled.moe import Moe
from _bundled.resume import Resume
from _bundled.rlhf import Rlhf
from _bundled.stream import Stream
from _bundled.tensor_parallel import TensorParallel
from _bundled.trainer import Epochs, Steps
from _bundled.zero import Zero

from harness import Case

IN_TRAINING = "dropped_all_reduce scaled_gradient repeated_row one_tensor_left_out"
IN_DECODING = "shifted_position visible_padding"
CASES = {
    "accelerator": (Accelerator("stage2", "fp32", 4, 2), "scaled_gradient"),
    "accumulation": (Accumulation("by_hand", 2, "fp32", 2), "repeated_row"),
    "attention": (Attention("llama", "cache"), IN_DECODING),
    "attention_autocast": (Autocast("llama", "autocast", "bf16"), "positions_in_bf16"),
    "buffers": (Buffers("llama", 2, "fp32", 2), "scaled_table"),
    "checkpointing": (Checkpointing("llama", "default"), "other_recomputation"),
    "collators": (Collator("seq2seq", "right"), "padding_labelled"),
    "convergence": (Convergence("stage2", "fp32", 2), "lost_micro_batch"),
    "dataloader": (Dataloader("ordered", 2), "same_shard"),
    "ddp": (Ddp("bf16", 4, 2), IN_TRAINING),
    "editing": (Editing("full", "fp32_param", 2, 2), "edit_ignored"),
    "generate": (Generate("alone", "bf16", 1), IN_DECODING),
    "lora": (Lora(2, "bf16", 2), "scaled_gradient nothing_loaded"),
    "moe": (Moe(2, 1, 1, 2), "dropped_all_reduce"),
    "resume": (Resume("all", 2, "bf16", "adamw", 2), "lost_optimizer_state"),
    "resume_weights": (Resume("weights", 2, "fp32", "sgd", 2), "nothing_loaded"),
    "rlhf": (Rlhf(2, "fp16", 2), "shifted_position stale_weights"),
    "stream": (Stream("table", "map+split"), "lost_row"),
    "tensor_parallel": (TensorParallel("llama", "fp32", 2), "dropped_all_reduce"),
    "trainer": (Steps("plain", "fp32", 2, 2), "scaled_gradient row_drawn_twice"),
    "trainer_epochs": (Epochs("plain", 1, 8, 1), "row_drawn_twice"),
    "zero": (Zero(2, "fp32", "sgd", 4, 2), "scaled_gradient other_stage"),
    "zero_bf16": (Zero(2, "bf16", "sgd", 4, 2), IN_TRAINING),
    "zero_clip": (Zero(3, "fp16", "sgd", 1, 2, clip=True), "ignored_clipping"),
}


@dataclass(frozen=True)
class Faulty(Case):
    check: str
    fault: str

    @property
    def case(self):
        return CASES[self.check][0]

    needs = property(lambda self: self.case.needs)
    baselines = property(lambda self: self.case.baselines)
    dtype = property(lambda self: getattr(self.case, "dtype", "fp32"))
    ranks = property(lambda self: getattr(self.case, "ranks", 1))

    def reference(self, device):
        return self.case.reference(device)

    def control(self, device):
        return self.case.control(device)

    def subject(self, rank, device):
        getattr(_faults, self.fault, lambda: None)()
        return self.case.subject(rank, device)


FULL = [Faulty(check, f) for check, (_, faults) in CASES.items() for f in ["none", *faults.split()]]
