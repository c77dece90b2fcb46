"""A loop that accelerate prepared trains like plain PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness import (
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    ds_config,
    engines,
    grid,
    models,
    ranks,
    training,
)
from harness.failures import refusal_is_a_skip
from harness.libraries.deepspeed.options import require_checkable
from harness.settings import ACCELERATE_CONFIGS, RANKS
from harness.stack import Model, accelerate

TITLE = Title("a training loop that accelerate prepared")

# The bundled configs have the form of accelerate's YAML files, as the user's do.
BUNDLED: dict[str, Any] = {
    "ddp": {},
    **{
        f"stage{stage}": {"deepspeed_config": {"zero_stage": stage, "zero3_init_flag": False}}
        for stage in (1, 2, 3)
    },
}
CONFIGS = {**BUNDLED, **ACCELERATE_CONFIGS}
# The keys of the deepspeed_config section that DeepSpeedPlugin takes under the same name.
PLUGIN_KEYS = (
    "zero_stage",
    "zero3_init_flag",
    "offload_optimizer_device",
    "offload_optimizer_nvme_path",
    "offload_param_device",
    "offload_param_nvme_path",
)
# Arguments of Accelerator that promise to leave the steps alone, given the accumulation steps.
OPTIONS: dict[str, Callable[[int], dict[str, Any]]] = {
    "sync_each_batch": lambda accum: {
        "gradient_accumulation_steps": 1,
        "gradient_accumulation_plugin": accelerate.utils.GradientAccumulationPlugin(
            num_steps=accum, sync_each_batch=True
        ),
    },
    "bucket_views": lambda accum: {
        "kwargs_handlers": [accelerate.DistributedDataParallelKwargs(gradient_as_bucket_view=True)]
    },
    "placed_by_hand": lambda accum: {"device_placement": False},
}


@dataclass(frozen=True)
class Accelerator(Training):
    setup: str  # one of CONFIGS
    dtype: str
    accum: int
    ranks: int
    clip: bool = False
    option: str = ""  # one of OPTIONS

    @property
    def reads(self) -> Reads:
        if self.setup in ACCELERATE_CONFIGS:
            return Reads(accelerate_configs=(self.setup,))
        return Reads()

    @property
    def deepspeed(self) -> dict[str, Any]:
        """The deepspeed_config section, which is empty without DeepSpeed."""
        return CONFIGS[self.setup].get("deepspeed_config") or {}

    @property
    def ds_file(self) -> ds_config.Config:
        """The contents of the DeepSpeed file that the section names, if it names one."""
        return self.deepspeed.get("deepspeed_config_file") or {}

    @property
    def needs(self) -> tuple[str, ...]:
        packages = ("torch", "transformers", "accelerate")
        return (*packages, "deepspeed") if self.deepspeed else packages

    @property
    def coarsest_dtype(self) -> str:
        return ds_config.coarsest_dtype(self.ds_file, self.dtype)

    @property
    def plan(self) -> training.Plan:
        max_norm = training.MAX_NORM if self.clip else 0.0
        autocast = not self.deepspeed or ds_config.only_autocasts(self.ds_file)
        return training.Plan(self.dtype, "sgd", self.accum, self.ranks, max_norm, autocast=autocast)

    def plugin(self) -> Any:
        if self.ds_file:
            return accelerate.DeepSpeedPlugin(
                hf_ds_config=ds_config.for_plan(self.ds_file, self.plan),
                zero3_init_flag=self.deepspeed.get("zero3_init_flag"),
            )
        plugin = accelerate.DeepSpeedPlugin(
            **{key: self.deepspeed[key] for key in PLUGIN_KEYS if key in self.deepspeed},
            gradient_accumulation_steps=self.accum,
            gradient_clipping=self.plan.max_norm,
        )
        plugin.deepspeed_config.update(
            train_micro_batch_size_per_gpu=training.ROWS, zero_force_ds_cpu_optimizer=False
        )
        # accelerate leaves a 0 out, and DeepSpeed's own default has changed over time.
        plugin.deepspeed_config.setdefault("gradient_clipping", 0.0)
        plugin.deepspeed_config["zero_optimization"]["reduce_bucket_size"] = models.HIDDEN**2
        if self.dtype == "fp16":
            plugin.deepspeed_config["fp16"] = {"enabled": True, "loss_scale": training.LOSS_SCALE}
        return plugin

    def start(self, device: str) -> tuple[Any, Model]:
        """Return the Accelerator, and the model as a script would load it after making one."""
        dtype = ds_config.weights_dtype(self.ds_file, self.dtype)
        with refusal_is_a_skip():
            plugin = self.plugin() if self.deepspeed else None
        under_zero_init = plugin and plugin.zero3_init_flag
        model = models.build(self.dtype, device, precision=dtype if under_zero_init else "fp32")
        if under_zero_init:
            engines.save(model)
        arguments = {
            "mixed_precision": "no" if dtype == "fp32" else dtype,
            "gradient_accumulation_steps": self.accum,
            "deepspeed_plugin": plugin,
            "kwargs_handlers": [accelerate.GradScalerKwargs(init_scale=training.LOSS_SCALE)],
        }
        if self.option:
            arguments.update(OPTIONS[self.option](self.accum))
        with refusal_is_a_skip():
            accelerator = accelerate.Accelerator(**arguments)
        if under_zero_init:
            model = engines.load_saved_partitioned(model)
        return accelerator, model

    def subject(self, rank: int, device: str) -> Trace:
        if not_applied := CONFIGS[self.setup].get("not_applied"):
            raise Skip(f"the check cannot apply the file's {', '.join(not_applied)}")
        require_checkable(self.ds_file)
        if (self.dtype, device) == ("fp16", "cpu") and not self.deepspeed:
            raise Skip("needs a GPU")
        accelerator, model = self.start(device)
        inner = training.make_optimizer(self.plan, model.parameters())
        with refusal_is_a_skip():
            wrapped, optimizer = accelerator.prepare(model, inner)
        if self.deepspeed:
            engines.prove_config(wrapped, self.plan, self.ds_file or config_of(self.deepspeed))
        elif accelerator.num_processes != self.ranks:
            raise Skip(f"accelerate sees {accelerator.num_processes} of the {self.ranks} ranks")

        trace = Trace()
        for step in range(training.STEPS):
            total = 0.0
            for tokens in training.micro_batches(self.plan, step, rank, device):
                with accelerator.accumulate(wrapped):
                    loss = training.loss_of(wrapped, tokens)
                    total += loss.item() / self.accum
                    accelerator.backward(loss)
                    if self.clip and accelerator.sync_gradients:
                        accelerator.clip_grad_norm_(model.parameters(), self.plan.max_norm)
                    optimizer.step()
                    optimizer.zero_grad()
            if self.deepspeed:
                weights = engines.master_weights(wrapped, inner, self.plan)
            else:
                weights = training.trainable(model)
            training.record_step(trace, weights, ranks.mean(total, device), None)
        return trace


def config_of(section: dict[str, Any]) -> ds_config.Config:
    """Return the stage and offload of a deepspeed_config section, in DeepSpeed's form."""
    offload = {"device": section.get("offload_optimizer_device", "auto")}
    zero = {"stage": section.get("zero_stage", "auto"), "offload_optimizer": offload}
    return {"zero_optimization": zero}


def dtypes(config: dict[str, Any]) -> list[str]:
    """Return the dtypes in which to check one of the user's files."""
    asked = config.get("mixed_precision")
    half = [asked] if asked in ("bf16", "fp16") else []
    ds_file = ds_config.lookup(config, "deepspeed_config.deepspeed_config_file")
    if not ds_file:
        return half or ["fp32"]
    allowed = ds_config.dtypes(ds_file)
    # Unless the DeepSpeed file fixes the dtype, accelerate switches its own on.
    return list(dict.fromkeys(allowed + half)) if "fp32" in allowed else allowed


FULL = [
    *grid(Accelerator, setup=["ddp"], dtype=["fp32"], accum=[1, 4], ranks=[1, RANKS]),
    *grid(Accelerator, setup=["ddp"], dtype=["fp32"], accum=[4], ranks=[RANKS], option=OPTIONS),
    *grid(Accelerator, setup=BUNDLED, dtype=["fp32", "bf16"], accum=[4], ranks=[RANKS]),
    *grid(
        Accelerator, setup=BUNDLED, dtype=["fp32", "fp16"], accum=[4], ranks=[RANKS], clip=[True]
    ),
    *(
        Accelerator(name, dtype, 4, RANKS, clip)
        for name, config in ACCELERATE_CONFIGS.items()
        if not config.get("fsdp_config")  # the fsdp check takes these
        for dtype in dtypes(config)
        for clip in (False, True)
    ),
]
QUICK = [Accelerator("stage2", "fp32", 4, RANKS)]
