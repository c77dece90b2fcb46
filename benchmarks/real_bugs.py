"""Scores the checks on bugs that really happened: python benchmarks/real_bugs.py [NAME...]

A bug is caught when a case fails on the bad release, with that bug's signature, and passes on the
good one. The checks never see the list. Two kinds of bug are scored otherwise:

- One that no release has fixed names a `sibling`, a case that must pass on the bad release.
- One that only shows stack against stack is marked `moves`. A bisect must name its bad release.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomli

from driftbisect.known_bugs import bug_list

TABLE = tomli.loads(Path(__file__).with_suffix(".toml").read_text())


def with_releases(row: dict[str, Any]) -> dict[str, Any]:
    """Add the package, and the bad and the good release, from the list of known bugs."""
    bug = bug_list.load().bugs[row["id"]]
    if row["at"] == "start":
        return {**row, "package": bug.package, "bad": bug.bad[0], "good": bug.good_before}
    return {**row, "package": bug.package, "bad": bug.bad[-1], "good": bug.good_after}


def report(bug: dict[str, Any], command: list[str], cases: str) -> dict[str, Any]:
    """Run driftbisect on the bug's stack, and return its report."""
    stack = [*TABLE["stacks"][bug["stack"]], *bug.get("with", [])]
    options = [option if option.startswith("--") else f"--with={option}" for option in stack]
    with tempfile.TemporaryDirectory() as out:
        arguments = [*command, *options, "-k", cases, "--device", "cpu", "--out", out]
        subprocess.run([sys.executable, "-m", "driftbisect", *arguments], stdout=subprocess.DEVNULL)
        return json.loads(Path(out, "report.json").read_text())


def results(bug: dict[str, Any], version: str, cases: str) -> dict[str, dict[str, Any]]:
    probes = report(bug, ["check", f"{bug['package']}=={version}"], cases)["probes"]
    return {result["case"]: result for probe in probes for result in probe["results"]}


def catchers(bug: dict[str, Any]) -> list[str]:
    """Return a line for each case that catches the bug."""
    if bug.get("moves"):
        command = ["bisect", bug["package"], bug["good"], bug["bad"]]
        findings = report(bug, command, bug["cases"])["findings"]
        named = [finding for finding in findings if finding["after"] == bug["bad"]]
        return [f"{case}: moved" for finding in named for case in finding["cases"]]

    bad = results(bug, bug["bad"], bug["cases"])
    if "sibling" in bug:
        (sibling,) = results(bug, bug["bad"], bug["sibling"]).values()
        good = dict.fromkeys(bad, sibling)
    else:
        good = results(bug, bug["good"], bug["cases"])
    return [
        f"{case}: {result['message'][:90]}"
        for case, result in bad.items()
        if re.search(bug["reason"], f"{result['signature']}: {result['message']}")
        and good.get(case, {}).get("outcome") == "pass"
    ]


def main() -> None:
    bugs = {name: with_releases(TABLE["bugs"][name]) for name in sys.argv[1:] or TABLE["bugs"]}
    score = 0
    for name, bug in bugs.items():
        caught = catchers(bug)
        score += bool(caught)
        how = caught[0] if caught else "MISSED"
        print(f"{name:26} {bug['package']} {bug['bad']:7} {len(caught):2} {how}", flush=True)
    print(f"Caught {score} of {len(bugs)}.")


if __name__ == "__main__":
    main()
