"""A model that DeepSpeed's AutoTP splits gives the logits and takes the steps of the whole one."""

from __future__ import annotations

from dataclasses import dataclass

from harness import (
    Case,
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    decoding,
    ds_config,
    engines,
    grid,
    models,
    ranks,
    training,
)
from harness.architectures import among
from harness.failures import refusal_is_a_skip
from harness.settings import RANKS
from harness.stack import Model, deepspeed

TITLE = Title("DeepSpeed's AutoTP")

# Config fields that make a model awkward to split.
SHAPES: dict[str, dict[str, int]] = {
    "odd_width": {"intermediate_size": 600},
    "odd_heads": {"hidden_size": 320, "num_attention_heads": 5},
    "odd_groups": {"hidden_size": 384, "num_attention_heads": 6, "num_key_value_heads": 3},
    "tied": {"tie_word_embeddings": True},
    "wide_groups": {"num_attention_heads": 8},
}


def require_heads_for(count: int, model: Model) -> None:
    """Skip the case unless there are several ranks, and an attention head for each of them."""
    heads = model.config.num_attention_heads
    if not 1 < count <= heads:
        raise Skip(f"a model with {heads} heads cannot be split {count} ways")
    for name in ("num_key_value_heads", "num_kv_heads"):
        if 1 < (getattr(model.config, name, None) or heads) < count:
            raise Skip(f"the model has fewer groups of heads than the {count} ranks")


@dataclass(frozen=True)
class TensorParallel(Case):
    architecture: str
    dtype: str
    ranks: int
    shape: str = ""

    needs = ("torch", "transformers", "deepspeed")
    reads = Reads()

    @property
    def blueprint(self) -> models.Blueprint:
        return models.Blueprint(self.architecture, models.WIDE, fields=SHAPES.get(self.shape, {}))

    def model(self, precision: str, device: str) -> Model:
        return models.build(self.dtype, device, self.blueprint, precision).eval()

    def plain(self, precision: str, device: str) -> Trace:
        text = decoding.text(device)
        logits = decoding.row_by_row(self.model(precision, device), text)
        return decoding.record_phases(Trace(), logits, text)

    def subject(self, rank: int, device: str) -> Trace:
        model, text = self.model(self.dtype, device), decoding.text(device)
        require_heads_for(self.ranks, model)
        whole = model.num_parameters()
        with refusal_is_a_skip():
            engine = deepspeed.init_inference(
                model, tensor_parallel={"tp_size": self.ranks}, dtype=models.torch_dtype(self.dtype)
            )
        if engine.module.num_parameters() >= whole:
            raise Skip(f"DeepSpeed did not split {self.architecture}")
        return decoding.record_phases(Trace(), decoding.generated(engine.generate, text), text)


@dataclass(frozen=True)
class Step(Training):
    """The split model trains. All ranks take the same batch."""

    what: str
    architecture: str
    stage: int
    ranks: int
    shape: str = ""
    clip: bool = False

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        fields = SHAPES.get(self.shape, {})
        blueprint = models.Blueprint(self.architecture, models.WIDE, fields=fields)
        max_norm = training.MAX_NORM if self.clip else 0.0
        return training.Plan("fp32", "sgd", 1, 1, max_norm, blueprint)

    def subject(self, rank: int, device: str) -> Trace:
        model, trace = models.build("fp32", device, self.plan.blueprint), Trace()
        require_heads_for(self.ranks, model)
        records_widths = hasattr(deepspeed.checkpoint.constants, "SUB_PARAM_SHARD_WIDTHS")
        if model.config.num_attention_heads % self.ranks and not records_widths:
            raise Skip("in training, this release needs as many heads on each rank")
        names, whole = list(training.trainable(model)), model.num_parameters()
        with refusal_is_a_skip():
            model = deepspeed.tp_model_init(model, self.ranks, models.torch_dtype("fp32"))
        config = ds_config.for_stage(self.stage, self.plan)
        del config["train_batch_size"]  # it is checked as if each rank had a batch of its own
        config["tensor_parallel"] = {"autotp_size": self.ranks}
        config["optimizer"] = {"type": "SGD", "params": self.plan.hyperparameters}
        with refusal_is_a_skip():
            # Splitting may replace the parameters, so DeepSpeed has to collect them itself.
            engine, *_ = deepspeed.initialize(model=model, config=config)
        if engine.module.num_parameters() >= whole:
            raise Skip(f"DeepSpeed did not split {self.architecture}")
        engines.prove(engine, self.plan, self.stage)
        for step in range(training.STEPS):
            (tokens,) = training.micro_batches(self.plan, step, 0, device)
            # The model's own loss, because a rank may hold only a part of the logits.
            loss = engine(input_ids=tokens, labels=tokens, use_cache=False).loss
            engine.backward(loss)
            engine.step()
            # As accelerate gathers them for saving. Only the first rank gets them.
            gathered = ranks.gathered(engine._consolidated_16bit_state_dict())[0]
            training.record_step(trace, {name: gathered[name] for name in names}, loss, None)
        return trace


ARCHITECTURES = among(
    """llama llama_gqa mistral mixtral qwen2 qwen3 gemma phi phi3 falcon falcon_alibi gptj gpt_neo
    gpt_neox gpt_bigcode opt bloom mpt""".split()  # noqa: SIM905
)
FULL = [
    *grid(TensorParallel, architecture=ARCHITECTURES, dtype=["fp32"], ranks=[RANKS]),
    *grid(TensorParallel, architecture=ARCHITECTURES[:1], dtype=["bf16"], ranks=[RANKS]),
    *grid(
        TensorParallel,
        architecture=["llama"],
        dtype=["fp32"],
        ranks=[RANKS],
        shape=["odd_width", "odd_heads", "odd_groups", "tied"],
    ),
    *(TensorParallel(name, "fp32", RANKS, "wide_groups") for name in ("llama_gqa", "falcon")),
    *(
        Step("training", ARCHITECTURES[0], stage, RANKS, clip=clip)
        for stage, clip in [(0, False), (0, True), (1, False), (2, True)]
    ),
    *(Step("training", name, 0, RANKS) for name in ("qwen2", "qwen3", "phi3")),
    *(Step("training", "llama", 0, RANKS, shape) for shape in ("odd_heads", "tied")),
]
QUICK = [TensorParallel(ARCHITECTURES[0], "fp32", RANKS)]
