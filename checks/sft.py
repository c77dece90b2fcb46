"""trl's SFTTrainer trains like a plain loop on the mean cross-entropy of the labelled tokens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from harness import Reads, Title, grid
from harness.architectures import among
from harness.libraries.trl import words
from harness.libraries.trl.examples import FORMATS, Example, example, labelled_log_probabilities
from harness.libraries.trl.trainers import TrlTraining
from harness.settings import RANKS
from harness.stack import Model, Tensor

TITLE = Title("SFTTrainer")

ROWS = 3


@dataclass(frozen=True)
class Sft(TrlTraining):
    data: str = "completion"  # a key of FORMATS
    pad_is_eos: bool = False

    reads = Reads()
    OPTIONS = {
        "default": {},
        "truncated": {"max_length": 7},
        "dft": {"loss_type": "dft"},
        # These promise to leave the update alone.
        "recomputed": {"gradient_checkpointing": True},
        "chunked": {"loss_type": "chunked_nll"},
        "padded": {"pad_to_multiple_of": 8},
        "processes": {"dataset_num_proc": 2},
        "shuffled": {"shuffle_dataset": True},
        "offloaded": {"activation_offloading": True},
        "liger": {"use_liger_kernel": True},
    }

    def examples(self) -> list[Example]:
        return [example(self.data, number) for number in range(ROWS * self.accum * self.ranks)]

    def loss(self, model: Model, earlier: list[Model]) -> Tensor:
        log_p = labelled_log_probabilities(model, self.examples(), self.options.get("max_length"))
        if self.options.get("loss_type") == "dft":
            return -(log_p * log_p.exp().detach()).mean()
        return -log_p.mean()

    def trainer(self, device: str) -> Any:
        rows = [example.row for example in self.examples()]
        options = {"per_device_train_batch_size": ROWS, **FORMATS[self.data], **self.options}
        tokenizer = words.tokenizer("<eos>" if self.pad_is_eos else "<pad>")
        return self.make("SFT", rows, device, options, processing_class=tokenizer)


EACH_FORMAT = grid(Sft, option=["default"], accum=[1], ranks=[1], data=FORMATS)
PAD_IS_EOS = [Sft("default", 2, 1, data=data, pad_is_eos=True) for data in ("completion", "text")]
FULL = [
    *grid(Sft, option=Sft.OPTIONS, accum=[2], ranks=[1]),
    *EACH_FORMAT,
    *grid(Sft, option=["default", "dft", "chunked"], accum=[2], ranks=[RANKS]),
    *grid(Sft, option=["default", "recomputed"], accum=[2], ranks=[1], lora=[True]),
    *(Sft("default", 2, 1, name) for name in among(["gemma2", "gemma3", "gpt2", "qwen2"])),
    Sft("truncated", 2, 1, data="chat"),
    Sft("default", 2, 1, dtype="bf16"),
    Sft("default", 2, 1, source="iterable"),
    *PAD_IS_EOS,
]
QUICK = [Sft("default", 2, 1)]
ON_CHANGE = {
    "trl/trainer/sft_*": [*EACH_FORMAT, *PAD_IS_EOS],
    "liger_kernel/transformers/*": [Sft("liger", 2, 1)],
}
