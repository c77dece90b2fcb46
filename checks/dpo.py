"""trl's DPOTrainer trains like a plain loop on the published loss of each method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from harness import Reads, Title, Trace, grid, trace
from harness.architectures import among
from harness.libraries.transformers.adapters import require_packed_attention
from harness.libraries.trl import words
from harness.libraries.trl.trainers import TrlTraining, log_probabilities, update_in_float64
from harness.libraries.trl.words import EOS, text
from harness.settings import RANKS
from harness.stack import Model, Tensor, torch

TITLE = Title("DPOTrainer")

ROWS = 3
BETA, SMOOTHING = 0.3, 0.1
# Longer than every prompt, and shorter than some rows.
CUT = 8


def published_loss(kind: str, chosen: Tensor, rejected: Tensor) -> Tensor:
    """Return the loss of one pair, from each answer's log-ratio of policy to reference."""
    log_sigmoid, sigmoid = torch.nn.functional.logsigmoid, torch.sigmoid
    good, bad = BETA * chosen, BETA * rejected
    margin = good - bad
    right, flipped = -log_sigmoid(margin), -log_sigmoid(-margin)
    gate = sigmoid(margin / 0.05)
    return {
        "sigmoid": right,
        "hinge": torch.relu(1 - margin),
        "ipo": (chosen - rejected - 1 / (2 * BETA)) ** 2,
        "robust": ((1 - SMOOTHING) * right - SMOOTHING * flipped) / (1 - 2 * SMOOTHING),
        "nca_pair": -log_sigmoid(good) - (log_sigmoid(-good) + log_sigmoid(-bad)) / 2,
        "apo_zero": 1 - sigmoid(good) + sigmoid(bad),
        "apo_down": sigmoid(good) + 1 - sigmoid(margin),
        "discopop": (1 - gate) * right + gate * torch.exp(-margin),
    }[kind]


@dataclass(frozen=True)
class Dpo(TrlTraining):
    reads = Reads()
    OPTIONS = {
        "default": {},
        **{
            kind: {"loss_type": kind}
            for kind in ("hinge", "ipo", "nca_pair", "apo_zero", "apo_down", "discopop")
        },
        "robust": {"loss_type": "robust", "label_smoothing": SMOOTHING},
        "two_losses": {"loss_type": ["sigmoid", "apo_zero"], "loss_weights": [0.7, 0.2]},
        "with_ipo": {"loss_type": ["sigmoid", "ipo"], "loss_weights": [0.7, 0.2]},
        "js_divergence": {"f_divergence_type": "js_divergence"},
        "keep_start": {"max_length": CUT, "truncation_mode": "keep_start"},
        "synced": {"sync_ref_model": True, "ref_model_sync_steps": 1, "ref_model_mixup_alpha": 1.0},
        # These promise to leave the update alone.
        "recomputed": {"gradient_checkpointing": True},
        "precomputed": {"precompute_ref_log_probs": True},
        "precomputed_apart": {"precompute_ref_log_probs": True, "precompute_ref_batch_size": 5},
        "kept_logits": {"use_logits_to_keep": True},
        "padding_free": {"padding_free": True},
        "padded": {"pad_to_multiple_of": 8},
        "whole_tail": {"ld_alpha": 1.0},
        "processes": {"dataset_num_proc": 2},
    }

    def pairs(self) -> list[dict[str, list[int]]]:
        """Return the tokens of each row. All three of its parts differ in length between rows."""
        rows = []
        for n in range(ROWS * self.accum * self.ranks):
            lengths = {"prompt": 2 + n % 4, "chosen": 1 + 3 * n % 7, "rejected": 1 + (2 + n) % 5}
            rows.append({part: words.ids(f"{part} {n}", size) for part, size in lengths.items()})
        return rows

    def log_ratios(self, model: Model, reference: Model, pair: Any, answer: str) -> Tensor:
        """Return the log-ratio of policy to reference for each token of one answer."""
        tokens = [*pair["prompt"], *pair[answer], EOS][: self.options.get("max_length")]
        ratios = log_probabilities(model, tokens) - log_probabilities(reference, tokens)
        return ratios[len(pair["prompt"]) - 1 :]

    def loss(self, model: Model, earlier: list[Model]) -> Tensor:
        reference = earlier[-1] if self.options.get("sync_ref_model") else earlier[0]
        kinds = self.options.get("loss_type", "sigmoid")
        kinds = [kinds] if isinstance(kinds, str) else kinds
        losses = []
        for pair in self.pairs():
            answers = [self.log_ratios(model, reference, pair, a) for a in ("chosen", "rejected")]
            for kind, weight in zip(kinds, self.options.get("loss_weights", [1.0])):
                # For IPO, trl takes the mean over an answer's tokens, as that paper's authors did.
                scores = [ratios.mean() if kind == "ipo" else ratios.sum() for ratios in answers]
                if self.options.get("f_divergence_type") == "js_divergence":
                    scores = [torch.nn.functional.logsigmoid(score) for score in scores]
                losses.append(weight * published_loss(kind, *scores))
        return sum(losses) / len(self.pairs())

    def trainer(self, device: str, **more: Any) -> Any:
        if self.options.get("padding_free"):
            require_packed_attention()
        rows = [{part: text(tokens) for part, tokens in pair.items()} for pair in self.pairs()]
        options = {"per_device_train_batch_size": ROWS, "beta": BETA, **self.options, **more}
        return self.make("DPO", rows, device, options)


@dataclass(frozen=True)
class Grouping(Dpo):
    """One batch gives the update that its rows give one at a time, also where some are truncated.

    Releases differ in what they cut off, so the trainer is compared with itself. Only the update's
    direction counts here: a wrong size under accumulation, which `Dpo` finds, would hide this.
    """

    reads = Reads()
    OPTIONS = {
        f"regrouped_{mode}": {"max_length": CUT, "truncation_mode": mode}
        for mode in ("keep_start", "keep_end")
    }

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(change_by_grouping=0)

    def direction(self, device: str, batch_size: int) -> Tensor:
        trainer = self.trainer(
            device,
            per_device_train_batch_size=batch_size,
            gradient_accumulation_steps=ROWS // batch_size,
            max_steps=1,
        )
        update = update_in_float64(trainer)
        return update / update.norm()

    def subject(self, rank: int, device: str) -> Trace:
        together, apart = self.direction(device, ROWS), self.direction(device, 1)
        return trace.of(change_by_grouping=(together - apart).norm())


FULL = [
    *grid(Dpo, option=Dpo.OPTIONS, accum=[2], ranks=[1]),
    *grid(Dpo, option=["default", "precomputed"], accum=[2], ranks=[RANKS]),
    *grid(Dpo, option=["default", "precomputed"], accum=[2], ranks=[1], lora=[True]),
    Dpo("precomputed", 2, RANKS, source="memory"),
    *(Dpo("default", 1, 1, name) for name in among(["llama", "gemma2", "gpt2"])),
    *grid(Grouping, option=Grouping.OPTIONS, accum=[1], ranks=[1]),
]
QUICK = [Dpo("default", 2, 1)]
