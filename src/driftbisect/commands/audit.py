"""The `audit` command: looks a stack's versions up in the list of known bugs."""

import functools
from datetime import datetime
from pathlib import Path

import click
from packaging.requirements import Requirement

from driftbisect.commands import flags, lifecycle
from driftbisect.commands.stack_arguments import read_stack
from driftbisect.known_bugs import bug_list
from driftbisect.known_bugs.audit import Audit
from driftbisect.known_bugs.bug_list import Bug, BugList
from driftbisect.known_bugs.reach import reaches
from driftbisect.model import parsing
from driftbisect.model.report import Report, Verdict
from driftbisect.packages import lockfiles, pythons
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import UsageError, did_you_mean
from driftbisect.util.text import count, some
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
@flags.OUT
def audit(
    stacks: tuple[str, ...],
    ds_config: tuple[Path, ...],
    accelerate_config: tuple[Path, ...],
    ignore: tuple[str, ...],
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

    def counts(name: str, bug: Bug) -> bool:
        return name not in ignore and (not configs or any(reaches(bug, c.traits) for c in configs))

    with lifecycle.reporting("audit", out) as recorder:
        report = recorder.report
        report.title = ", ".join(stacks)
        report.setting = f"against {count(len(known.bugs), 'known bug')}"
        are_measured = [_audit(read_stack(stack), Audit(known, counts), report) for stack in stacks]
        report.verdicts.append(_verdict(report, all(are_measured)))
        report.exit_code = 1 if report.advisories else 0
    return report.exit_code


def _audit(stack: StackSource, audit: Audit, report: Report) -> bool:
    """Add the stack's bugs to the report. Return whether the list covers all that it pins."""
    answers = list(map(audit.of, _requirements(stack, audit.known, report)))
    if not answers:
        report.note(f"{stack.name} has no release of {some(list(audit.known.releases), 7)}.")
    for answer in answers:
        report.advisories += [new for new in answer.advisories if new not in report.advisories]
        if answer.notes:
            report.note("\n".join(answer.notes))
    return bool(answers) and all(answer.is_measured for answer in answers)


def _verdict(report: Report, is_measured: bool) -> Verdict:
    if report.advisories:
        text = f"FOUND: {count(len(report.advisories), 'known bug')}"
    elif is_measured:
        text = "No known bug applies"
    else:
        text = "NOT KNOWN: no bug is listed, but not all of this stack has been measured"
    return Verdict(name=report.title, safe=is_measured and not report.advisories, text=text)


def _requirements(stack: StackSource, known: BugList, report: Report) -> list[Requirement]:
    """Return what the stack says of each package that the list covers."""
    if isinstance(stack.origin, datetime):
        day = stack.origin.date()
        out = {p: [v for v, on in dates.items() if on < day] for p, dates in known.releases.items()}
        if unknown := [package for package in out if not out[package]]:
            report.note(f"Not audited, since the list starts later: {', '.join(unknown)}.")
        return [Requirement(f"{p}=={versions[-1]}") for p, versions in out.items() if versions]

    declared = lockfiles.read(stack.origin, pythons.RUNNING)
    limits = [*declared.constraints, *declared.requirements.values()]
    found: dict[str, Requirement] = {}
    for line in (line for line in limits if line.name in known.releases):
        merged = found.setdefault(line.name, Requirement(line.name))
        merged.specifier &= line.specifier
        merged.url = merged.url or line.url
    found |= {line.name: line for line in declared.overrides if line.name in found}
    if not (declared.complete or declared.installed) and found.keys() < known.releases.keys():
        absent = [package for package in known.releases if package not in found]
        report.note(
            f"Not in {stack.name}, and so not audited even if installed: {', '.join(absent)}."
        )
    for address in [*declared.unnamed, *map(str, declared.local)]:
        if any(package in address.lower() for package in known.releases):
            report.note(f"Not audited: {address} is no release. Try `driftbisect check`.")
    return list(found.values())
