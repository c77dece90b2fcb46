"""The `audit` command: looks a stack's versions up in the list of known bugs."""

import functools
import os
from datetime import datetime
from pathlib import Path

import click

from driftbisect.commands import flags, lifecycle
from driftbisect.commands.stack_arguments import read_stack
from driftbisect.known_bugs import bug_list, declared_releases, upgrade
from driftbisect.known_bugs.audit import Audit
from driftbisect.known_bugs.bug_list import Bug, BugList
from driftbisect.known_bugs.declared_releases import DeclaredReleases
from driftbisect.known_bugs.reach import reaches
from driftbisect.model import parsing
from driftbisect.model.judgement import NotJudged
from driftbisect.model.report import Advisory, CaseNotJudged, Report, Verdict
from driftbisect.packages import revisions
from driftbisect.packages.lockfiles.declared import split_extras
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import UsageError, did_you_mean
from driftbisect.util.text import count, some
from driftbisect.workloads.checks.library_configs import Reader

_flag = functools.partial(flags.flag, default=(), see="audit.md")
_file_flag = functools.partial(_flag, read=parsing.path, kind=Path)


@click.command()
@click.argument("stacks", nargs=-1, required=True, metavar="STACK...")
@flags.flag(
    "--since OLD",
    "List only the bugs that the upgrade from this stack or git revision brings in or mends.",
    example="origin/main",
    see="audit.md#audit-an-upgrade",
)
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
    since: str | None,
    ds_config: tuple[Path, ...],
    accelerate_config: tuple[Path, ...],
    ignore: tuple[str, ...],
    python: str | None,
    out: Path,
) -> int:
    """Say which known bugs a stack has, or an upgrade brings in. Nothing is installed.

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

    def read(source: StackSource) -> DeclaredReleases:
        if isinstance(source.origin, datetime):
            return declared_releases.at_date(source.origin.date(), known)
        return declared_releases.in_file(source.origin, python, used, known)

    with lifecycle.reporting("audit", out) as recorder:
        report = recorder.report
        report.title = ", ".join(stacks) + ("" if since is None else f" since {since}")
        report.setting = f"against {count(len(known.bugs), 'known bug')}"
        for source in map(read_stack, stacks):
            new, where = read(source), f" of {source.name}" if len(stacks) > 1 else ""
            for note in new.notes:
                report.note(f"{source.name}: {note}")
            if since is None:
                _add(new, where, Audit(known, counts), report)
            else:
                earlier = _earlier(since, source, report)
                old = read(earlier) if earlier else DeclaredReleases({})
                _add_effect(upgrade.effect(old, new, known, counts), where, known, report)
        report.verdicts.append(_verdict(report) if since is None else _verdict_on_upgrade(report))
        report.exit_code = 1 if report.advisories else 0
    return report.exit_code


def _earlier(since: str, new: StackSource, report: Report) -> StackSource | None:
    """Return the old stack. A git revision stands for the new stack's file, if it has that."""
    named = parsing.file_or_date(since)
    if isinstance(named, datetime) or ":" in since or Path(split_extras(since)[0]).exists():
        return read_stack(since)
    try:
        revisions.resolve(since)
    except UsageError as error:
        raise UsageError(f"--since: {since} is no file, date or git revision. {error}") from None
    if isinstance(new.origin, datetime) or ":" in new.name:
        raise UsageError(f"--since: {new.name} is no file of the work tree. Write {since}:PATH.")
    try:
        return read_stack(f"{since}:./{os.path.relpath(new.origin)}")
    except UsageError as error:
        report.note(str(error))
        return None


def _add(declared: DeclaredReleases, where: str, audit: Audit, report: Report) -> None:
    """Add one stack's bugs to the report, and the packages that could not be judged."""
    of_stack = Audit(
        audit.known, lambda name, bug: audit.counts(name, bug) and declared.has_the_others_for(bug)
    )
    for package, requirements in declared.packages.items():
        answer = of_stack.of(package, requirements)
        _extend(report.advisories, answer.bugs, audit.known)
        if answer.notes:
            report.note("\n".join(answer.notes))
        if answer.not_judged:
            _add_not_judged(package + where, answer.not_judged, report)


def _add_effect(effect: upgrade.Effect, where: str, known: BugList, report: Report) -> None:
    _extend(report.advisories, effect.brought_in, known)
    _extend(report.mended, effect.mended, known)
    for package, why in effect.not_judged.items():
        _add_not_judged(package + where, why, report)
    if names := ", ".join(effect.perhaps_new):
        report.note(f"The new stack{where} has these, and the old one was not measured: {names}.")
    if names := some(effect.unmeasured, 6):
        report.note(f"Not measured on the new stack{where}, which may have them: {names}.")
    if effect.kept:
        kept = count(len(effect.kept), "known bug")
        report.note(f"Both stacks{where} have {kept}. Leave out --since to list them.")


def _extend(advisories: list[Advisory], bugs: list[str], known: BugList) -> None:
    advisories += [new for new in map(known.advisory, bugs) if new not in advisories]


def _add_not_judged(package: str, why: NotJudged, report: Report) -> None:
    entry = CaseNotJudged(case=package, reason=why.reason, comparison=report.title)
    report.not_judged.append(entry)


def _verdict_on_upgrade(report: Report) -> Verdict:
    mends = f". It mends {count(len(report.mended), 'known bug')}" if report.mended else ""
    if report.advisories:
        text = f"FOUND: the upgrade brings in {count(len(report.advisories), 'known bug')}{mends}"
        return Verdict(name=report.title, safe=False, text=text)
    if names := ", ".join(found.case for found in report.not_judged):
        text = f"NOT KNOWN: whether the upgrade brings in a bug is not known for {names}{mends}"
        return Verdict(name=report.title, safe=False, judged=False, text=text)
    return Verdict(name=report.title, safe=True, text=f"The upgrade brings in no known bug{mends}")


def _verdict(report: Report) -> Verdict:
    # With several stacks, each is "PACKAGE of STACK".
    names = ", ".join(dict.fromkeys(found.case.split()[0] for found in report.not_judged))
    if report.advisories:
        text = f"FOUND: {count(len(report.advisories), 'known bug')}"
        text += f". Others were not ruled out for {names}" if names else ""
        return Verdict(name=report.title, safe=False, text=text)
    if names:
        text = f"NOT KNOWN: no bug was found, but some were not ruled out for {names}"
        return Verdict(name=report.title, safe=False, judged=False, text=text)
    return Verdict(name=report.title, safe=True, text="No known bug applies")
