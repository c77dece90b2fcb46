"""Judges the cases of cost. One run says nothing of those, so this asks for runs in turns.

For a search, each variant is measured against the first, and gets the state of a level: a ratio
that some variant was found to have. Only a direct test of two variants blames anything.
"""

from collections import defaultdict

from driftbisect.model.cost import CASES, Cost
from driftbisect.model.judgement import Different, Distance, Judgement, NotJudged, Same
from driftbisect.model.result import Result
from driftbisect.probes.turns import NotMeasured, Subject, Turns
from driftbisect.reports import costs
from driftbisect.search import sequential
from driftbisect.search.bisection import State
from driftbisect.search.sequential import Decision, Ratio
from driftbisect.util import progress
from driftbisect.workloads.command.cost import growth
from driftbisect.workloads.command.cost.measures import Measure
from driftbisect.workloads.command.options import COST_LIMIT, COST_RUNS, CommandOptions

# Once one cost has grown, the verdict is known, and another is not worth many more runs.
MOST_TURNS_ONCE_RED = 10
_EQUAL = Ratio(turns=2, mean=0.0, deviation=0.0)


class CostJudge:
    def __init__(self, turns: Turns, job: CommandOptions) -> None:
        self._turns = turns
        self._limit, self._most_turns = job.cost_limit or COST_LIMIT, job.cost_runs or COST_RUNS
        # By the id of a result.
        self._subjects: dict[int, Subject] = {}
        self._first: Subject | None = None
        self._levels: dict[str, list[Ratio]] = defaultdict(lambda: [_EQUAL])
        # These are by the case, and the keys of one subject or two.
        self._states: dict[tuple[str, str], State | None] = {}
        self._tests: dict[tuple[str, str, str], tuple[Cost, Ratio] | NotJudged] = {}

    def add(self, subject: Subject, result: Result) -> None:
        self._subjects.setdefault(id(result), subject)
        self._first = self._first or subject

    def state(self, result: Result) -> State | None:
        """Return what a search compares, or None if the runs cannot tell."""
        subject = self._subjects[id(result)]
        if (key := (result.case, subject.key)) not in self._states:
            level = self._level(result.case, subject)
            self._states[key] = None if level is None else State(passed=True, number=level)
        return self._states[key]

    def compare(self, old: Result, new: Result) -> Judgement:
        if self._subjects[id(old)].key == self._subjects[id(new)].key:
            return Same()
        found = self.cost(old, new)
        if isinstance(found, NotJudged):
            return found
        if found.decision == "undecided":
            return NotJudged(
                f"is too noisy to tell, or too near its limit of {1 + found.limit:.2f}: "
                f"{costs.summary(found)}. Try a quiet machine, or raise --follow or --cost-runs"
            )
        if found.decision == "same":
            return Same()
        distance = Distance(
            size=max(found.ratio, 1 / found.ratio) - 1,
            limit=found.limit,
            message=costs.summary(found),
            right_side="old" if found.decision == "more" else "new",
            cost=found,
        )
        return Different(distance)

    def cost(self, old: Result, new: Result) -> Cost | NotJudged:
        """Test the two results' variants against each other."""
        test = self._test(new.case, self._subjects[id(old)], self._subjects[id(new)])
        return test if isinstance(test, NotJudged) else test[0]

    def say_where(self, old: Result, new: Result) -> None:
        """Profile both variants, and add to their cost what has grown on the dearer one."""
        found = self.cost(old, new)
        if isinstance(found, NotJudged) or found.decision != "more":
            return
        try:
            profiles = [self._turns.profile(self._subjects[id(result)]) for result in (old, new)]
        except NotMeasured as problem:  # the verdict stands without a profile
            progress.say(f"No profile could be made: {problem}")
        else:
            found.phases = growth.phases(found.case, profiles)
            found.functions = growth.functions(found.case, profiles)

    def _test(self, case: str, old: Subject, new: Subject) -> tuple[Cost, Ratio] | NotJudged:
        if (key := (case, old.key, new.key)) not in self._tests:
            try:
                self._tests[key] = self._run_until_decided(case, old, new)
            except NotMeasured as problem:
                self._tests[key] = NotJudged(f"could not be measured ({problem})")
        return self._tests[key]

    def _run_until_decided(self, case: str, old: Subject, new: Subject) -> tuple[Cost, Ratio]:
        measures, most = self._turns.measures(case, old, new), self._most_turns
        while True:
            measure = next(measures)
            if any(self._decide(Measure(other, measure.runs), most) == "more" for other in CASES):
                most = min(most, MOST_TURNS_ONCE_RED)
            if decision := self._decide(measure, most):
                found = measure.described([old.name, new.name], decision, self._limit)
                progress.say(f"{old.name} -> {new.name}: {costs.summary(found)}")
                return found, measure.ratio

    def _decide(self, measure: Measure, most_turns: int) -> Decision | None:
        return sequential.decide(measure.ratio, measure.limit(self._limit), most_turns)

    def _level(self, case: str, subject: Subject) -> int | None:
        first, levels = self._first or subject, self._levels[case]
        if subject.key == first.key:
            return 0
        if len(levels) > 1:
            return self._level_among(levels, case, first, subject)
        test = self._test(case, first, subject)
        if isinstance(test, NotJudged) or test[0].decision == "undecided":
            return None
        if test[0].decision == "same":
            return 0
        levels.append(test[1])
        return 1

    def _level_among(
        self, levels: list[Ratio], case: str, first: Subject, subject: Subject
    ) -> int | None:
        """Telling known levels apart takes fewer runs than ruling out a change of the limit."""
        measures, level = self._turns.measures(case, first, subject), None
        try:
            while level is None:
                measure = next(measures)
                limit = measure.limit(self._limit)
                level = sequential.level_of(measure.ratio, levels, limit, self._most_turns)
        except NotMeasured:
            return None
        found = measure.described([first.name, subject.name], "undecided", self._limit)
        progress.say(f"{first.name} -> {subject.name}: {costs.summary(found)}")
        if level == len(levels):
            levels.append(measure.ratio)
        return level
