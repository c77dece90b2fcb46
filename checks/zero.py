"""DeepSpeed trains like plain PyTorch, at each ZeRO stage and with each option."""

from __future__ import annotations

from dataclasses import dataclass, replace

from harness import (
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    ds_config,
    edits,
    engines,
    grid,
    models,
    pairs,
    training,
)
from harness.libraries.deepspeed import options as ds_options
from harness.libraries.deepspeed.options import OPTIONS
from harness.settings import DS_CONFIGS, NODES, RANKS
from harness.stack import np, torch

TITLE = Title("DeepSpeed training")

MODELS = {
    "tied": models.Blueprint(fields={"tie_word_embeddings": True}),
    "frozen": models.Blueprint(edits=(edits.freeze_some,)),
    "unused": models.Blueprint(edits=(edits.add_unused,)),
}
FAR_ABOVE_THE_NORM = 1000.0


@dataclass(frozen=True)
class Zero(Training):
    stage: int
    dtype: str
    optimizer: str
    accum: int
    ranks: int
    offload: bool = False
    clip: bool = False
    model: str = ""  # one of MODELS, "groups", "odd_width", or "init" for zero.Init
    event: str = ""  # one of Plan.event's values, or "idle" for clipping that never acts
    option: str = ""  # one of OPTIONS, or "hpz"
    fused: bool = False  # DeepSpeed's own AdamW

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        return (*super().needs, "accelerate") if self.model == "init" else super().needs

    @property
    def kernels(self) -> bool:
        return self.fused

    @property
    def plan(self) -> training.Plan:
        max_norm = training.MAX_NORM if self.clip else 0.0
        if self.event == "idle":
            max_norm = FAR_ABOVE_THE_NORM
        plan = training.Plan(self.dtype, self.optimizer, self.accum, self.ranks, max_norm)
        blueprint = MODELS.get(self.model, models.LLAMA)
        return replace(plan, blueprint=blueprint, event=self.event, groups=self.model == "groups")

    def config(self) -> ds_config.Config:
        config = ds_config.for_stage(self.stage, self.plan, self.offload)
        if self.option in OPTIONS:
            config = ds_config.merged(config, ds_options.require(OPTIONS[self.option].config))
        size = ds_config.lookup(config, "zero_optimization.zero_hpz_partition_size")
        if size and self.ranks % size:
            raise Skip(f"{self.ranks} ranks cannot form groups of {size}")
        if self.fused:
            config["optimizer"] = {"type": "AdamW", "params": self.plan.hyperparameters}
        return config

    def subject(self, rank: int, device: str) -> Trace:
        model = models.build(self.dtype, device, self.plan.blueprint)
        if self.model == "init":
            model = engines.load_partitioned(model, self.config())
        engine, optimizer = engines.start(model, self.plan, self.config())
        engines.prove(engine, self.plan, self.stage, self.offload)
        return engines.train(engine, optimizer, self.plan, device)


@dataclass(frozen=True)
class Padded(Zero):
    """Shards are padded, and what the padding holds has no effect."""

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return replace(super().plan, blueprint=models.ODD_WIDTH)

    def subject(self, rank: int, device: str) -> Trace:
        # torch.empty() then gives NaN, in place of leftovers that are zero only by luck.
        torch.use_deterministic_algorithms(True, warn_only=True)
        return super().subject(rank, device)


@dataclass(frozen=True)
class Hierarchical(Zero):
    """Each node keeps a second copy of the parameters, partitioned among its own ranks (hpZ)."""

    reads = Reads()

    def config(self) -> ds_config.Config:
        per_node = {"zero_optimization": {"zero_hpz_partition_size": self.ranks // NODES}}
        return ds_config.merged(super().config(), ds_options.require(per_node))

    def subject(self, rank: int, device: str) -> Trace:
        engine, optimizer = engines.start(
            models.build(self.dtype, device), self.plan, self.config()
        )
        engines.prove(engine, self.plan, self.stage)
        trace = engines.train(engine, optimizer, self.plan, device)
        sizes = {getattr(p, "ds_secondary_tensor_group_size", 0) for p in engine.parameters()}
        if self.ranks // NODES not in sizes:
            raise Skip("DeepSpeed made no partitions within the nodes")
        return trace


@dataclass(frozen=True)
class HugeSpike(Zero):
    """A gradient whose squared norm overflows fp32 turns nothing into NaN.

    Even PyTorch loses that step, so only the NaNs are counted.
    """

    reads = Reads()

    def plain(self, precision: str, device: str) -> Trace:
        return count_nans(super().plain(precision, device))

    def subject(self, rank: int, device: str) -> Trace:
        return count_nans(super().subject(rank, device))


def count_nans(run: Trace) -> Trace:
    trace = Trace()
    for quantity in ("weights", "grad_norm"):
        last = run.steps.get(quantity, [{}])[-1]
        trace.record(f"NaNs in {quantity}", sum(np.isnan(array).sum() for array in last.values()))
    return trace


@dataclass(frozen=True)
class FromFile(Training):
    """DeepSpeed trains like plain PyTorch with one of the config files, ours or the user's."""

    file: str
    dtype: str
    accum: int
    ranks: int
    stage: int | None = None  # only where the file's is "auto"

    @property
    def reads(self) -> Reads:
        return Reads(ds_configs=(self.file,))

    @property
    def config(self) -> ds_config.Config:
        if self.stage is None:
            return dict(DS_CONFIGS[self.file])
        return ds_config.merged(DS_CONFIGS[self.file], {"zero_optimization": {"stage": self.stage}})

    @property
    def kernels(self) -> bool:
        return ds_config.is_hybrid(self.config)

    @property
    def coarsest_dtype(self) -> str:
        return ds_config.coarsest_dtype(self.config, self.dtype)

    @property
    def plan(self) -> training.Plan:
        max_norm = training.MAX_NORM if self.config.get("gradient_clipping") else 0.0
        autocast = ds_config.only_autocasts(self.config)
        return training.Plan(self.dtype, "sgd", self.accum, self.ranks, max_norm, autocast=autocast)

    def subject(self, rank: int, device: str) -> Trace:
        ds_options.require_checkable(self.config)
        precision = ds_config.weights_dtype(self.config, self.dtype)
        model = models.build(self.dtype, device, precision=precision)
        config = ds_config.for_plan(self.config, self.plan)
        engine, optimizer = engines.start(model, self.plan, config)
        engines.prove_config(engine, self.plan, self.config)
        return engines.train(engine, optimizer, self.plan, device)


def open_stages(config: ds_config.Config) -> list[int | None]:
    """Return the stages to try with a file that leaves its stage open, or else [None]."""
    if ds_config.lookup(config, "zero_optimization.stage") == "auto":
        return [1, 2, 3]
    return [None]


def possible(case: Zero) -> bool:
    """Return whether the case's parameters make sense together."""
    if case.offload and case.stage == 0:
        return False
    if case.model == "init" and case.stage != 3:
        return False
    if case.model == "unused" and case.optimizer != "sgd":
        # PyTorch leaves a weight with no gradient alone. In a flat buffer it decays.
        return False
    if case.event == "overflow":
        return case.dtype == "fp16"
    if case.event == "spike":
        return case.clip and case.dtype != "fp16"
    if case.event == "idle":
        return not case.clip
    return True


AXES = {"stage": range(4), "dtype": ["fp32", "bf16", "fp16"], "optimizer": ["sgd", "adamw"]}
GRID = grid(Zero, **AXES, accum=[1, 4], ranks=[1, RANKS])
WIDEST = [case for case in GRID if (case.accum, case.ranks) == (4, RANKS)]
SGD = [case for case in WIDEST if case.optimizer == "sgd"]
ADAMW = [case for case in WIDEST if case.optimizer == "adamw"]

FULL = [
    *GRID,
    *(replace(case, clip=True) for case in SGD),
    *(replace(case, clip=True, accum=1, ranks=1) for case in ADAMW),
    *(replace(case, offload=True) for case in SGD if case.stage),
    *(replace(case, offload=True, clip=True) for case in ADAMW if case.stage),
    *(replace(case, fused=True) for case in ADAMW),
    *(replace(case, offload=True, fused=True) for case in ADAMW if case.stage > 1),
    *(
        Zero(stage, option.dtype, "sgd", 4, RANKS, option=name)
        for name, option in OPTIONS.items()
        for stage in option.stages
    ),
    *(
        Padded(stage, option.dtype, "sgd", 4, RANKS, model="odd_width", option=name)
        for name, option in OPTIONS.items()
        for stage in option.stages
        if stage
    ),
    *pairs(
        Zero,
        possible,
        **{**AXES, "stage": [1, 2, 3]},
        accum=[1, 4],
        ranks=[RANKS],
        offload=[False, True],
        clip=[False, True],
        model=["", *MODELS, "groups", "init"],
        event=["", "idle", "spike", "overflow", "schedule"],
    ),
    *(Zero(stage, "fp16", "sgd", 1, RANKS, event="growth") for stage in (1, 2, 3)),
    *(Zero(0, "fp32", "sgd", 4, RANKS, model=model) for model in [*MODELS, "groups"]),
    *(
        HugeSpike(stage, "fp32", "adamw", 1, RANKS, clip=True, event="huge_spike")
        for stage in range(4)
    ),
    *(
        FromFile(file, dtype, 4, RANKS, stage)
        for file, config in DS_CONFIGS.items()
        for dtype in ds_config.dtypes(config)
        for stage in open_stages(config)
    ),
]
# Each stage in fp32 with SGD, which shows a wrong gradient most sharply, and in bf16 with AdamW.
# Without ZeRO, each half-precision dtype has an optimizer of its own, and bugs of its own.
QUICK = [
    *(case for case in SGD if case.dtype == "fp32"),
    *(case for case in ADAMW if case.dtype == "bf16"),
    *(case for case in WIDEST if case.dtype == "fp16" and case.stage == 0),
    Zero(2, "fp16", "sgd", accum=4, ranks=RANKS),
    Zero(2, "bf16", "adamw", accum=4, ranks=RANKS, offload=True),
    Zero(0, "fp32", "sgd", accum=4, ranks=RANKS, clip=True),
    Zero(3, "fp16", "adamw", accum=4, ranks=RANKS, offload=True, clip=True),
]
ON_CHANGE = {"deepspeed/runtime/*": WIDEST}

if NODES > 1:
    ACROSS_NODES = max(RANKS, 2 * NODES)
    QUICK += [Hierarchical(3, "fp32", "sgd", 4, ACROSS_NODES, option="hpz")]
    FULL += [Hierarchical(3, "bf16", "adamw", 4, ACROSS_NODES, clip=True, option="hpz")]
