"""Checks an entry of known_bugs.toml again: python benchmarks/recheck.py ID [OPTION...]

Its cases run on its first and last bad release, where one must fail as listed, and on its good
ones, where none may. The options go to `driftbisect check`. Without any, other packages are as of
each release's date, so `--with torch==2.5.1` saves downloads. The exit code is 1 if the entry is
not borne out.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from driftbisect.known_bugs import bug_list
from driftbisect.known_bugs.bug_list import Bug
from driftbisect.model.report import Report
from driftbisect.model.result import Result, tally


def results(bug: Bug, version: str, options: list[str]) -> list[Result]:
    cases = " or ".join(dict.fromkeys(symptom.id for symptom in bug.cases))
    with tempfile.TemporaryDirectory() as out:
        check = ["check", f"{bug.package}=={version}", "-k", cases, "--out", out, *options]
        if bug.device:
            check += ["--device", bug.device]
        subprocess.run([sys.executable, "-m", "driftbisect", *check], stdout=subprocess.DEVNULL)
        report = Report.model_validate_json(Path(out, "report.json").read_bytes())
    return [result for probe in report.probes for result in probe.results]


def observed(bug: Bug, found: list[Result]) -> str:
    if any(symptom.describes(result) for symptom in bug.cases for result in found):
        return "bad"
    has_run = any(result.outcome != "skip" and result.cause is None for result in found)
    return "good" if has_run else "untestable"


def main() -> None:
    bugs = bug_list.load().bugs
    if len(sys.argv) < 2 or sys.argv[1] not in bugs:
        sys.exit(f"Name an entry of known_bugs.toml, such as {next(iter(bugs))}.")
    bug, is_borne_out = bugs[sys.argv[1]], True
    if bug.cost:
        sys.exit(f"Only a job shows it: driftbisect scan {bug.package} {' '.join(bug.good)} --cost")
    if not bug.cases:
        sys.exit(f"Only a comparison shows it: driftbisect scan {bug.package} {' '.join(bug.good)}")
    for version, listed in (
        dict.fromkeys(bug.bad, "bad") | dict.fromkeys(bug.good, "good")
    ).items():
        found = results(bug, version, sys.argv[2:])
        seen = observed(bug, found)
        print(f"{bug.package} {version}: listed as {listed}, seen {seen} ({tally(found)})")
        is_borne_out &= seen == listed
    sys.exit(0 if is_borne_out else 1)


if __name__ == "__main__":
    main()
