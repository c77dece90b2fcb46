"""Healthy jobs of unusual shapes, each of a few lines: unusual.py WAY. They need no driftbisect."""

import copy
import sys

import torch
from torch import nn


def net(*sizes):
    return nn.Sequential(nn.Linear(sizes[0], 16), nn.Tanh(), nn.Linear(16, sizes[1]))


def train(model, optimizer, after_backward=lambda: None, after_step=lambda: None):
    for _ in range(5):
        model(torch.randn(8, 4)).pow(2).mean().backward()
        after_backward()
        optimizer.step(), optimizer.zero_grad(), after_step()


def gan():
    generator, critic = net(4, 4), net(4, 1)
    optimizers = [torch.optim.Adam(m.parameters(), 1e-2, (0.5, 0.9)) for m in (generator, critic)]
    for _ in range(5):
        fake = generator(torch.randn(8, 4))
        optimizers[1].zero_grad()
        (critic(fake.detach()).mean() - critic(torch.rand(8, 4)).mean()).backward()
        optimizers[1].step(), optimizers[0].zero_grad()
        (-critic(fake).mean()).backward()
        optimizers[0].step()


def closure():
    model = net(4, 2)
    optimizer = torch.optim.AdamW(model.parameters(), amsgrad=True)

    def loss():
        optimizer.zero_grad()
        model(torch.randn(8, 4)).pow(2).mean().backward()

    for _ in range(5):
        optimizer.step(closure=loss)


def line_search():
    model, x = net(4, 2), torch.randn(8, 4)
    optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3)

    def loss():
        optimizer.zero_grad()
        (value := model(x).pow(2).mean()).backward()
        return value

    for _ in range(5):
        optimizer.step(loss)


def frozen_in_turns():
    both = nn.Sequential(net(4, 4), net(4, 1))
    optimizers = [torch.optim.AdamW(part.parameters()) for part in both]
    for step in range(6):
        both.requires_grad_(False)[step % 2].requires_grad_(True)
        both(torch.randn(8, 4)).mean().backward()
        optimizers[step % 2].step(), optimizers[step % 2].zero_grad()


def moving_average():
    both = nn.ModuleList([student := net(4, 2), copy.deepcopy(student).requires_grad_(False)])
    both.forward = lambda x: both[0](x) - 0.5 * both[1](x)

    def follow():
        for own, average in zip(both[0].parameters(), both[1].parameters(), strict=True):
            average.data.lerp_(own.data, 0.1)

    train(both, torch.optim.SGD(student.parameters(), 0.1), after_step=follow)


def clipped_in_part():
    model = net(4, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train(model, optimizer, lambda: nn.utils.clip_grad_norm_(model[0].parameters(), 1e-3))


def clipped_by_value():
    model = net(4, 2)
    optimizer = torch.optim.RMSprop(model.parameters())
    train(model, optimizer, lambda: nn.utils.clip_grad_value_(model.parameters(), 1e-3))


def pure_bf16():
    """Its steps are too small for most of its weights to show them."""
    model = nn.Sequential(nn.LayerNorm(4), net(4, 2)).bfloat16()
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
    train(model, torch.optim.AdamW(model.parameters(), 1e-5))


def resumed():
    model = net(4, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step(), optimizer.zero_grad()
    train(model, optimizer)


def compiled_in_place():
    model = net(4, 2)
    model[0].compile(backend="eager")
    train(model, torch.optim.AdamW(model.parameters()))


def moved_dtensor():
    from torch.distributed import _tensor

    torch.distributed.init_process_group("gloo")
    mesh = _tensor.DeviceMesh("cpu", [0, 1])
    model = _tensor.distribute_module(nn.Linear(4, 2), mesh)
    model(_tensor.distribute_tensor(torch.randn(8, 4), mesh)).sum().backward()
    model.zero_grad()
    model.to(torch.float64)


def draw(rank):
    net(4, 2)(torch.rand(8, 4))


def spawned():
    torch.multiprocessing.spawn(draw, nprocs=2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
