"""Finds the user's commit that changed a result and, if its lock file did that, the release."""

from dataclasses import dataclass

from driftbisect.investigation.axes.packages import PackageAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.findings import Answer, Found
from driftbisect.investigation.package_search import PackageSearch
from driftbisect.model.finding import Finding
from driftbisect.model.stack import Pair
from driftbisect.packages.git import Repository
from driftbisect.search import commit_graph
from driftbisect.search.bisection import Boundary
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.partial_upgrades import changed_packages
from driftbisect.util.text import count


@dataclass(frozen=True)
class ProjectSearch:
    stacks: StackBuilder
    history: Repository
    bisector: Bisector[str]
    answer: Answer

    def explain(self, good: str, bad: str, case: str) -> None:
        """Blame the case, whose results differ between the two commits."""
        boundaries = commit_graph.boundaries(self.history, self.bisector.evidence, good, bad, case)
        confirmed = list(filter(self.bisector.differs, boundaries.confirmed))
        self.answer.doubts += map(self.bisector.doubt, boundaries.doubtful)
        if not confirmed and not self.answer.doubts:
            self.answer.doubts.append("No commit could be blamed. Try --repeat 12.")
        for boundary in confirmed:
            pair = self.bisector.stack(boundary.before), self.bisector.stack(boundary.after)
            self.answer.add(Found(self._finding(boundary), pair, self.bisector))
            self._search_the_lock_file(boundary, pair)

    def _finding(self, boundary: Boundary[str]) -> Finding:
        # Where GOOD lies on another branch, a step towards the fork takes a commit away.
        is_lost = boundary.after in self.history.line(boundary.before)
        commit = boundary.before if is_lost else boundary.after
        change = self.bisector.change(boundary)
        return Finding(
            axis="commit",
            name=commit,
            kind=change.kind,
            detail=self.history.title(commit) + (" (only GOOD has it)" if is_lost else ""),
            untested=list(boundary.untested),
            cases=[boundary.case],
            changes=[change],
        )

    def _search_the_lock_file(self, boundary: Boundary[str], pair: Pair) -> None:
        """If the stack alone brings the change, with either commit's code, search its packages."""
        commits, cases = (boundary.before, boundary.after), [boundary.case]
        if not (changed := changed_packages(pair)):
            return
        names = f"the stack of {commits[0][:9]}", f"the stack of {commits[1][:9]}"
        axis = PackageAxis.between(pair, names, self.bisector.prober.environments)
        states = [self.bisector.evidence.states(commit, cases) for commit in commits]
        note = self.bisector.prober.recorder.note

        for commit in reversed(commits):
            packages = self.bisector.along(axis)
            packages.commit = self.bisector.axis.variant(commit).commit
            if [packages.evidence.states(end, cases) for end in axis.ends] == states:
                note(f"Packages were searched with the code of {commit[:9]}.")
                PackageSearch(self.stacks, axis, packages, self.answer).explain(cases)
                return
        note(
            f"Commit {commits[1][:9]} also changes {count(len(changed), 'package')}, but those "
            "alone do not bring the change."
        )
