"""Finds the smallest sets of keys that turn a good config file into a bad one."""

from dataclasses import dataclass
from itertools import product

from driftbisect.investigation.axes.config_keys import ConfigAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.findings import Answer, Found
from driftbisect.model.finding import Finding, by_kind
from driftbisect.search.evidence import CONFIRMING_RUNS
from driftbisect.search.subsets import Changes, Subsets
from driftbisect.util.text import some


@dataclass(frozen=True)
class ConfigSearch:
    axis: ConfigAxis
    # Has probed both ends.
    bisector: Bisector[Changes]
    answer: Answer

    def explain(self, cases: list[str]) -> None:
        """Blame each of these cases, whose results differ between the two files."""
        start, goal = (self.bisector.evidence.states(end, cases) for end in self.axis.ends)
        # A mix that fails in a third way is untestable.
        mixes = self.bisector.along(self.axis, {case: (start[case], goal[case]) for case in cases})
        subsets = Subsets(Changes, mixes.evidence.states, start, goal)
        for keys, own in subsets.causes(list(self.axis.pair.keys), cases):
            self._confirm(mixes, keys, own)

        explained = {case for finding in self.answer.findings for case in finding.cases}
        left = [case for case in cases if case not in explained]
        if left and not self.answer.doubts:
            self.answer.doubts.append(f"No key could be blamed for {some(left)}. Try --repeat 12.")

    def _confirm(self, mixes: Bisector[Changes], keys: list[str], cases: list[str]) -> None:
        """Run the good file again with and without these keys, and report them if that holds."""
        good, bad = self.axis.ends
        runs, rest = CONFIRMING_RUNS, bad - set(keys)
        # The bad file, and the bad file without these keys, are one more pair that could disagree.
        if rest and mixes.evidence.states(rest, cases) == mixes.evidence.states(good, cases):
            runs -= 1
        settled = mixes.tell_apart(good, Changes(keys), cases, runs)
        self.answer.doubts += map(mixes.doubt, settled.doubtful)
        for changes, key in product(by_kind(map(mixes.change, settled.confirmed)), keys):
            finding = Finding(
                axis="variable" if self.axis.pair.kind == "env" else "key",
                name=key,
                kind=changes[0].kind,
                detail=self.axis.pair.change(key),
                together_with=[other for other in keys if other != key],
                cases=[change.after.case for change in changes],
                changes=changes,
            )
            self.answer.add(Found(finding, (self.axis.base.stack, self.axis.base.stack), mixes))
