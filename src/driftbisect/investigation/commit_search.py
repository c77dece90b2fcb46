"""Goes on from the two releases of each finding to the commit between them."""

from collections import defaultdict
from dataclasses import dataclass, replace

from driftbisect.environments.venvs import Environments
from driftbisect.investigation.axes.commits import CommitAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.findings import Answer, Found
from driftbisect.investigation.options import SearchOptions
from driftbisect.model.finding import Commit, Finding
from driftbisect.model.stack import Stack
from driftbisect.model.variant import Variant
from driftbisect.packages import forges
from driftbisect.packages.git import Repository
from driftbisect.search import commit_graph
from driftbisect.search.bisection import States
from driftbisect.stacks.resolver import Resolver
from driftbisect.util import progress
from driftbisect.util.errors import Error
from driftbisect.util.text import some


@dataclass(frozen=True)
class CommitSearch:
    options: SearchOptions
    resolver: Resolver
    answer: Answer

    def name_commits(self, package: str | None = None) -> None:
        """Add the commits to the answer's findings, if the options ask for that.

        `package` is the one that --repo is about. The default is the one that is blamed, if there
        is only one. If this fails, the findings stay as they are.
        """
        if not (self.options.commits or self.options.repo):
            return
        of_packages = [found for found in self.answer.found if found.finding.axis == "package"]
        if package is None and len({found.finding.name for found in of_packages}) == 1:
            package = of_packages[0].finding.name
        for found in of_packages:
            finding = found.finding
            source = self.options.repo if finding.name == package else None
            where = f"{finding.name} {finding.before} and {finding.after}"
            doubt = f"No commit is named between {where}."
            try:
                suspects = self._suspects(found, source)
            except Error as error:
                self.answer.doubts.append(f"{doubt} {error}")
                continue
            place, parts = self.answer.found.index(found), _split_by_commit(finding, suspects)
            self.answer.found[place : place + 1] = [replace(found, finding=part) for part in parts]
            if left := [case for case in finding.cases if case not in suspects]:
                self.answer.doubts.append(
                    f"{doubt} For {some(left)}, runs of one commit disagree or the tags share no "
                    "history."
                )

    def _suspects(self, found: Found, source: str | None) -> dict[str, list[Commit]]:
        """Return the commits that may have changed each case."""
        finding, stack, bisector = found.finding, found.pair[1], found.bisector
        package, environments = finding.name, bisector.prober.environments
        with progress.doing(f"fetching the history of {package}"):
            repository = Repository(source or _repository_in_metadata(environments, stack, package))
            old, new = (repository.release(package, v) for v in (finding.before, finding.after))

        state = bisector.judge.state
        before = {change.before.case: state(change.before) for change in finding.changes}
        after = {change.after.case: state(change.after) for change in finding.changes}
        axis = CommitAxis(package, repository, stack, self.resolver, environments)
        commits = bisector.along(axis, {case: (before[case], after[case]) for case in after})
        _require_like_release(commits, old, finding.before, before)
        _require_like_release(commits, new, finding.after, after)

        culprits = commit_graph.locate(repository, commits.evidence, old, new, finding.cases)
        return {case: [_describe(repository, c) for c in culprits[case]] for case in culprits}


def _repository_in_metadata(environments: Environments, stack: Stack, package: str) -> str:
    installed = environments.get(Variant(stack, frozenset([package]))).packages()
    if package not in installed or not (url := forges.repository_of(installed[package])):
        raise Error(f"{package} names no repository in its metadata. Give one with --repo.")
    return url


def _require_like_release(commits: Bisector[str], tag: str, version: str, states: States) -> None:
    """Raise an error unless the tagged commit gives the same results as the published release."""
    found = commits.evidence.states(tag, states)
    if unlike := [case for case in states if found[case] != states[case]]:
        how = "does not build"
        if result := commits.results(tag, states).get(unlike[0]):
            how = f"differs from the release on {some(unlike)}: {result.message or 'it passes'}"
        raise Error(f"The tag of {version}, {tag[:9]}, {how}.")


def _describe(repository: Repository, culprit: commit_graph.Culprit) -> Commit:
    title, page = repository.title(culprit.commit), forges.page(repository.address())
    merge_title = repository.title(culprit.merge) if culprit.merge else ""
    number = forges.pull_request(merge_title) or forges.pull_request(title)
    return Commit(
        hash=culprit.commit,
        title=title,
        link=page and f"{page}/commit/{culprit.commit}",
        pull_request=number and (f"{page}/pull/{number}" if page else f"#{number}"),
        dropped=culprit.dropped,
    )


def _split_by_commit(finding: Finding, suspects: dict[str, list[Commit]]) -> list[Finding]:
    """Return one finding for each commit, since a release can hold several changes."""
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
        }
        parts.append(finding.model_copy(update=own))
    return parts
