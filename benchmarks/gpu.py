"""Times `quick` on a GPU against another release: python benchmarks/gpu.py PYTHON ARGUMENT...

PYTHON has that release of driftbisect installed, and both run the cases of its `quick`. The
arguments give the stack, as in: deepspeed==0.20.3 --host-torch python3 --wheelhouse wheels

The compiled kernels in the cache are deleted first.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from driftbisect.util import paths

OTHER, *STACK = sys.argv[1:]


def check(python, *options):
    """Return the seconds that a run takes, and the results of each of its probes by case."""
    with tempfile.TemporaryDirectory() as out:
        command = [python, "-m", "driftbisect", "check", *STACK, *options, "--device", "cuda"]
        started = time.monotonic()
        subprocess.run([*command, "--rerun", "--out", out], capture_output=True, cwd=out)
        seconds = time.monotonic() - started
        report = json.loads(Path(out, "report.json").read_bytes())
    if report["error"]:
        sys.exit(report["error"])
    return seconds, [{r["case"]: r for r in probe["results"]} for probe in report["probes"]]


def say_whether_alike(what, ours, others):
    for field in ("outcome", "signature", "error"):
        differing = [case for case in others if ours[case][field] != others[case][field]]
        same = len(others) - len(differing)
        print(f"  same {field} as {what}: {same} of {len(others)}", *differing[:3], flush=True)


def main():
    listing = [OTHER, "-m", "driftbisect", "list", "--suite", "quick"]
    # Away from this checkout, whose matrix file is too new for it.
    lines = subprocess.check_output(listing, text=True, cwd=tempfile.gettempdir()).splitlines()
    cases = ["-k", " or ".join(line.split()[0] for line in lines)]
    # A few of them build the environment and its bytecode.
    check(sys.executable, "-k", f"({cases[1]}) and (trainer or lora or stream)")

    shutil.rmtree(paths.cache() / "ops", ignore_errors=True)
    print(f"with kernels to compile: {check(sys.executable, *cases)[0]:.0f} s", flush=True)
    ours, (results,) = check(sys.executable, *cases)
    print(f"with kernels cached: {ours:.0f} s", flush=True)
    # The other release starts fresh processes for each case.
    theirs, (others,) = check(OTHER, *cases)
    print(f"the other release: {theirs:.0f} s, {theirs / ours:.2f} times as long")
    print("  it compiled for", sum(r["seconds"] > 30 for r in others.values()), "cases")
    say_whether_alike("the other release", results, others)


if __name__ == "__main__":
    main()
