"""What --trace costs a job with 124M parameters: python benchmarks/tracing.py CHECK_ARGUMENT...

The arguments give a stack with torch and transformers. The job times its own steps, each from one
forward pass to the next, so all of the tracer's work is in them. It runs with and without --trace
in turns, and the faster run of each kind counts.
"""

import itertools
import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from driftbisect.cache import traces

TRACED_STEPS, TURNS = 3, 2
JOB = """
import resource, time, torch, transformers
on_a_gpu = torch.cuda.is_available()
device, shape, steps = ("cuda", (16, 1024), 60) if on_a_gpu else ("cpu", (2, 128), 9)
torch.manual_seed(0)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).to(device)
optimizer = torch.optim.AdamW(model.parameters())
times = []

def note_the_time(*_):
    if on_a_gpu:
        torch.cuda.synchronize()
    times.append(time.monotonic())

note_the_time()
for step in range(steps):
    tokens = torch.randint(50_000, shape, device=device)
    with torch.autocast(device, torch.bfloat16, enabled=on_a_gpu):
        loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == 0:
        model.register_forward_pre_hook(note_the_time)
host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print("measured", torch.cuda.max_memory_allocated() if on_a_gpu else host, *times)
"""


def measure(*options):
    """Return the job's figures, and the name of its trace."""
    with tempfile.TemporaryDirectory() as out:
        check = [sys.executable, "-m", "driftbisect", "check", *sys.argv[1:], *options, "--rerun"]
        line = shlex.join(["python", "-c", JOB])
        subprocess.run(
            [*check, "--run", line, "--out", out], capture_output=True, check=True, cwd=out
        )
        (result,) = json.loads(Path(out, "report.json").read_bytes())["probes"][0]["results"]
        log = Path(out, result["log_file"]).read_text()
    memory, *times = map(float, re.findall(r"measured (\d.*)", log)[0].split())
    later = times[TRACED_STEPS:]
    figures = {
        "traced steps, s": times[TRACED_STEPS] - times[0],
        "the same without the first, s": times[TRACED_STEPS] - times[1],
        "a later step, s": statistics.fmean(b - a for a, b in itertools.pairwise(later)),
        "memory, GB": memory / 1e9,
    }
    return figures, result["trace"]


def main():
    turns = [(measure(), measure("--trace", "--follow", "10m")) for _ in range(TURNS)]
    for name in turns[0][0][0]:
        plain, traced = (min(turn[side][0][name] for turn in turns) for side in (0, 1))
        print(f"{name}: {plain:.3f} -> {traced:.3f}, {traced / plain:.3f} times")
    print(f"trace: {traces.location(turns[0][1][1]).stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
