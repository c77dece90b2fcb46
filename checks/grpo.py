"""trl's GRPOTrainer trains like a plain loop on the published loss of each method.

The completions are chosen in advance, so that both train on the same ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from harness import Reads, Title, grid
from harness.architectures import among
from harness.libraries import configs
from harness.libraries.trl import sampling, words
from harness.libraries.trl.trainers import Options, TrlTraining, log_probabilities
from harness.libraries.trl.words import EOS
from harness.settings import RANKS
from harness.stack import Model, Tensor, torch, trl

TITLE = Title("GRPOTrainer")

GROUP, LONGEST = 4, 6
# The options whose default has changed between releases. Each is set wherever it exists.
USUAL: Options = {
    "loss_type": "grpo",
    "beta": 0.0,
    "temperature": 1.0,
    "use_bias_correction_kl": False,
}
# Each sample is used for two steps, and these bounds clip a good share of the second's tokens.
REUSED: Options = {"num_iterations": 2, "epsilon": 0.02, "epsilon_high": 0.04}


def checksum(completions: list[str], **_: Any) -> list[float]:
    """A reward that depends on every word of a completion."""
    return [sum("".join(text.split()).encode()) % 13 / 2 for text in completions]


def length(completions: list[str], **_: Any) -> list[float | None]:
    """A reward for the number of words, which has nothing to say of the shortest completions."""
    return [float(len(text.split())) if len(text.split()) > 1 else None for text in completions]


@dataclass(frozen=True)
class Grpo(TrlTraining):
    reads = Reads()
    LOGS_THE_LOSS = False  # it is close to zero, whatever the update
    OPTIONS = {
        # All completions have one length, so that every way to average over tokens agrees.
        "equal_lengths": {},
        **{kind: {"loss_type": kind} for kind in ("grpo", "dr_grpo", "dapo", "bnpo")},
        "kl": {"loss_type": "grpo", "beta": 0.5},
        "corrected_kl": {"loss_type": "grpo", "beta": 0.5, "use_bias_correction_kl": True},
        "temperature": {"loss_type": "grpo", "beta": 0.5, "temperature": 0.7},
        "unscaled": {"loss_type": "grpo", "scale_rewards": False},
        "batch_scaled": {"loss_type": "grpo", "scale_rewards": "batch"},
        "two_rewards": {"loss_type": "grpo", "reward_weights": [0.5, 2.0]},
        "finished": {"loss_type": "grpo", "mask_truncated_completions": True},
        "dapo_finished": {"loss_type": "dapo", "mask_truncated_completions": True},
        "clipped": {"loss_type": "grpo", **REUSED},
        "gspo": {"loss_type": "grpo", "importance_sampling_level": "sequence", **REUSED},
        # These promise to leave the update alone.
        "recomputed": {"loss_type": "grpo", "gradient_checkpointing": True},
        "padded": {"loss_type": "grpo", "pad_to_multiple_of": 8},
        "sampled_apart": {"loss_type": "grpo", "steps_per_generation": 1},
        "unshuffled": {"loss_type": "grpo", "shuffle_dataset": False},
        "wide_head": {"loss_type": "grpo", "cast_lm_head_to_fp32": True},
    }

    @property
    def batch_size(self) -> int:
        """The completions in a micro-batch. Where it can, it ends in the middle of a group."""
        whole_groups = self.accum * self.ranks % 2 or "steps_per_generation" in self.options
        return 2 * GROUP if whole_groups else GROUP * 3 // 2

    def groups(self) -> dict[sampling.Tokens, list[list[int]]]:
        """Return each prompt's completions. Those that reach the greatest length have no EOS."""
        groups = {}
        for number in range(self.batch_size * self.accum * self.ranks // GROUP):
            completions = []
            for n in range(number * GROUP, (number + 1) * GROUP):
                size = LONGEST if self.option == "equal_lengths" else (1, LONGEST, 3, 2, 4)[n % 5]
                completions.append([*words.ids(f"completion {n}", size), EOS][:LONGEST])
            groups[tuple(words.ids(f"prompt {number}", 3 + number % 4))] = completions
        return groups

    def advantages(self) -> list[float]:
        rewards = []
        for group in self.groups().values():
            texts = [words.text(token for token in row if token != EOS) for row in group]
            first, second = self.options.get("reward_weights", (1.0, 0.0))
            pairs = zip(checksum(texts), length(texts))
            rewards.append([first * one + second * (other or 0.0) for one, other in pairs])
        table = torch.tensor(rewards, dtype=torch.float64)
        centred, scale = (
            table - table.mean(1, keepdim=True),
            self.options.get("scale_rewards", True),
        )
        if scale:
            centred /= (table.std() if scale == "batch" else table.std(1, keepdim=True)) + 1e-4
        return list(centred.flatten().tolist())

    def token_losses(self, log_p: Tensor, old: Tensor, reference: Tensor, advantage: float) -> Any:
        """Return the clipped objective plus the KL penalty, for each token of one completion."""
        options = {**USUAL, "epsilon": 0.2, "epsilon_high": 0.2, **self.options}
        ratio = (log_p - old).exp()
        kl = (reference - log_p).exp() - (reference - log_p) - 1
        if options["use_bias_correction_kl"]:
            kl = kl * ratio
        if options.get("importance_sampling_level") == "sequence":
            ratio = (log_p - old).mean().exp()
        clipped = ratio.clamp(1 - options["epsilon"], 1 + options["epsilon_high"])
        return options["beta"] * kl - torch.min(ratio * advantage, clipped * advantage)

    def loss(self, model: Model, earlier: list[Model]) -> Tensor:
        step, temperature = len(earlier) - 1, self.options.get("temperature", 1.0)
        sampler = earlier[step - step % self.options.get("num_iterations", 1)]
        rows = [(prompt, row) for prompt, group in self.groups().items() for row in group]
        losses = []
        for (prompt, completion), advantage in zip(rows, self.advantages()):
            if completion[-1] == EOS or not self.options.get("mask_truncated_completions"):
                log_p, old, reference = (
                    log_probabilities(one, [*prompt, *completion], temperature)[-len(completion) :]
                    for one in (model, sampler, earlier[0])
                )
                losses.append(self.token_losses(log_p, old, reference, advantage))
        kind = self.options.get("loss_type", "grpo")
        if kind == "grpo":
            return sum(row.mean() for row in losses) / len(rows)
        tokens = torch.cat(losses)
        return tokens.sum() / (len(rows) * LONGEST) if kind == "dr_grpo" else tokens.mean()

    def trainer(self, device: str) -> Any:
        options = {
            "per_device_train_batch_size": self.batch_size,
            "num_generations": GROUP,
            "max_completion_length": LONGEST,
            **configs.known_options(trl.GRPOConfig, **USUAL),
            **self.options,
        }
        rows = [{"prompt": words.text(prompt)} for prompt in self.groups()]
        rewards = [checksum, length] if "reward_weights" in options else [checksum]
        tokenizer = words.tokenizer(padding_side="left")
        trainer = self.make(
            "GRPO", rows, device, options, reward_funcs=rewards, processing_class=tokenizer
        )
        sampling.dictate(trainer, self.groups())
        return trainer


# These two average over a micro-batch by design, or came before accumulation was handled.
ONE_BATCH = ["equal_lengths", "bnpo"]
FULL = [
    *grid(Grpo, option=ONE_BATCH, accum=[1], ranks=[1]),
    *grid(Grpo, option=[o for o in Grpo.OPTIONS if o not in ONE_BATCH], accum=[2], ranks=[1]),
    *grid(Grpo, option=["equal_lengths", "dapo", "batch_scaled"], accum=[1], ranks=[RANKS]),
    Grpo("dapo", 2, RANKS),
    Grpo("kl", 2, 1, lora=True),
    *(Grpo("grpo", 1, 1, name) for name in among(["llama", "gemma2", "gpt2"])),
]
QUICK = [Grpo("grpo", 2, 1)]
