"""Scores the checks on bugs that really happened: python benchmarks/real_bugs.py [NAME...]

A bug is caught when a case fails on the bad release, with that bug's signature, and passes on the
good one. The checks never see the list.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomli

TABLE = tomli.loads(Path(__file__).with_suffix(".toml").read_text())


def results(bug: dict[str, Any], version: str) -> dict[str, dict[str, Any]]:
    stack = [f"{bug['package']}=={version}", *TABLE["stacks"][bug["stack"]], *bug.get("with", [])]
    with tempfile.TemporaryDirectory() as out:
        command = ["check", *stack, "-k", bug["cases"], "--device", "cpu", "--out", out]
        subprocess.run([sys.executable, "-m", "driftbisect", *command], stdout=subprocess.DEVNULL)
        probes = json.loads(Path(out, "report.json").read_text())["probes"]
    return {result["case"]: result for probe in probes for result in probe["results"]}


def catchers(bug: dict[str, Any]) -> list[dict[str, Any]]:
    good, bad = results(bug, bug["good"]), results(bug, bug["bad"])
    return [
        result
        for case, result in bad.items()
        if re.search(bug["reason"], f"{result['signature']}: {result['message']}")
        and good.get(case, {}).get("outcome") == "pass"
    ]


def main() -> None:
    bugs = {name: TABLE["bugs"][name] for name in sys.argv[1:] or TABLE["bugs"]}
    score = 0
    for name, bug in bugs.items():
        caught = catchers(bug)
        score += bool(caught)
        how = f"{caught[0]['case']}: {caught[0]['message'][:90]}" if caught else "MISSED"
        print(f"{name:26} {bug['package']} {bug['bad']:7} {len(caught):2} {how}", flush=True)
    print(f"Caught {score} of {len(bugs)}.")


if __name__ == "__main__":
    main()
