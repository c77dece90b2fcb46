"""What the checks of trl's trainers share: a few steps of SGD, in plain PyTorch and in a trainer.

Each step takes the whole data set, so the order in which a trainer draws the rows cannot matter.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ... import models, training
from ...cases import Case, Skip
from ...failures import refusal_is_a_skip
from ...stack import Model, Tensor, datasets, dist, peft, torch, transformers
from ...trace import Trace
from .. import configs
from ..transformers import trainer as trainers
from ..transformers.adapters import training_arguments
from ..transformers.options import prove_options
from . import words

NEEDS = ("torch", "transformers", "accelerate", "datasets", "trl")
STEPS = 3
LEARNING_RATE = 0.02
# On some GPUs, trl pads prompts and completions to multiples of 128 tokens.
POSITIONS = 512
Options = dict[str, Any]
# The options whose value is one of a few names, to which releases keep adding.
_CHOICES = ("loss_type", "f_divergence_type", "packing_strategy", "scale_rewards")


@dataclass(frozen=True)
class TrlTraining(Case):
    """A case that trains with trl. A subclass gives the plain `loss` and builds the `trainer`."""

    option: str  # a key of OPTIONS
    accum: int
    ranks: int
    architecture: str = "llama"
    dtype: str = "fp32"
    lora: bool = False
    source: str = "disk"  # of the data set: or "memory", or "iterable"

    # Named sets of arguments for the trainer's config.
    OPTIONS: ClassVar[Mapping[str, Options]] = {}
    # Whether the loss that the trainer logs is compared too.
    LOGS_THE_LOSS: ClassVar[bool] = True

    @property
    def needs(self) -> tuple[str, ...]:
        optional = {"peft": self.lora, "liger-kernel": "use_liger_kernel" in self.options}
        return (*NEEDS, *filter(optional.get, optional))

    @property
    def options(self) -> Options:
        return self.OPTIONS[self.option]

    @property
    def plan(self) -> training.Plan:
        blueprint = models.Blueprint(self.architecture, positions=POSITIONS)
        return training.Plan(
            self.dtype, "sgd", self.accum, self.ranks, blueprint=blueprint, autocast=True
        )

    def loss(self, model: Model, earlier: list[Model]) -> Tensor:
        """Return the loss of the whole data set, in plain PyTorch.

        `earlier` holds a frozen copy of the model from the start of each step, up to this one.
        """
        raise NotImplementedError

    def trainer(self, device: str) -> Any:
        """Return trl's trainer, usually from `self.make()`."""
        raise NotImplementedError

    def plain(self, precision: str, device: str) -> Trace:
        model, context = training.plain_model(self.plan, precision, device)
        if self.lora:
            model = peft.get_peft_model(model, _lora_config())
            _seed_adapter(model)
        weights, run, earlier = training.trainable(model), Trace(), []
        optimizer = torch.optim.SGD(weights.values(), LEARNING_RATE)
        run.origin("weights", weights)
        for _ in range(STEPS):
            earlier.append(copy.deepcopy(model).requires_grad_(False))
            with context:
                loss = self.loss(model, earlier)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            run.record("weights", weights)
            if self.LOGS_THE_LOSS:
                run.record("loss", trainers.as_logged(loss.item(), precision))
        return run

    def subject(self, rank: int, device: str) -> Trace:
        trainer, run = self.trainer(device), Trace()

        class Recorder(transformers.TrainerCallback):  # type: ignore[misc]
            def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
                if "loss" in logs:
                    weights = training.trainable(trainer.model)
                    training.record_step(run, weights, float(logs["loss"]), None)

        trainer.add_callback(Recorder())
        trainer.train()
        prove_options(trainer, self.options)
        return run

    def make(
        self, method: str, rows: list[Any], device: str, options: Options, **arguments: Any
    ) -> Any:
        """Return the trainer of a method, such as "SFT", with these options for its config.

        The `arguments` go to the trainer itself.
        """
        config, kind = classes_of(method)
        options = _spelled_for(config, options)
        configs.require_options(config, options)
        configs.require_choices(config, *_choices(options))
        options = {
            **trainers.options(self.plan),
            "learning_rate": LEARNING_RATE,
            "max_steps": STEPS,
            "gradient_checkpointing": False,
            "ddp_find_unused_parameters": False,  # as the docs ask of checkpointing
            **copy.deepcopy(options),
        }
        if self.lora:
            arguments["peft_config"] = _lora_config()
        arguments.setdefault("processing_class", words.tokenizer())
        model, dataset = self._saved_model(device), self._dataset(rows)
        with refusal_is_a_skip():
            config = training_arguments(device, config, **options)
            trainer = kind(model=model, args=config, train_dataset=dataset, **arguments)
        trainers.prove(trainer, "plain", self.plan)
        if self.lora:
            _seed_adapter(trainer.model)
        return trainer

    def _dataset(self, rows: list[Any]) -> Any:
        dataset = datasets.Dataset.from_list(rows)
        if self.source != "disk":
            return dataset.to_iterable_dataset() if self.source == "iterable" else dataset
        if dist.get_rank() == 0:
            dataset.save_to_disk("rows")
        dist.barrier()
        return datasets.load_from_disk("rows")

    def _saved_model(self, device: str) -> Model:
        """Return the model, which is also on the disk: trl loads its reference model from there."""
        model = models.build(self.dtype, device, self.plan.blueprint, "fp32")
        model.config.use_cache = False  # with a cache, attention ignores the ends of packed rows
        if dist.get_rank() == 0:
            model.save_pretrained("model")
        dist.barrier()
        model.name_or_path = model.config.name_or_path = "model"
        return model


def classes_of(method: str) -> tuple[Any, Any]:
    """Return a method's config and trainer.

    Releases move them in and out of trl.experimental, and leave a wrapper with no signature behind.
    """
    for name in ("trl", f"trl.experimental.{method.lower()}"):
        with contextlib.suppress(ModuleNotFoundError, AttributeError):
            module = importlib.import_module(name)
            if configs.has_option(kind := getattr(module, f"{method}Trainer"), "processing_class"):
                return getattr(module, f"{method}Config"), kind
    raise Skip(f"this release has no {method}Trainer that takes a processing_class")


def update_in_float64(trainer: Any) -> Tensor:
    """Train, and return what that adds to the weights, as one vector.

    It is for comparing a trainer with itself. No plain run then measures what rounding explains,
    so there must be next to none.
    """
    for model in filter(None, [trainer.model, getattr(trainer, "ref_model", None)]):
        model.double()
    weights = training.trainable(trainer.model).values()
    start = torch.nn.utils.parameters_to_vector(weights).detach()
    trainer.train()
    return torch.nn.utils.parameters_to_vector(weights).detach() - start


def log_probabilities(model: Model, tokens: Sequence[int], temperature: float = 1.0) -> Tensor:
    """Return the log-probability of each token but the first, from a batch of this row alone."""
    row = torch.tensor(tokens, device=model.device)
    logits = model(input_ids=row[None], use_cache=False).logits[0, :-1]
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return (logits / temperature).log_softmax(-1).gather(1, row[1:, None])[:, 0]


def _lora_config() -> Any:
    return peft.LoraConfig(r=4, lora_alpha=8, task_type="CAUSAL_LM")


def _seed_adapter(model: Model) -> None:
    """Replace the adapter's random half by seeded values. Its other half stays zero."""
    for name, parameter in training.trainable(model).items():
        if "lora_A" in name:
            parameter.data.copy_(models.weights(name, parameter.shape, models.LLAMA))


def _spelled_for(config: type, options: Options) -> Options:
    """Return the options under the names that this release gives them."""
    names = {}
    if not configs.has_option(config, "max_length"):
        names["max_length"] = "max_seq_length"
    return {names.get(name, name): value for name, value in options.items()}


def _choices(options: Options) -> list[str]:
    values = [options[name] for name in _CHOICES if name in options]
    listed = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [value for value in listed if isinstance(value, str)]
