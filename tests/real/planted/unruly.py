"""Cases that leave their processes in a bad state, each followed by a healthy one."""

import os
import time
from dataclasses import dataclass

from _bundled.zero import Zero

from harness.stack import deepspeed, torch


def patch(rank, device):
    backward = deepspeed.DeepSpeedEngine.backward
    deepspeed.DeepSpeedEngine.backward = lambda engine, loss: backward(engine, 1.00001 * loss)


def compiled_setting(rank, device):
    torch.set_grad_enabled(False)


def bad_index(rank, device):
    """On a GPU, this ruins the CUDA context."""
    torch.zeros(1, device=device)[torch.tensor([5], device=device)].item()


def die(rank, device):
    if rank:
        os.abort()


def hang(rank, device):
    time.sleep(1000 * rank)


DEEDS = {deed.__name__: deed for deed in (patch, compiled_setting, bad_index, die, hang)}


@dataclass(frozen=True)
class Unruly(Zero):
    does: str = ""
    after: str = ""

    def subject(self, rank, device):
        trace = super().subject(rank, device)
        if self.does:
            DEEDS[self.does](rank, device)
        return trace


FULL = [
    Unruly(2, "fp32", "sgd", 1, 2, **fields)
    for deed in DEEDS
    for fields in ({"does": deed}, {"after": f"after_{deed}"})
]
