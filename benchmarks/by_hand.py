"""The checks as one would run them by hand: torchrun by_hand.py FOLDER CASE...

No process is forked. Verdicts go to FOLDER/verdicts.json, and the exit code is 1 if a case failed.
"""

import dataclasses
import json
import os
import pickle
import sys
import time
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "checks"))

from harness import settings  # noqa: E402
from harness.cases import rank_count  # noqa: E402
from harness.judging.verdict import Verdict  # noqa: E402
from harness.runner import catalogue, preload, run_case, warm  # noqa: E402

RANK = int(os.environ["RANK"])


def run(case, folder):
    folder.mkdir(exist_ok=True)
    jobs = {run_case.PLAIN: partial(run_case.plain_runs, case, "cpu")} if RANK == 0 else {}
    if rank_count(case) > RANK:
        jobs[f"rank {RANK}"] = partial(run_case.subject_run, case, RANK, "cpu")
    for name, job in jobs.items():
        partial_file = folder / f"{name}.partial"
        partial_file.write_bytes(pickle.dumps(run_case.reply_to(case, "cpu", folder, 0, True, job)))
        partial_file.rename(folder / name)
        warm._clean_up()  # what a fork gets for nothing


def decide(case, folder):
    names = [f"rank {rank}" for rank in range(rank_count(case))]
    while not all((folder / name).exists() for name in names):
        time.sleep(0.01)
    replies = {
        name: pickle.loads((folder / name).read_bytes()) for name in [run_case.PLAIN, *names]
    }
    return run_case.decide(case, run_case.Run(names, replies))


def main():
    top, names = Path(sys.argv[1]).resolve(), sys.argv[2:]
    os.environ["TMPDIR"] = str(top)
    os.chdir(top)
    configs = {file.name: json.loads(file.read_bytes()) for file in ROOT.glob("ds_configs/*.json")}
    settings.take({"ds_configs": configs, "ops": str(top)})
    entries = catalogue.load({ROOT / "checks" / f"{name.partition('[')[0]}.py" for name in names})
    # zero.Init leaves its patches on the classes of torch, so it comes last.
    cases = {name: entries[name].case for name in sorted(names, key=lambda name: "init" in name)}
    preload.preload({need for case in cases.values() for need in case.needs}, "cpu")

    verdicts = {}
    for number, (name, case) in enumerate(cases.items()):
        if not case.kernels:
            run(case, top / str(number))
        if RANK == 0:
            verdicts[name] = Verdict("skip") if case.kernels else decide(case, top / str(number))
    if RANK == 0:
        told = {name: dataclasses.asdict(verdict) for name, verdict in verdicts.items()}
        (top / "verdicts.json").write_text(json.dumps(told))
    os._exit(any(verdict.signature for verdict in verdicts.values()))


if __name__ == "__main__":
    main()
