"""A short PPO loop under DeepSpeed learns like one in plain PyTorch. Even tokens are rewarded.

Every run replays the answers that the reference sampled, since sampling would make runs differ. The
loss has a KL penalty and no clipped ratio: at the edge of the clipping range, rounding would switch
a token's gradient on or off.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from harness import (
    Case,
    Reads,
    Title,
    Trace,
    decoding,
    ds_config,
    edits,
    engines,
    grid,
    models,
    ranks,
    training,
)
from harness.architectures import among
from harness.decoding import Text
from harness.settings import RANKS
from harness.stack import Model, Tensor, torch

TITLE = Title("a PPO loop under DeepSpeed")

# Each round samples ROWS answers for each rank, and trains on them for EPOCHS steps.
ROUNDS, EPOCHS, ROWS = 4, 2, 8
# The number of tokens in a prompt and in an answer.
PROMPT, NEW = 4, 6
KL_PENALTY = 0.1
# Each round's text, and the exact log-probabilities of its answers.
Rollouts = list[tuple[Text, Tensor]]


@dataclass(frozen=True)
class Rlhf(Case):
    stage: int
    dtype: str
    ranks: int
    architecture: str = "llama"
    lora: bool = False
    hybrid: bool = False

    needs = ("torch", "transformers", "deepspeed")
    reads = Reads()

    @property
    def kernels(self) -> bool:
        return self.hybrid

    @property
    def plan(self) -> training.Plan:
        hidden = models.WIDE if self.hybrid else models.HIDDEN
        changes = (edits.add_lora,) if self.lora else ()
        blueprint = models.Blueprint(self.architecture, hidden, edits=changes)
        return training.Plan(self.dtype, "sgd", 1, self.ranks, blueprint=blueprint)

    def reference(self, device: str) -> Trace:
        trace, _ = exact(self, device)
        return trace

    def control(self, device: str) -> Trace:
        _, rollouts = exact(self, device)
        return self.learn(self.dtype, device, rollouts)

    def learn(self, precision: str, device: str, rollouts: Rollouts) -> Trace:
        """Run the loop in plain PyTorch. If `rollouts` is empty, sample them and add them to it."""
        model = models.build(self.dtype, device, self.plan.blueprint, precision)
        master = training.MasterWeights(model, self.plan)
        ratios, rewards = [], []
        start = {name: weight.clone() for name, weight in master.weights.items()}
        for number in range(ROUNDS):
            if len(rollouts) == number:
                rollouts.append(sample(model, number, ROWS * self.ranks, device))
            text, old = rollouts[number]
            rewards.append(expected_reward(decoding.row_by_row(model, text)))
            for _ in range(EPOCHS):
                loss, ratio = ppo(model.train(), text, old)
                (loss * master.scale).backward()
                master.step()
                ratios.append(ratio[:ROWS])
        trace = outcome(ratios, rewards, master.weights)
        trace.origin("reward", rewards[0])
        trace.origin("weights", start)
        return trace

    def subject(self, rank: int, device: str) -> Trace:
        _, rollouts = exact(self, device)
        config = ds_config.for_stage(self.stage, self.plan)
        if self.hybrid:
            config = ds_config.with_hybrid_engine(config)
        model = models.build(self.dtype, device, self.plan.blueprint)
        engine, optimizer = engines.start(model, self.plan, config)
        engines.prove(engine, self.plan, self.stage)
        if self.hybrid:
            engines.prove_hybrid(engine)

        ratios, rewards = [], []
        for whole, _ in rollouts:
            text = Text(whole.tokens.split(ROWS)[rank], PROMPT)
            engine.eval()
            logits = decoding.generated(model.generate, text, synced_gpus=self.stage == 3)
            rewards.append(ranks.mean(expected_reward(logits), device))
            engine.train()
            for _ in range(EPOCHS):
                loss, ratio = ppo(engine, text, log_probabilities(logits, text))
                engine.backward(loss)
                engine.step()
                ratios.append(ratio)
        return outcome(ratios, rewards, engines.master_weights(engine, optimizer, self.plan))


@cache
def exact(case: Rlhf, device: str) -> tuple[Trace, Rollouts]:
    """Return the float64 run's trace, and the rollouts that it sampled."""
    rollouts: Rollouts = []
    return case.learn("fp64", device, rollouts), rollouts


def sample(model: Model, number: int, rows: int, device: str) -> tuple[Text, Tensor]:
    """Sample answers with seeded noise, and return the text and the answers' log-probabilities."""
    tokens = models.tokens(f"prompts {number}", (rows, PROMPT), device)
    # The largest logit plus Gumbel noise is a sample. The first three tokens are never chosen.
    noise = models.generator(f"answers {number}").gumbel(size=(NEW, rows, models.VOCABULARY - 3))
    with torch.no_grad():
        for gumbel in torch.tensor(noise, device=device):
            logits = model.eval()(tokens, use_cache=False).logits[:, -1, 3 : models.VOCABULARY]
            tokens = torch.cat([tokens, 3 + (logits + gumbel).argmax(-1, keepdim=True)], 1)
    text = Text(tokens, PROMPT)
    return text, log_probabilities(decoding.row_by_row(model, text), text)


def ppo(model: Model, text: Text, old: Tensor) -> tuple[Tensor, Tensor]:
    """Return the loss, and the ratio of each answer token's new probability to its old one."""
    logits = model(input_ids=text.tokens, use_cache=False).logits[:, PROMPT - 1 : -1]
    new = log_probabilities(logits, text)
    shift = new - old.to(new.dtype)
    advantage = 1 - 2 * (text.answers % 2)  # 1 for an even token, -1 for an odd one
    loss = -advantage * shift.exp() + KL_PENALTY * (shift.exp() - 1 - shift)
    return loss.mean(), shift.detach().exp()


def log_probabilities(logits: Tensor, text: Text) -> Tensor:
    """Return the log-probability of each token of the answers."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return logits.log_softmax(-1).gather(-1, text.answers[..., None])[..., 0]


def expected_reward(logits: Tensor) -> float:
    """Return the mean probability of an even token."""
    return float(logits.double().softmax(-1)[..., ::2].sum(-1).mean())


def outcome(ratios: list[Tensor], rewards: list[float], weights: dict[str, Tensor]) -> Trace:
    trace = Trace()
    trace.record("first_ratio", ratios[0])  # 1, since nothing has been learnt yet
    trace.record("reward", rewards)
    trace.record("weights", weights)
    return trace


FULL = [
    *grid(Rlhf, stage=[0, 2, 3], dtype=["fp32", "fp16"], ranks=[RANKS], lora=[False, True]),
    *grid(
        Rlhf,
        stage=[0, 2, 3],
        dtype=["fp16"],
        ranks=[RANKS],
        architecture=among(["llama", "opt"]),
        hybrid=[True],
    ),
]
