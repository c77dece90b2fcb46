"""A loop that accelerate prepared trains like plain PyTorch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from harness import Reads, Skip, Trace, Training, ds_config, engines, grid, models, ranks, training
from harness.failures import refusal_is_a_skip
from harness.settings import ACCELERATE_CONFIGS, RANKS
from harness.stack import accelerate

# In the form of accelerate's own YAML files, as the user's are.
SETUPS: dict[str, Any] = {
    "ddp": {},
    **{f"stage{stage}": {"deepspeed_config": {"zero_stage": stage}} for stage in (1, 2, 3)},
    **ACCELERATE_CONFIGS,
}
PLUGIN_KEYS = ("zero_stage", "offload_optimizer_device", "offload_param_device")


@dataclass(frozen=True)
class Accelerator(Training):
    setup: str
    dtype: str
    accum: int
    ranks: int
    clip: bool = False

    @property
    def reads(self) -> Reads:
        if self.setup in ACCELERATE_CONFIGS:
            return Reads(accelerate_configs=(self.setup,))
        return Reads()

    @property
    def deepspeed(self) -> dict[str, Any]:
        return SETUPS[self.setup].get("deepspeed_config") or {}

    @property
    def needs(self) -> tuple[str, ...]:
        return ("torch", "transformers", "accelerate", *["deepspeed"] * bool(self.deepspeed))

    @property
    def plan(self) -> training.Plan:
        max_norm, autocast = training.MAX_NORM * self.clip, not self.deepspeed
        return training.Plan(self.dtype, "sgd", self.accum, self.ranks, max_norm, autocast=autocast)

    def plugin(self) -> Any:
        if "deepspeed_config_file" in self.deepspeed:  # it holds that file's contents
            config = ds_config.for_plan(self.deepspeed["deepspeed_config_file"], self.plan)
            return accelerate.DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
        plugin = accelerate.DeepSpeedPlugin(
            **{key: self.deepspeed[key] for key in PLUGIN_KEYS if key in self.deepspeed},
            gradient_accumulation_steps=self.accum,
            gradient_clipping=self.plan.max_norm,
            zero3_init_flag=False,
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

    def subject(self, rank: int, device: str) -> Trace:
        if (self.dtype, device) == ("fp16", "cpu") and not self.deepspeed:
            raise Skip("needs a GPU")
        model = models.build(self.dtype, device, precision="fp32")
        inner = training.make_optimizer(self.plan, model.parameters())
        with refusal_is_a_skip():
            plugin = self.plugin() if self.deepspeed else None
            accelerator = accelerate.Accelerator(
                mixed_precision=self.dtype.replace("fp32", "no"),
                gradient_accumulation_steps=self.accum,
                deepspeed_plugin=plugin,
                kwargs_handlers=[accelerate.GradScalerKwargs(init_scale=training.LOSS_SCALE)],
            )
            wrapped, optimizer = accelerator.prepare(model, inner)
        if plugin:
            config = plugin.deepspeed_config
            engines.prove(wrapped, self.plan, ds_config.stage(config), ds_config.offloads(config))
        elif accelerator.num_processes != self.ranks:
            raise Skip(f"accelerate sees {accelerator.num_processes} of the ranks")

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
            own = engines.master_weights(wrapped, inner, self.plan) if plugin else None
            training.record_step(
                trace, own or training.trainable(model), ranks.mean(total, device), None
            )
        return trace


def dtypes(setup: dict[str, Any]) -> list[str]:
    if file := (setup.get("deepspeed_config") or {}).get("deepspeed_config_file"):
        return ds_config.dtypes(file)
    return [
        setup["mixed_precision"] if setup.get("mixed_precision") in ("bf16", "fp16") else "fp32"
    ]


BUILT_IN = [name for name in SETUPS if name not in ACCELERATE_CONFIGS]
FULL = [
    *grid(Accelerator, setup=["ddp"], dtype=["fp32"], accum=[1, 4], ranks=[1, RANKS]),
    *grid(Accelerator, setup=BUILT_IN, dtype=["fp32", "bf16"], accum=[4], ranks=[RANKS]),
    *grid(
        Accelerator, setup=BUILT_IN, dtype=["fp32", "fp16"], accum=[4], ranks=[RANKS], clip=[True]
    ),
    *(
        Accelerator(name, dtype, 4, RANKS, clip)
        for name, setup in ACCELERATE_CONFIGS.items()
        for dtype in dtypes(setup)
        for clip in (False, True)
    ),
]
QUICK = [Accelerator("stage2", "fp32", 4, RANKS)]
