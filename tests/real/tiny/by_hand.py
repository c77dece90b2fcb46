"""A training loop for a cluster, with DDP or with DeepSpeed, which names its GPUs and its host."""

import argparse
import os

import torch
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=int(os.environ["LOCAL_RANK"]))
parser.add_argument("--deepspeed")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--batch_size", type=int, default=16)
parser.add_argument("--grad_accum", type=int, default=4)
flags = parser.parse_args()

torch.cuda.set_device(flags.local_rank)
torch.distributed.init_process_group(
    "nccl",
    init_method=f"tcp://node-0.invalid:{os.environ['MASTER_PORT']}",
    world_size=16,
    rank=int(os.environ["RANK"]),
)
model = transformers.AutoModelForCausalLM.from_pretrained("model").cuda()
rows = torch.randint(32000, (5000, 24), generator=torch.Generator().manual_seed(0))
sampler = torch.utils.data.DistributedSampler(rows)
loader = torch.utils.data.DataLoader(rows, flags.batch_size, sampler=sampler, pin_memory=True)

if flags.deepspeed:
    import deepspeed

    engine, *_ = deepspeed.initialize(model=model, config=flags.deepspeed)
    for _ in range(flags.epochs):
        for batch in loader:
            engine.backward(engine(batch.to(engine.device), labels=batch.cuda()).loss)
            engine.step()
else:
    model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[flags.local_rank])
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 1000, 50_000)
    scaler = torch.cuda.amp.GradScaler()
    for _ in range(flags.epochs):
        for number, batch in enumerate(loader, 1):
            with torch.cuda.amp.autocast():
                loss = model(batch.to("cuda"), labels=batch.cuda()).loss
            scaler.scale(loss / flags.grad_accum).backward()
            if number % flags.grad_accum == 0:
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                optimizer.zero_grad()
    torch.distributed.all_reduce(loss.detach(), op=torch.distributed.ReduceOp.AVG)
    torch.distributed.barrier(device_ids=[flags.local_rank])
