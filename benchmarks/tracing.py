"""What --trace costs a job with 124M parameters: python benchmarks/tracing.py CHECK_ARGUMENT...

The arguments give a stack with torch and transformers. The job measures its own first three steps,
from the first forward pass until the tracer is done with the third.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from driftbisect.cache import traces

JOB = """
import atexit, resource, time

def report():  # registered first, so it runs after the tracer has ended the last step
    on_a_gpu = device == "cuda"
    if on_a_gpu:
        torch.cuda.synchronize()
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    memory = torch.cuda.max_memory_allocated() if on_a_gpu else host
    print("measured", time.monotonic() - started, memory)

atexit.register(report)
import torch, transformers
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).to(device)
optimizer = torch.optim.AdamW(model.parameters())
shape = (16, 1024) if device == "cuda" else (2, 256)
started = time.monotonic()
for step in range(3):
    tokens = torch.randint(50_000, shape, device=device)
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def measure(*options):
    """Return the job's seconds, its peak memory in bytes, and its result."""
    with tempfile.TemporaryDirectory() as out:
        check = [sys.executable, "-m", "driftbisect", "check", *sys.argv[1:], *options, "--rerun"]
        line = shlex.join(["python", "-c", JOB])
        subprocess.run([*check, "--run", line, "--out", out], capture_output=True, check=True)
        (result,) = json.loads(Path(out, "report.json").read_bytes())["probes"][0]["results"]
        log = Path(out, result["log_file"]).read_text()
    seconds, memory = re.findall(r"measured (\S+) (\S+)", log)[0]
    return float(seconds), int(memory), result


def main():
    seconds, memory, _ = measure()
    traced_seconds, traced_memory, result = measure("--trace")
    print(f"time: {traced_seconds:.1f} s, {traced_seconds / seconds:.2f} times")
    print(f"memory: {traced_memory / 1e9:.2f} GB, {traced_memory / memory:.3f} times")
    print(f"trace: {traces.location(result['trace']).stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
