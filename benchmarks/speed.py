"""The tool beside the ways of doing it by hand: python benchmarks/speed.py [NAME...]

Each comparison first runs what it needs untimed, so that downloads are cached and environments
built. All run on the CPU.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from expert import BY_HAND, TORCHRUN, Expert

from driftbisect.cache import folders
from driftbisect.util import paths

ENDS = ["0.12.4", "0.14.1"]
RELEASES = "0.12.4 0.12.5 0.12.6 0.13.0 0.13.1 0.13.2 0.13.3 0.13.4 0.13.5 0.14.0 0.14.1".split()  # noqa: SIM905
BISECT = ["bisect", "deepspeed", *ENDS]
OLD, CURRENT = ["deepspeed==0.14.1"], ["deepspeed==0.20.3", "--as-of", "2026-12-24"]
FINDING = re.compile("(BROKEN|FIXED|BETTER|CHANGED) in ")
ADAMW = "zero[stage2,fp32,adamw,accum1,ranks2]"
# On one stack, drift has no verdict that a run by hand could be compared with.
WITH_REFERENCE = ["--suite", "quick", "-k", "not drift"]


def tool(*arguments, before=(), env=None):
    """Return the report. Its "progress" has each line of standard error, after its time."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "driftbisect", *arguments, "--device", "cpu", "--out", out]
        started, pipes = time.monotonic(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen([*before, *command], env=env, cwd=BY_HAND.parent, **pipes) as process:
            progress = [(time.monotonic() - started, line.decode()) for line in process.stderr]
        report = json.loads(Path(out, "report.json").read_bytes())
    if report["error"]:
        sys.exit(report["error"])
    return report | {"progress": progress}


def timed(function, *arguments, **options):
    started = time.monotonic()
    value = function(*arguments, **options)
    return time.monotonic() - started, value


def say(what, ours, theirs):
    print(f"{what}: {ours:.1f} s against {theirs:.1f} s, {theirs / ours:.2f} times", flush=True)


def suite(folder, stack=OLD):
    tool("check", *stack, *WITH_REFERENCE)
    ours, report = timed(tool, "check", *stack, *WITH_REFERENCE, "--rerun")
    (probe,) = report["probes"]
    results = {r["case"]: r for r in probe["results"] if r["outcome"] != "skip"}
    expert = Expert(folder, probe)
    expert.torchrun([case for case in results if not case.startswith("zero")][-1:])

    def one_each():
        return {case: expert.torchrun([case])[case] for case in results}

    for way, run in [("all", lambda: expert.torchrun(list(results))), ("each", one_each)]:
        theirs, verdicts = timed(run)
        say(f"quick on {stack[0]}, and one torchrun for {way}", ours, theirs)
        for field in ("outcome", "signature", "error"):
            others = [case for case in results if verdicts[case][field] != results[case][field]]
            print(f"  same {field}: {len(results) - len(others)} of {len(results)}", *others[:3])


def current_suite(folder):
    suite(folder, CURRENT)


def bisect(folder, options=(), cases=None):
    tool(*BISECT, *options)
    ours, report = timed(tool, *BISECT, *options, "--rerun")
    first = report["probes"][0]
    expert, cases = Expert(folder, first), cases or [r["case"] for r in first["results"]]
    for version in RELEASES:
        expert.swap(version)
    expert.torchrun([ADAMW])
    theirs, found = timed(expert.bisect, RELEASES, cases)
    say(f"bisect with {'--run' if options else 'quick'}", ours, theirs)
    steps = [(at, line.strip()) for at, line in report["progress"] if not line.startswith(" ")]
    say("  until its last finding", max(at for at, line in steps if FINDING.match(line)), theirs)
    print(*(f"  {at:5.0f} s  {line}" for at, line in steps), sep="\n")
    print("  found", sorted({f["after"] for f in report["findings"]}), "against", sorted(found))
    again = [r["seconds"] for p in report["probes"] if p["attempt"] > 1 for r in p["results"]]
    if options:
        say("  without the confirming probes", ours - sum(again), theirs)


def script(folder):
    line = f'{shlex.join([*TORCHRUN, "2", str(BY_HAND)])} "$DRIFTBISECT_OUTPUT" {ADAMW!r}'
    bisect(folder, ["--run", line, "--with", "transformers", "--with", "accelerate"], [ADAMW])


def repeated(folder):
    tool(*BISECT)
    seconds, _ = timed(tool, *BISECT, before=["unshare", "--net", "--map-root-user"])
    print(f"the bisect again, with no network: {seconds:.1f} s")


def disk(folder):
    """Counts uv's cache too, which starts empty here. The first release brings the build tools."""
    options = ["--as-of", "2024-04-16", "-k", ADAMW, "--rerun"]
    tool("check", *OLD, *options)

    def used():
        return folders.size([*folders.files(paths.cache()), *folders.files(folder)])

    for pin in ("deepspeed==0.14.2", "deepspeed==0.14.3"):
        for entry in folders.entries():
            if entry.pins == [pin]:
                entry.remove()
        before = used()
        tool("check", pin, *options, env={**os.environ, "UV_CACHE_DIR": str(folder)})
    print(f"one more release on disk: {(used() - before) / 1e6:.0f} MB")


def main():
    known = {f.__name__: f for f in (suite, current_suite, bisect, script, repeated, disk)}
    for name in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory() as folder:
            known[name](Path(folder))


if __name__ == "__main__":
    main()
