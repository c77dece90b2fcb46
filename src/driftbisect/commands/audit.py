"""The `audit` command: looks a stack's versions up in the list of known bugs."""

import functools
from datetime import datetime
from pathlib import Path

import click

from driftbisect.commands import flags, lifecycle
from driftbisect.commands.stack_arguments import read_stack
from driftbisect.known_bugs import bug_list, declared_releases
from driftbisect.known_bugs.audit import Audit
from driftbisect.known_bugs.bug_list import Bug
from driftbisect.known_bugs.declared_releases import DeclaredReleases
from driftbisect.known_bugs.reach import reaches
from driftbisect.model import parsing
from driftbisect.model.report import CaseNotJudged, Report, Verdict
from driftbisect.util.errors import UsageError, did_you_mean
from driftbisect.util.text import count
from driftbisect.workloads.checks.library_configs import Reader

_flag = functools.partial(flags.flag, default=(), see="audit.md")
_file_flag = functools.partial(_flag, read=parsing.path, kind=Path)


@click.command()
@click.argument("stacks", nargs=-1, required=True, metavar="STACK...")
@_file_flag(
    "--ds-config FILE",
    "Keep only the bugs that reach this DeepSpeed config file.",
    example="configs/zero2.json",
)
@_file_flag(
    "--accelerate-config FILE",
    "Keep only the bugs that reach this accelerate config file.",
    example="configs/fsdp.yaml",
)
@_flag("--ignore ID", "Leave this bug out.", example="loss-scale-growth")
@flags.flag(
    "--python X.Y",
    "The Python to read the stack's markers for.",
    example="3.11",
    otherwise="every one that the stack allows",
    read=parsing.python,
    see="audit.md",
)
@flags.OUT
def audit(
    stacks: tuple[str, ...],
    ds_config: tuple[Path, ...],
    accelerate_config: tuple[Path, ...],
    ignore: tuple[str, ...],
    python: str | None,
    out: Path,
) -> int:
    """Say which known bugs a stack has. Nothing is installed.

    STACK is a requirements or lock file, an environment, a date, or a file at a git revision.
    """
    known = bug_list.load()
    for name in set(ignore) - known.bugs.keys():
        raise UsageError(
            f"--ignore: no known bug is called {name}.{did_you_mean(name, known.bugs)}"
        )
    files = [("deepspeed", file) for file in ds_config]
    configs = Reader().read([*files, *(("accelerate", file) for file in accelerate_config)])
    for config in configs:
        config.require_usable()
    used = {name for c in configs for name in [c.library, *c.traits.get("uses", [])]}

    def counts(name: str, bug: Bug) -> bool:
        return name not in ignore and (not configs or any(reaches(bug, c.traits) for c in configs))

    with lifecycle.reporting("audit", out) as recorder:
        report = recorder.report
        report.title = ", ".join(stacks)
        report.setting = f"against {count(len(known.bugs), 'known bug')}"
        for source in map(read_stack, stacks):
            if isinstance(source.origin, datetime):
                declared = declared_releases.at_date(source.origin.date(), known)
            else:
                declared = declared_releases.in_file(source.origin, python, used, known)
            _add(declared, source.name, Audit(known, counts), report)
        report.verdicts.append(_verdict(report))
        report.exit_code = 1 if report.advisories else 0
    return report.exit_code


def _add(declared: DeclaredReleases, stack: str, audit: Audit, report: Report) -> None:
    """Add one stack's bugs to the report, and the packages that could not be judged."""
    where = "" if stack == report.title else f" of {stack}"
    for note in declared.notes:
        report.note(f"{stack}: {note}")
    for package, requirements in declared.packages.items():
        answer = audit.of(package, requirements)
        advisories = map(audit.known.advisory, answer.bugs)
        report.advisories += [new for new in advisories if new not in report.advisories]
        if answer.notes:
            report.note("\n".join(answer.notes))
        if answer.not_judged:
            case, reason = package + where, answer.not_judged.reason
            report.not_judged.append(
                CaseNotJudged(case=case, reason=reason, comparison=report.title)
            )


def _verdict(report: Report) -> Verdict:
    names = ", ".join(found.case for found in report.not_judged)
    if report.advisories:
        text = f"FOUND: {count(len(report.advisories), 'known bug')}"
        text += f". Others were not ruled out for {names}" if names else ""
        return Verdict(name=report.title, safe=False, text=text)
    if names:
        text = f"NOT KNOWN: no bug was found, but some were not ruled out for {names}"
        return Verdict(name=report.title, safe=False, judged=False, text=text)
    return Verdict(name=report.title, safe=True, text="No known bug applies")
