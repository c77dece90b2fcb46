"""Rows that DeepSpeed's Ulysses cuts along their length give what whole rows give."""

from __future__ import annotations

import importlib
import inspect
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from harness import (
    Case,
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
    trace,
    training,
)
from harness.failures import refusal_is_a_skip
from harness.stack import Model, Tensor, deepspeed, dist, torch
from harness.training import LENGTH, ROWS

TITLE = Title("sequence parallelism")

ULYSSES = "deepspeed.runtime.sequence_parallel.ulysses_sp"
# The tiny models have four heads, which not every number of ranks can share.
PARTS = 2
MODELS = {
    "llama": models.LLAMA,
    "grouped": models.Blueprint("llama_gqa"),
    "one_kv_head": models.Blueprint(fields={"num_key_value_heads": 1}),
}


@dataclass(frozen=True)
class Attention(Case):
    """DistributedAttention gives the output and the gradients of attention over whole rows."""

    layout: str  # "length_first" or "batch_first"
    rows: int
    heads: int
    ranks: int

    needs = ("torch", "deepspeed")
    reads = Reads()

    @property
    def length_axis(self) -> int:
        return 0 if self.layout == "length_first" else 1

    def values(self, name: str, precision: str, device: str) -> Tensor:
        drawn = models.generator(name).standard_normal((LENGTH, self.rows, self.heads, 8))
        values = torch.tensor(drawn).float().transpose(0, self.length_axis).contiguous()
        return values.to(device, models.torch_dtype(precision))

    def attend(self, *inputs: Tensor) -> Tensor:
        heads_first = [tensor.movedim(self.length_axis, 2) for tensor in inputs]
        output = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True)
        return output.movedim(2, self.length_axis).contiguous()

    def run(self, attend: Any, values: Any) -> dict[str, Tensor]:
        inputs = {name: values(name).requires_grad_() for name in ("query", "key", "value")}
        output = attend(*inputs.values())
        output.backward(values("gradient"))
        return {"output": output.detach(), **{name: t.grad for name, t in inputs.items()}}

    def plain(self, precision: str, device: str) -> Trace:
        values = partial(self.values, precision=precision, device=device)
        return trace.of(attention=self.run(self.attend, values))

    def subject(self, rank: int, device: str) -> Trace:
        layer = importlib.import_module("deepspeed.sequence.layer")
        if self.heads % self.ranks and not hasattr(layer, "uneven_heads_all2all"):
            raise Skip("this release needs as many heads on each rank")
        # With uneven heads, some releases ask the model's code for the rank, and not the group.
        deepspeed.utils.groups.mpu = SimpleNamespace(get_sequence_parallel_rank=lambda: rank)
        axis = self.length_axis
        attend = layer.DistributedAttention(self.attend, dist.new_group(), 2, axis)
        if "batch_dim_idx" in inspect.signature(attend.forward).parameters:
            attend = partial(attend, batch_dim_idx=1 - axis)
        elif self.layout == "batch_first":
            raise Skip("this release takes only one layout")

        def my_part(name: str) -> Tensor:
            return self.values(name, "fp32", device).chunk(self.ranks, axis)[rank].contiguous()

        mine = {name: tensor.cpu() for name, tensor in self.run(attend, my_part).items()}
        parts = ranks.gathered(mine)
        return trace.of(attention={n: torch.cat([part[n] for part in parts], axis) for n in mine})


@dataclass(frozen=True)
class Ulysses(Training):
    """A transformers model takes the steps that it takes on whole rows.

    The engine adds up the gradients of a row's pieces, so each rank passes it its own share of the
    loss.
    """

    way: str
    model: str  # one of MODELS
    stage: int
    ranks: int

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan("fp32", "sgd", 1, self.ranks, blueprint=MODELS[self.model])

    def subject(self, rank: int, device: str) -> Trace:
        ulysses = importlib.import_module(ULYSSES)
        model = models.build("fp32", device, self.plan.blueprint)
        model.config.save_pretrained(f"config{rank}")
        register = ulysses.UlyssesSPAttentionHF.register_with_transformers
        known = inspect.signature(register).parameters
        length = {"seq_length" if "seq_length" in known else "max_length": LENGTH}
        with refusal_is_a_skip():
            mpu = register(f"config{rank}", "sdpa", self.ranks, micro_batch_size=ROWS, **length)
        # All ranks work on each rank's batch in turn.
        together = replace(self.plan, accum=self.ranks, ranks=1)
        config = {**ds_config.for_stage(self.stage, together), "sequence_parallel_size": self.ranks}
        optimizer = training.make_optimizer(together, model.parameters())
        with refusal_is_a_skip():
            engine, *_ = deepspeed.initialize(
                model=model, optimizer=optimizer, config=config, mpu=mpu
            )
        if engine.sequence_parallel_size != self.ranks:
            raise Skip("DeepSpeed did not cut the rows")

        group, positions = mpu.get_sequence_parallel_group(), torch.arange(LENGTH).repeat(ROWS, 1)
        mine = [training.micro_batches(self.plan, n, rank, "cpu")[0] for n in range(training.STEPS)]
        loader = [{"input_ids": t, "labels": t, "position_ids": positions} for t in mine]
        pieces = ulysses.UlyssesSPDataLoaderAdapter(loader, rank, group, self.ranks, engine.device)

        def step(engine: Model, *unused: Any) -> float:
            total = 0.0
            for _ in range(self.ranks):
                piece = {name: tensor.to(device) for name, tensor in next(pieces).items()}
                labels = piece.pop("shift_labels").flatten()
                logits = engine(**piece, use_cache=False).logits.flatten(0, 1)
                summed = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
                loss = summed / (ROWS * (LENGTH - 1))
                total += loss.item()
                engine.backward(loss)
                engine.step()
            return total

        return engines.train(engine, optimizer, together, device, step)


@dataclass(frozen=True)
class Tiled(Training):
    """TiledMLP, which takes a row in unequal pieces to save memory, changes nothing."""

    way: str
    stage: int
    ranks: int

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan("fp32", "sgd", 1, self.ranks)

    def subject(self, rank: int, device: str) -> Trace:
        tiled, model = importlib.import_module(ULYSSES).TiledMLP, models.build("fp32", device)
        blocks = [part for part in model.modules() if type(part).__name__.endswith("MLP")]
        if not blocks:
            raise Skip("the model has no MLP to tile")
        for mlp in blocks:
            whole, weights = type(mlp).forward, list(mlp.parameters())
            mlp.forward = lambda x, f=whole, m=mlp, w=weights: tiled.apply(f, m, x, 3, w)
        engine, optimizer = engines.start(
            model, self.plan, ds_config.for_stage(self.stage, self.plan)
        )
        engines.prove(engine, self.plan, self.stage)
        return engines.train(engine, optimizer, self.plan, device)


LAYOUTS = ["length_first", "batch_first"]
FULL = [
    *grid(Attention, layout=LAYOUTS, rows=[1, 3], heads=[4, 5], ranks=[PARTS]),
    *grid(Ulysses, way=["ulysses"], model=["llama"], stage=[1, 2, 3], ranks=[PARTS]),
    *grid(Ulysses, way=["ulysses"], model=["grouped", "one_kv_head"], stage=[1], ranks=[PARTS]),
    *grid(Tiled, way=["tiled_mlp"], stage=[1, 2, 3], ranks=[PARTS]),
]
QUICK = [Attention("length_first", 1, 4, PARTS)]
ON_CHANGE = {
    "deepspeed/sequence/*": grid(Attention, layout=LAYOUTS, rows=[3], heads=[5], ranks=[PARTS]),
    "deepspeed/runtime/sequence_parallel/*": [
        Ulysses("ulysses", "grouped", 1, PARTS),
        Tiled("tiled_mlp", 3, PARTS),
    ],
}
