"""A model is the same however it is built or loaded, also if its class is the user's own.

Here the library makes the weights, which other checks replace with seeded ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from harness import (
    Case,
    Reads,
    Title,
    Trace,
    decoding,
    ds_config,
    engines,
    grid,
    models,
    trace,
    training,
)
from harness.architectures import among
from harness.failures import refusal_is_a_skip
from harness.settings import RANKS
from harness.stack import Model, Tensor, accelerate, deepspeed, torch, transformers

TITLE = Title("building or loading a model", quantities={"spread": "initial weights"})

# Wide enough that the spread of each weight is known to 1%.
HIDDEN = 128
# Far from torch's own initialisation, which a weight keeps if transformers forgets it.
DEVIATION = 0.5
# The options of `save_pretrained` for each way. accelerate knows only a model's own names.
SAVING: dict[str, dict[str, Any]] = {
    "sharded": {"max_shard_size": "20KB"},
    "meta": {"save_original_format": False},
}


def whole(model: Model) -> dict[str, Tensor]:
    """Return the parameters under each of their names, and the buffers that hold numbers."""
    named = dict(model.named_parameters(remove_duplicate=False))
    named |= models.float_buffers(model)
    partitioned = [tensor for tensor in model.parameters() if hasattr(tensor, "ds_id")]
    if not partitioned:
        return named
    with deepspeed.zero.GatheredParameters(partitioned):
        return {name: tensor.clone() for name, tensor in named.items()}


@dataclass(frozen=True)
class Way(Case):
    """The base of the cases. In the way "zero3", transformers makes the model under zero.Init."""

    architecture: str
    source: str
    way: str

    @property
    def needs(self) -> tuple[str, ...]:
        packages = ("torch", "transformers", "accelerate")
        return (*packages, "deepspeed") if self.way == "zero3" else packages

    @property
    def ranks(self) -> int:
        return RANKS if self.way == "zero3" else 1

    def make(self, kind: Any, config: Any) -> Model:
        """Build the model from this config, or load it from the folder "saved"."""
        torch.set_deterministic_debug_mode("warn")  # memory that nothing writes is then NaN
        if self.way != "zero3":
            return self.build_or_load(kind, config)
        plan = training.Plan("fp32", "sgd", 1, self.ranks)
        with engines.loading_for_zero(ds_config.for_stage(3, plan)):
            model = self.build_or_load(kind, config)
        engines.prove_zero_init(model)
        return model

    def build_or_load(self, kind: Any, config: Any) -> Model:
        if self.source == "config":
            return kind._from_config(config)
        if self.way == "meta":
            with accelerate.init_empty_weights():
                model = kind._from_config(config)
            model.tie_weights()
            return accelerate.load_checkpoint_and_dispatch(model, "saved", {"": "cpu"})
        options = {"device_map": {"": "cpu"}} if self.way == "device_map" else {}
        with refusal_is_a_skip():
            return kind.from_pretrained("saved", config=config, **options)


@dataclass(frozen=True)
class Loaded(Way):
    """A saved model comes back with its weights, its ties and its buffers."""

    reads = Reads()

    def model(self, device: str) -> Model:
        return models.build("fp32", device, models.Blueprint(self.architecture)).eval()

    def recorded(self, model: Model, device: str) -> Trace:
        recorded = trace.of(weights=whole(model), tensors=len(list(model.parameters())))
        if self.way != "zero3":  # where only an engine can call it
            recorded.record("logits", decoding.row_by_row(model.to(device), decoding.text(device)))
        return recorded

    def plain(self, precision: str, device: str) -> Trace:
        return self.recorded(self.model(device), device)

    def subject(self, rank: int, device: str) -> Trace:
        model = self.model("cpu")
        engines.save(model, **SAVING.get(self.way, {}))
        config = transformers.AutoConfig.from_pretrained("saved")
        return self.recorded(self.make(type(model), config), device)


@dataclass(frozen=True)
class Initialised(Way):
    """New weights get the spread that the config asks for: all of them, or a head on a saved model.

    The reference is the same class, built plainly from the config.
    """

    reads = Reads()

    def new(self) -> tuple[Any, Any]:
        """Return the class and the config of a classifier."""
        config = models.config(models.Blueprint(self.architecture, HIDDEN))
        config.update({"initializer_range": DEVIATION, "num_labels": HIDDEN})
        return transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)], config

    def spreads(self, model: Model, standard_errors: float = 0.0) -> Trace:
        spreads = {}
        for name, tensor in whole(model).items():
            is_random = tensor.ndim > 1
            margin = standard_errors / math.sqrt(2 * tensor.numel()) if is_random else 0.0
            spreads[name] = tensor.square().mean().sqrt() * (1 + margin)
            models.note_initial_weights(models.weights(name, (1,), models.LLAMA))
        return trace.of(spread=spreads)

    def plain(self, precision: str, device: str) -> Trace:
        """Two healthy draws differ by chance, so the control is off by three standard errors."""
        kind, config = self.new()
        torch.manual_seed(0)
        return self.spreads(kind._from_config(config), 0.0 if precision == "fp64" else 3.0)

    def subject(self, rank: int, device: str) -> Trace:
        kind, config = self.new()
        torch.manual_seed(1)
        if self.source == "headless":
            engines.save(transformers.AutoModel.from_config(config))
        return self.spreads(self.make(kind, config))


@cache
def own_class() -> Any:
    """Return a model class as a user writes one, whose initial values are not random."""

    class OwnConfig(transformers.PretrainedConfig):  # type: ignore[misc]
        model_type = "own"

    class Own(transformers.PreTrainedModel):  # type: ignore[misc]
        config_class = OwnConfig

        def __init__(self, config: Any) -> None:
            super().__init__(config)
            self.body = torch.nn.Linear(8, 8)
            self.register_buffer("mean", torch.zeros(8))
            if getattr(config, "has_head", True):
                self.head = torch.nn.Linear(8, 3)
            self.post_init()

        def _init_weights(self, module: Model) -> None:
            if isinstance(module, torch.nn.Linear):
                torch.nn.init.constant_(module.weight, 0.25)
                torch.nn.init.constant_(module.bias, -1.0)

    return Own


@dataclass(frozen=True)
class OfTheUser(Way):
    """The user's own class keeps what was saved, and its `_init_weights` makes the rest."""

    reads = Reads()

    def plain(self, precision: str, device: str) -> Trace:
        values = {
            "body.weight": 0.25,
            "body.bias": -1,
            "mean": 0,
            "head.weight": 0.25,
            "head.bias": -1,
        }
        saved = {"config": [], "headless": list(values)[:3], "disk": list(values)}[self.source]
        return trace.of(weights={name: 3.0 if name in saved else v for name, v in values.items()})

    def subject(self, rank: int, device: str) -> Trace:
        kind = own_class()
        saved = kind(kind.config_class(has_head=self.source == "disk"))
        for tensor in saved.state_dict().values():
            tensor.fill_(3.0)
        engines.save(saved)
        model = self.make(kind, kind.config_class())
        return trace.of(weights={name: tensor.mean() for name, tensor in whole(model).items()})


ARCHITECTURES = among(["llama", "gemma2", "gpt2", "gpt_neox", "mixtral", "qwen3"])
FROM_DISK = {"source": ["disk"], "way": ["plain", "sharded", "device_map", "meta", "zero3"]}
NEW = {"source": ["config", "headless"], "way": ["plain", "zero3"]}
FULL = [
    *grid(Loaded, architecture=ARCHITECTURES, **FROM_DISK),
    *grid(Initialised, architecture=ARCHITECTURES, **NEW),
    *grid(Initialised, architecture=ARCHITECTURES, source=["headless"], way=["device_map"]),
    *grid(OfTheUser, architecture=["own_class"], **FROM_DISK),
    *grid(OfTheUser, architecture=["own_class"], **NEW),
]
COMMON = [case for case in FULL if case.architecture in (ARCHITECTURES[0], "own_class")]
ON_CHANGE = {
    "transformers/modeling_utils.py": [case for case in COMMON if case.way != "sharded"],
    "accelerate/big_modeling.py": [case for case in COMMON if case.way in ("meta", "device_map")],
    "deepspeed/runtime/zero/partition_parameters.py": [c for c in COMMON if c.way == "zero3"],
}
