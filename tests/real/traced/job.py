"""Trains a small Llama for a long time, and knows nothing of driftbisect: job.py SETUP [FAULT]"""

import os
import sys

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

SETUP, FAULT = [*(a for a in sys.argv[1:] if not a.startswith("--")), ""][:2]
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ACCUMULATION = 2


class WrongGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: 1.5 * gradient)


def plant(model, step):
    """Each fault begins at the step that its name gives, on the last rank."""
    if not FAULT.endswith(str(step)) or RANK != RANKS - 1:
        return
    layer = model.model.layers[1].mlp.down_proj
    usual = layer.forward
    if FAULT.startswith("forward"):
        layer.forward = lambda x: 1.5 * usual(x)
    elif FAULT.startswith("backward"):
        layer.forward = lambda x: WrongGradient.apply(usual(x))


def prepare(model):
    """Return the model to call, a backward function, and one that ends a micro-batch."""
    if SETUP.startswith("zero"):
        import deepspeed

        dist.init_process_group("gloo")
        config = {
            "train_micro_batch_size_per_gpu": 2,
            "gradient_accumulation_steps": ACCUMULATION,
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {"stage": int(SETUP[-1]), "reduce_bucket_size": 100_000},
        }
        optimizer = torch.optim.AdamW(model.parameters())
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        return engine, engine.backward, lambda is_last: engine.step()

    if SETUP == "fsdp1":
        from torch.distributed.fsdp import FullyShardedDataParallel

        dist.init_process_group("gloo")
        model = FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)
    elif SETUP == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        dist.init_process_group("gloo")
        for part in [*model.model.layers, model]:
            fully_shard(part)
    optimizer, backward = torch.optim.AdamW(model.parameters()), torch.Tensor.backward
    if SETUP == "accelerate":
        from accelerate import Accelerator

        accelerator = Accelerator(cpu=True)
        model, optimizer = accelerator.prepare(model, optimizer)
        backward = accelerator.backward

    def end(is_last):
        if is_last:
            optimizer.step()
            optimizer.zero_grad()

    return model, backward, end


def main():
    if SETUP != "unseeded":
        torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 37, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=2, **sizes)).to(DEVICE)
    if FAULT != "no_checkpointing":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    weight = model.model.layers[1].mlp.down_proj.weight
    if FAULT == "init":
        weight.data.mul_(1.5)
    wrapped, backward, end = prepare(model)

    torch.manual_seed(RANK)
    for step in range(1, 100_000):
        plant(model, step)
        for number in range(1, ACCUMULATION + 1):
            tokens = torch.randint(64, (2, 16)).to(DEVICE)
            if (FAULT, number, RANK) == (f"data{step}", ACCUMULATION, RANKS - 1):
                tokens = tokens.flip(1)
            backward(wrapped(input_ids=tokens, labels=tokens, use_cache=False).loss)
            end(number == ACCUMULATION)
        if f"update{step}" == FAULT:
            weight.data.mul_(0.9)
        if FAULT == "print":
            print("checksum", step, weight.double().sum().item())
            if step == 3:
                return


main()
