"""How often --cost is right: python benchmarks/cost_verdicts.py JOB SLOWDOWN TIMES [OPTION...]

JOB is `numpy` or `torch`. The new stack has a release of `extra` that adds the share SLOWDOWN to
the job's work: 0 for two stacks that cost the same, or 0.2. The options go to `compare`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

JOBS = {
    "numpy": """
import extra, numpy as np
rng = np.random.default_rng(0)
x, w1, w2 = (rng.normal(size=(96, 96)) / 10 for _ in range(3))
for _ in range(extra.more_of(2000)):
    h = np.tanh(x @ w1)
    error = h @ w2 - x
    w1 -= 1e-3 * x.T @ (error @ w2.T * (1 - h * h))
    w2 -= 1e-3 * h.T @ error
""",
    "torch": """
import extra, torch
model = torch.nn.TransformerEncoderLayer(128, 4, 512)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(22):
    for _ in range(extra.more_of(10)):
        model(torch.randn(64, 2, 128)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
""",
}
PINS = {"numpy": "numpy==2.1.3", "torch": "numpy==2.1.3\ntorch==2.5.1"}


def write_stack(folder, job, version, slowdown):
    info = f"extra-{version}.dist-info"
    with zipfile.ZipFile(folder / f"extra-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("extra.py", f"def more_of(work): return round(work * {1 + slowdown})")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: extra\nVersion: {version}"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        wheel.writestr(f"{info}/RECORD", "")
    url = (folder / f"extra-{version}-py3-none-any.whl").as_uri()
    (folder / f"{version}.txt").write_text(f"{PINS[job]}\nextra @ {url}")


def main():
    job, slowdown, times, *options = sys.argv[1:]
    verdicts, runs, minutes = Counter(), [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(JOBS[job])
        write_stack(folder, job, "1.0", 0)
        write_stack(folder, job, "1.1", float(slowdown))
        compare = ["compare", "1.0.txt", "1.1.txt", "--no-blame", "--cost", "--run=python job.py"]
        for _ in range(int(times)):
            started = time.monotonic()
            command = [sys.executable, "-m", "driftbisect", *compare, *options]
            subprocess.run(command, cwd=folder, capture_output=True)
            minutes.append((time.monotonic() - started) / 60)
            report = json.loads((folder / "driftbisect-out" / "report.json").read_bytes())
            kinds = " and ".join(found["kind"] for found in report["differences"])
            verdict = kinds or {0: "SAFE"}.get(report["exit_code"], "no answer")
            verdicts[verdict] += 1
            cost = report["costs"][-1]
            runs.append(cost["runs"])
            print(f"{verdict}: {cost['ratio']:.2f} in {cost['runs']} runs of each", flush=True)
    print(dict(verdicts))
    print(f"runs of each: {min(runs)} to {max(runs)}, median {statistics.median(runs):g}")
    print(f"minutes: at most {max(minutes):.1f}, median {statistics.median(minutes):.1f}")


if __name__ == "__main__":
    main()
