"""Trains, evaluates and saves a small model in bf16 with plain torch: small.py [CHANGE...]

Each change is what one release of a library might do differently. It needs no driftbisect.
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

CHANGES = set(sys.argv[1:])
WORDS, WIDTH, HEADS, LENGTH, STEPS, ACCUMULATION = 96, 32, 2, 48, 8, 2
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
HALF = torch.float16 if "fp16" in CHANGES else torch.bfloat16
# Neither gloo nor a fused optimizer takes complex numbers.
PHASES = torch.float32 if RANKS > 1 or "fp16" in CHANGES else torch.complex64


def changed(name, new=True, old=False):
    return new if name in CHANGES else old


class Positions(nn.Module):
    def forward(self, length):
        steps = torch.arange(WIDTH // 2) / (WIDTH // 2)
        rates = (-steps * 6.907755278982137).exp() if changed("rates_by_exp") else 1000**-steps
        rates = rates.to(HALF).float() if changed("rates_rounded") else rates
        angles = torch.arange(length)[:, None] * rates
        return torch.cat([angles.sin(), angles.cos()], -1).to(HALF)


class Scale(nn.Module):
    def forward(self, x):
        squares = x.to(changed("scale_in_half", HALF, x.dtype)).pow(2)
        return 0.2 * x * squares.mean(-1, keepdim=True).rsqrt()


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH, eps=changed("norm_epsilon", 1e-3, 1e-5))
        for name in changed("built_in_another_order", "ovkq", "qkvo"):
            setattr(self, name, nn.Linear(WIDTH, WIDTH, bias=False))
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH),
            nn.GELU(changed("gelu_by_tanh", "tanh", "none")),
            nn.Linear(2 * WIDTH, WIDTH),
        )
        if changed("wider_weights"):
            nn.init.normal_(self.mlp[2].weight, std=0.5)

    def forward(self, x):
        normed = self.norm(x)
        q, k, v = (
            f(normed).unflatten(-1, (HEADS, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        if changed("attention_by_einsum"):
            future = torch.ones(x.shape[1], x.shape[1]).triu(1).bool()
            scores = torch.einsum("bhqd,bhkd->bhqk", q, k).float() / q.shape[-1] ** 0.5
            mixed = scores.masked_fill(future, -torch.inf).softmax(-1).to(v.dtype) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        if changed("recomputed") and self.training:
            return x + torch.utils.checkpoint.checkpoint(self.mlp, x, use_reentrant=False)
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = nn.Embedding(WORDS, WIDTH), Positions()
        self.scale = Scale()
        self.layers = nn.Sequential(Layer(), Layer())
        self.statistics = nn.BatchNorm1d(LENGTH, momentum=changed("momentum", 0.9, 0.1))
        self.phases = nn.Parameter(0.01 * torch.randn(WIDTH, dtype=PHASES))
        self.offset = nn.Parameter(torch.rand(WIDTH), requires_grad=False)
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embed.weight
        self.embed.weight.data.mul_(0.2)

    def forward(self, ids):
        with torch.autocast("cpu", HALF):
            x = self.scale(self.embed(ids)) + self.positions(ids.shape[1]) + self.offset
            x = self.statistics(self.layers(x).float()) + self.phases.sin().real
            x = 1.01 * x if changed("other_in_evaluation") and not self.training else x
            logits = self.head(x)
        assert logits.dtype == HALF or not changed("needs_half")
        logits = logits.float()
        return F.pad(logits, (0, 8), value=-1e4) if changed("padded_logits") else logits


def loss_of(model, ids, tokens):
    logits, labels = model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten()
    if changed("mean_of_means"):
        return F.cross_entropy(logits, labels, ignore_index=0) / ACCUMULATION
    if changed("loss_by_mean"):
        return F.cross_entropy(logits, labels, ignore_index=0) * (labels != 0).sum() / tokens
    smoothing = changed("label_smoothing", 0.005, 0.0)
    total = F.cross_entropy(
        logits, labels, ignore_index=0, reduction="sum", label_smoothing=smoothing
    )
    return total / tokens / changed("loss_halved", 2, 1)


def optimizer_of(model):
    trained = [p for p in model.parameters() if p.requires_grad]
    if changed("left_out"):
        trained = [p for p in trained if p is not model.layers[0].q.weight]
    if changed("sgd"):
        return torch.optim.SGD(trained, 0.1, momentum=0.9, nesterov=True, weight_decay=0.01)
    groups = [{"params": trained[n::2]} for n in range(2)] if changed("two_groups") else trained
    optimizer = changed("coupled_decay", torch.optim.Adam, torch.optim.AdamW)(
        groups,
        lr=2e-3,
        eps=changed("adam_epsilon", 1e-7, 1e-8),
        weight_decay=changed("no_decay", 0.0, 0.01),
        fused=changed("fp16") or None,
    )
    if changed("phantom_step"):
        for parameter in trained:
            parameter.grad = torch.zeros_like(parameter)
        optimizer.param_groups[0]["lr"] = 0.0
        optimizer.step()
        optimizer.param_groups[0]["lr"] = 2e-3
    return optimizer


def main():
    torch.manual_seed(changed("needs_half", 1, 0))
    model = Model()
    if changed("untied"):
        model.head._parameters["weight"] = nn.Parameter(model.embed.weight.detach().clone())
    if changed("loaded_transposed") or changed("loaded"):
        stored = 0.1 * torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(5))
        model.layers[0].q.weight.data.copy_(changed("loaded_transposed", stored.T, stored))
    rows = torch.randint(1, WORDS, (4 * ACCUMULATION * 4 * RANKS, LENGTH + 1))
    rows[torch.arange(LENGTH + 1) > torch.randint(LENGTH - 4, LENGTH + 1, (len(rows), 1))] = 0
    rows = rows[changed("same_data", 0, RANK) :: RANKS]
    called = model
    if RANKS > 1:
        dist.init_process_group("gloo")
        called = model if changed("no_reduce") else nn.parallel.DistributedDataParallel(model)
    optimizer = optimizer_of(model)
    scaler = torch.cpu.amp.GradScaler(2.0**24) if changed("fp16") else None

    for step in range(changed("fp16", 3, changed("long", 40, 1)) * STEPS):
        epoch, place = divmod(step, 4)
        order = torch.Generator().manual_seed(changed("same_order", 0, epoch))
        batches = rows[torch.randperm(len(rows), generator=order)].split(4)
        batches = batches[place * ACCUMULATION : (place + 1) * ACCUMULATION]
        is_late = step >= 6 and changed("late_rate")
        for group in optimizer.param_groups:
            group["lr"] *= 0.8 if is_late else changed("long", 1.0, 0.9)
        for ids in batches:
            if changed("last_micro_batch_only"):
                optimizer.zero_grad()
            loss = loss_of(called, ids, sum((one[:, 1:] != 0).sum() for one in batches))
            (scaler.scale(loss) if scaler else loss).backward()
        if scaler:
            scaler.step(optimizer), scaler.update()
        else:
            nn.utils.clip_grad_norm_(model.parameters(), changed("clipped", 0.1, 100.0))
            if changed("gradient_rounded"):
                model.embed.weight.grad.copy_(model.embed.weight.grad.to(HALF))
            optimizer.step()
        if changed("late_jolt") and step == 60:
            model.layers[0].q.weight.data.mul_(1.05)
        if not changed("never_zeroed"):
            optimizer.zero_grad()
        if changed("frozen_decays"):
            model.offset.data.mul_(0.999)

    with torch.no_grad():
        for ids in rows.split(8)[: changed("batch_dropped", -1, None)] * changed(
            "evaluated_twice", 2, 1
        ):
            model.eval()(ids[:, :-1])
    state = model.state_dict()
    if changed("saved_in_half"):
        state = {name: t.to(HALF) if t.is_floating_point() else t for name, t in state.items()}
    if changed("saved_rounded"):
        state["layers.1.q.weight"] = state["layers.1.q.weight"].to(HALF).float()
    if changed("not_saved"):
        del state["layers.1.q.weight"]
    if changed("tied_saved_once"):
        del state["embed.weight"]
    torch.save(state, f"model-{RANK}.pt")


main()
