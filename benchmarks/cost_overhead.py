"""What --cost adds to a job's time: python benchmarks/cost_overhead.py PIN...

The pins give a stack with torch. Whole runs differ by more than is to be shown here. So the
measured job starts twins, one without the startup hook, which take their steps in turns. The error
is that between eight such pairs.
"""

import shlex
import sys
import tempfile
import time
from pathlib import Path

from driftbisect.commands import lifecycle
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.model.report import Report
from driftbisect.reports.recorder import ReportRecorder
from driftbisect.workloads.command.options import CommandOptions

STEPS = """
import os, sys, time, torch
torch.set_num_threads(1)  # or the threads of the one that waits would spin
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
device = "cuda" if torch.cuda.is_available() else "cpu"
wait = torch.cuda.synchronize if device == "cuda" else int
layer = torch.nn.TransformerEncoderLayer
models = {
    "4 wide layers": torch.nn.Sequential(*(layer(256, 4, 1024) for _ in range(4))),
    "24 narrow layers": torch.nn.Sequential(*(layer(16, 4, 16) for _ in range(24))),
}
optimizers = {n: torch.optim.AdamW(m.to(device).parameters()) for n, m in models.items()}
for name in map(str.strip, sys.stdin):
    started, model = time.perf_counter(), models[name]
    model(torch.ones(32, 2, model[0].linear1.in_features, device=device)).sum().backward()
    optimizers[name].step()
    optimizers[name].zero_grad()
    wait()
    print(time.perf_counter() - started, flush=True)
"""
JOB = f"""
import os, statistics, subprocess, sys
# Whether malloc gives memory back after each step is luck, and changes a step's time by a tenth.
hooked = os.environ | dict.fromkeys(["MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_"], "500000000")
plain = {{n: v for n, v in hooked.items() if not n.startswith("DRIFTBISECT_")}}
plain["PYTHONPYCACHEPREFIX"] = os.environ.get("DRIFTBISECT_BYTECODE", "")
pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
ratios = {{"4 wide layers": [], "24 narrow layers": []}}

def step(process, name):
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())

for _ in range(8):
    command = [sys.executable, "-c", {STEPS!r}]
    twins = [subprocess.Popen(command, env=variables, **pipes) for variables in (hooked, plain)]
    for name in ratios:
        turns = [[step(twin, name) for twin in twins] for _ in range(45)][5:]
        ratios[name].append(statistics.median(measured / alone for measured, alone in turns))
    for twin in twins:
        twin.communicate()
for name, found in ratios.items():
    error = statistics.stdev(found) / len(found) ** 0.5
    print(f"a step of {{name}}: {{statistics.mean(found):.3f}} times, +- {{2 * error:.3f}}")
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(JOB)
        line = shlex.join(["python", f"{folder}/job.py"])
        options = Options(command=CommandOptions(run=line, cost=True, follow=3600))
        workload = options.workload(matrix_file.load(None))
        recorder = ReportRecorder(Report(command=""), Path(folder))
        stacks, prober = lifecycle.services(options, workload, recorder)
        variant = stacks.variant(stacks.for_pins(sys.argv[1:], []), sys.argv[1:])
        prober.environments.get(variant).unshare()
        started = time.process_time()
        result = prober.probe("the job", variant, ["run"])["run"]
        share = (time.process_time() - started) / result.seconds
    print(f"{result.log}\nwatching from outside: {share:.1%} of one core")


if __name__ == "__main__":
    main()
