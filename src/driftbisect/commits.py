"""The last step of a search: from the two releases of each finding to the commit."""

import functools
from collections import defaultdict

from . import forges, history, isolation
from .bench import Bench
from .errors import Error
from .git import Repository
from .investigation import Investigation
from .lab import Lab
from .model import Commit, Finding
from .stacks import Stack
from .text import some
from .work import Work

# Or DeepSpeed adds the hash to its version, which users' scripts then fail to parse. It takes an
# empty string for none, and a blank drops out of the version.
_AS_A_RELEASE = (("DS_BUILD_STRING", " "),)


def conclude(investigation: Investigation, package: str | None) -> int:
    """`package` is the one that --repo is about. Whatever fails here, the findings stay."""
    lab, doubts = investigation.lab, list(investigation.doubts)
    for finding, twins in investigation.found if lab.options.commits or lab.options.repo else []:
        source = lab.options.repo if finding.package == package else None
        try:
            _trace(lab, investigation.work, finding, twins, source)
        except Error as error:
            where = f"{finding.package} {finding.before} and {finding.after}"
            doubts.append(f"No commit is named between {where}. {error}")
    if doubts:
        raise Error("\n".join(doubts))
    return 0


def _trace(
    lab: Lab, work: Work, finding: Finding, twins: isolation.Pair, source: str | None
) -> None:
    package, cases = finding.package, finding.cases
    with lab.progress.doing(f"fetching the history of {package}"):
        repository = Repository(source or _named_repository(lab, twins[1], package))
        old, new = (repository.release(package, v) for v in (finding.before, finding.after))

    sides = {
        change.after.case: (change.before.state, change.after.state) for change in finding.changes
    }
    stack = functools.partial(_stack, lab, repository, twins[1], package)
    bench: Bench[str] = Bench(lab, work, lambda c: f"{package} {c[:9]}", stack, [package], sides)
    for side, (commit, version) in enumerate([(old, finding.before), (new, finding.after)]):
        states = bench.states(commit, cases)
        if unlike := [case for case in cases if states[case] != sides[case][side]]:
            how = "does not build"
            if result := bench.results(commit, cases).get(unlike[0]):
                how = f"differs from the release on {some(unlike)}: {result.message or 'it passes'}"
            raise Error(f"The tag of {version}, {commit[:9]}, {how}.")

    culprits = history.locate(repository, bench, old, new, cases)
    _split(
        lab,
        finding,
        {case: [_describe(repository, c) for c in culprits[case]] for case in culprits},
    )
    if left := [case for case in cases if case not in culprits]:
        raise Error(f"For {some(left)}, runs of one commit disagree or the tags share no history.")


def _named_repository(lab: Lab, stack: Stack, package: str) -> str:
    installed = lab.environments.get(stack, [package]).packages()
    if package not in installed or not (url := forges.repository_of(installed[package])):
        raise Error(f"{package} names no repository in its metadata. Give one with --repo.")
    return url


def _stack(lab: Lab, repository: Repository, later: Stack, package: str, commit: str) -> Stack:
    """The later release's stack, with this commit in its place."""
    title, source = f"{package} {commit[:9]}", functools.partial(repository.checkout, commit)
    sites = lab.sites_beside(later, package)
    wheel = lab.builds.wheel(title, commit, source, later, sites, _AS_A_RELEASE)
    return lab.resolver.swapped(later, f"{package} @ {wheel.as_uri()}", later.recipe.as_of)


def _describe(repository: Repository, culprit: history.Culprit) -> Commit:
    title, page = repository.title(culprit.commit), forges.page(repository.address())
    merged_as = repository.title(culprit.merge) if culprit.merge else ""
    number = forges.pull_request(merged_as) or forges.pull_request(title)
    return Commit(
        hash=culprit.commit,
        title=title,
        link=page and f"{page}/commit/{culprit.commit}",
        pull_request=number and (f"{page}/pull/{number}" if page else f"#{number}"),
        dropped=culprit.dropped,
    )


def _split(lab: Lab, finding: Finding, suspects: dict[str, list[Commit]]) -> None:
    """One release can hold several changes. Each becomes a finding of its own."""
    groups = defaultdict(list)
    for change in finding.changes:
        groups[tuple(commit.hash for commit in suspects.get(change.after.case, []))].append(change)
    parts = []
    for hashes, changes in groups.items():
        cases = [change.after.case for change in changes]
        own = {
            "cases": cases,
            "changes": changes,
            "commit": hashes[0] if len(hashes) == 1 else None,
            "suspects": suspects.get(cases[0], []),
            "reproduce": finding.reproduce.replace(finding.cases[0], cases[0]),
        }
        parts.append(finding.model_copy(update=own))
    place = lab.report.findings.index(finding)
    lab.report.findings[place : place + 1] = parts
