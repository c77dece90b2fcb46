"""What --cost adds to a job's time: python benchmarks/cost_overhead.py PIN...

The pins give a stack with torch. Whole runs differ by more than is to be shown here. So the
measured job starts a twin without the startup hook, and the two take their steps in turns.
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

JOB = """
import os, statistics, subprocess, sys, time, torch
torch.set_num_threads(1)  # or the threads of the one that waits would spin
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
device = "cuda" if torch.cuda.is_available() else "cpu"
wait = torch.cuda.synchronize if device == "cuda" else int
plain = {n: v for n, v in os.environ.items() if not n.startswith("DRIFTBISECT_")}
plain["PYTHONPYCACHEPREFIX"] = os.environ.get("DRIFTBISECT_BYTECODE", "")
layer = torch.nn.TransformerEncoderLayer
models = {
    "4 wide layers": torch.nn.Sequential(*(layer(256, 4, 1024) for _ in range(4))),
    "24 narrow layers": torch.nn.Sequential(*(layer(16, 4, 16) for _ in range(24))),
}
optimizers = {n: torch.optim.AdamW(m.to(device).parameters()) for n, m in models.items()}

def step(name):
    started, model = time.perf_counter(), models[name]
    model(torch.ones(32, 2, model[0].linear1.in_features, device=device)).sum().backward()
    optimizers[name].step()
    optimizers[name].zero_grad()
    wait()
    return time.perf_counter() - started

def imports(variables):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], env=variables)
    return time.perf_counter() - started

def say(what, turns):
    ratios = [measured / alone for measured, alone in turns]
    error = statistics.stdev(ratios) / len(ratios) ** 0.5
    each = statistics.median(alone for _, alone in turns) * 1e3
    print(f"{what}, {each:.0f} ms: {statistics.median(ratios):.3f} times, +- {2 * error:.3f}")

if sys.argv[1:]:
    for line in sys.stdin:
        print(step(line.strip()), flush=True)
    sys.exit()
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
twin = subprocess.Popen([sys.executable, __file__, "twin"], env=plain, **pipes)

def turn(name):
    measured = step(name)
    print(name, file=twin.stdin, flush=True)
    return measured, float(twin.stdout.readline())

for name in models:
    say(f"a step of {name}", [turn(name) for _ in range(205)][5:])
twin.communicate()
say("importing torch", [(imports(None), imports(plain)) for _ in range(5)])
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
