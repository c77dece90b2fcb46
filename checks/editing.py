"""Gradients and weights that are changed through DeepSpeed's safe_* functions act as in PyTorch."""

from __future__ import annotations

from dataclasses import dataclass

from harness import Reads, Title, Trace, Training, ds_config, engines, grid, models, training
from harness.settings import RANKS
from harness.stack import Model, Tensor, deepspeed

TITLE = Title("changing DeepSpeed's gradients or weights")


def edited(tensor: Tensor) -> Tensor:
    """It works on each value alone, so it does the same to a shard as to the whole."""
    return tensor - 0.1 * (8 * tensor).tanh()


@dataclass(frozen=True)
class Editing(Training):
    # As in the functions' names: "full" or "local", and "grad" or "fp32_param".
    part: str
    what: str
    stage: int
    ranks: int
    offload: bool = False

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        """Clipping must go by the norm of the changed gradients."""
        return training.Plan("fp32", "sgd", 1, self.ranks, max_norm=training.MAX_NORM / 4)

    def plain(self, precision: str, device: str) -> Trace:
        model, run = models.build("fp32", device, precision=precision), Trace()
        master = training.MasterWeights(model, self.plan)
        run.origin("weights", master.weights)
        for step in range(training.STEPS):
            loss = training.accumulate(model, master, step, device)
            for name, parameter in master.parameters.items():
                tensor = parameter.grad if self.what == "grad" else master.weights[name]
                tensor.copy_(edited(tensor))
            training.record_step(run, master.weights, loss, norm=master.step())
        return run

    def step(
        self, engine: Model, plan: training.Plan, number: int, rank: int, device: str
    ) -> float:
        get, put = (
            getattr(deepspeed.utils, f"safe_{verb}_{self.part}_{self.what}")
            for verb in ("get", "set")
        )
        (tokens,) = training.micro_batches(plan, number, rank, device)
        loss = training.loss_of(engine, tokens)
        engine.backward(loss)
        for parameter in engine.module.parameters():
            put(parameter, edited(get(parameter)))
        engine.step()
        return float(loss.item())

    def subject(self, rank: int, device: str) -> Trace:
        config = ds_config.for_stage(self.stage, self.plan, self.offload)
        engine, optimizer = engines.start(models.build("fp32", device), self.plan, config)
        engines.prove(engine, self.plan, self.stage, self.offload)
        return engines.train(engine, optimizer, self.plan, device, self.step)


BOTH = {"what": ["grad", "fp32_param"], "ranks": [RANKS], "offload": [False, True]}
FULL = [
    *grid(Editing, part=["full"], stage=[1, 2, 3], **BOTH),
    *grid(Editing, part=["local"], stage=[3], **BOTH),
]
ON_CHANGE = {
    "deepspeed/utils/tensor_fragment.py": FULL,
    "deepspeed/runtime/zero/stage3.py": [Editing("local", "grad", 3, RANKS, offload=True)],
}
