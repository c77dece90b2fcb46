"""A model's own loss is the documented formula of its outputs, and so are its auxiliary terms.

The formula is applied to the very outputs that came with the loss. So a case records the ratio of
the two, which must be 1, and the relative distance between their gradients, which must be 0.
"""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from typing import Any, ClassVar

from harness import Case, Reads, Skip, Title, Trace, grid, models, settings, trace, training
from harness.architectures import among
from harness.libraries.transformers import heads, tiny_models
from harness.libraries.transformers import trainer as trainers
from harness.libraries.transformers.heads import COMMON, HEADS, Batch
from harness.stack import Model, Tensor, torch

TITLE = Title("a model's own loss", quantities={"gradient_error": "gradients"})

# Large enough that an error in the balancing loss shows in the sum.
COEFFICIENT = 0.5
BALANCING = {"output_router_logits": True, "router_aux_loss_coef": COEFFICIENT}
_GATE = re.compile(r".*\.(gate|router)(\.\w+)?")


def compared(own: Tensor, formula: Tensor, source: Tensor) -> Trace:
    """Compare two losses, and their gradients with respect to a tensor that both come from."""
    (wanted,) = torch.autograd.grad(formula, source, retain_graph=True)
    (got,) = torch.autograd.grad(own, source, allow_unused=True)
    recorded = trace.of(loss=own / formula)
    if got is not None:  # some models return a copy of the logits that they score
        recorded.record("gradient_error", (got - wanted).norm() / wanted.norm())
    return recorded


@dataclass(frozen=True)
class Loss(Case):
    architecture: str
    head: str  # one of HEADS

    needs: ClassVar[tuple[str, ...]] = ("torch", "transformers")
    reads = Reads()

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(loss=1.0, gradient_error=0.0)

    def start(self, device: str, **fields: Any) -> tuple[Model, Batch, Batch]:
        """Return a model that is known to run without labels, with its inputs and its labels."""
        with tiny_models.skipping_what_does_not_shrink():
            model = HEADS[self.head].build(self.architecture, device, **fields)
            inputs, labels = HEADS[self.head].batch(model)
            heads.require_a_result(model, inputs)
        return model, inputs, labels

    def subject(self, rank: int, device: str) -> Trace:
        model, inputs, labels = self.start(device)
        outputs = heads.call(model, {**inputs, **labels})
        formula = heads.formula(HEADS[self.head], model, outputs, labels)
        logits = outputs.get("logits", outputs.get("start_logits"))
        recorded = compared(outputs.loss, formula, logits)
        recorded.skip = heads.why_formula_does_not_apply(HEADS[self.head], model)
        return recorded


@dataclass(frozen=True)
class Balancing(Loss):
    """A mixture of experts adds the balancing loss of the Switch Transformer, without the padding.

    That is the number of experts times the sum, over experts, of the share of tokens that choose
    each and its mean probability.
    """

    term: str

    reads = Reads()

    def subject(self, rank: int, device: str) -> Trace:
        model, inputs, labels = self.start(device, **BALANCING)
        gates, logits = gates_of(model), []
        for gate in gates:  # what a gate returns may be past its softmax
            gate.register_forward_pre_hook(
                lambda gate, given: logits.append(linear(gate, given[0]))
            )
        outputs = heads.call(model, {**inputs, **labels})
        if not logits or getattr(outputs, "aux_loss", None) is None:
            raise Skip("the model has no balancing loss")
        counts = inputs["attention_mask"].flatten() == 1
        chances = torch.cat([layer[counts] for layer in logits]).softmax(-1)
        chosen = chances.topk(model.config.num_experts_per_tok).indices
        shares = torch.bincount(chosen.flatten(), minlength=chances.shape[1]) / len(chances)
        balancing = len(shares) * (shares * chances.mean(0)).sum()
        main = heads.formula(HEADS[self.head], model, outputs, labels)
        recorded = compared(outputs.loss, main + COEFFICIENT * balancing, gates[-1].weight)
        recorded.skip = heads.why_formula_does_not_apply(HEADS[self.head], model)
        if getattr(model.config, "scoring_func", "softmax") != "softmax":
            recorded.skip = "its gates do not take a softmax"
        return recorded


def gates_of(model: Model) -> list[Model]:
    return [
        module
        for name, module in model.named_modules()
        if _GATE.fullmatch(name) and "weight" in dict(module.named_parameters(recurse=False))
    ]


def linear(gate: Model, states: Tensor) -> Tensor:
    """Return the gate's logits, with a row for each token."""
    logits = torch.nn.functional.linear(states, gate.weight, getattr(gate, "bias", None))
    return logits.flatten(0, -2)


@dataclass(frozen=True)
class Accumulated(Loss):
    """In Trainer, several copies of a batch give the step of that batch, in every term."""

    accum: int
    term: str = ""

    needs = ("torch", "transformers", "accelerate")
    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan("fp32", "sgd", self.accum, 1, momentum=0.0)

    def prepared(self, device: str) -> tuple[Model, Batch]:
        model, inputs, labels = self.start(device, **(BALANCING if self.term else {}))
        return training.without_dropout(model), {**inputs, **labels}

    def plain(self, precision: str, device: str) -> Trace:
        """The other cases hold the loss of one batch to its formula."""
        model, batch = self.prepared(device)
        heads.call(model, batch).loss.backward()
        return trace.of(gradients=training.gradients(model))

    def subject(self, rank: int, device: str) -> Trace:
        model, batch = self.prepared(device)
        options = {"max_steps": 1, "per_device_train_batch_size": 1, "remove_unused_columns": False}
        trainer = trainers.make(model, [{}] * self.accum, "plain", self.plan, device, **options)
        trainer.data_collator = lambda _: {name: x.cpu().clone() for name, x in batch.items()}
        recorded = Trace()
        trainer.create_optimizer().register_step_pre_hook(
            lambda *_: recorded.record("gradients", training.gradients(model))
        )
        trainer.train()
        return recorded


def discover() -> list[Case]:
    """Return a case for each head of each architecture of the stack."""
    if settings.MODEL:
        return []
    found: list[Case] = [
        Loss(name, h) for h, head in HEADS.items() for name in head.architectures()
    ]
    for name in HEADS["causal"].architectures():
        with contextlib.suppress(Exception):  # a few have no default config
            if hasattr(models.config_from({"model_type": name}), "router_aux_loss_coef"):
                found.append(Balancing(name, "causal", "balancing"))
    return found


MIXTURES = among(["mixtral", "qwen2_moe", "qwen3_moe"])
BALANCED = {"head": ["causal"], "term": ["balancing"]}
LOSSES = [
    *(Loss(name, head) for head, names in COMMON.items() for name in among(names)),
    *grid(Balancing, architecture=MIXTURES, **BALANCED),
]
FULL = [
    *LOSSES,
    # Discovery finds these too. The list of known bugs can name only cases that are listed.
    *(Loss(name, "causal") for name in among(["moshi", "git"])),
    *(Loss(name, "image_to_text") for name in among(["git"])),
    *(Loss(name, "seq2seq") for name in among(["moonshine"])),
    *grid(Balancing, architecture=among(["gpt_oss"]), **BALANCED),
    # The check `trainer` has the other heads.
    *(Accumulated(among(COMMON[h])[0], h, 2) for h in ("image_to_text", "tokens", "span")),
    *grid(Accumulated, architecture=MIXTURES[:1], accum=[2], **BALANCED),
]
ON_CHANGE = {"transformers/models/*": LOSSES}
