"""The rules of training: what must be true of any run, so that one trace can be judged alone."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from driftbisect.model.result import Violation
from driftbisect.workloads.command.tracing.job_trace import JobTrace
from driftbisect.workloads.command.tracing.rules import gradient, ranks, update, weights
from driftbisect.workloads.command.tracing.rules.training import Broken, DoesNotApply, Training

# Each yields the places where it is broken, or raises DoesNotApply.
RULES: dict[str, Callable[[Training], Iterator[Broken]]] = {
    "gradient": gradient.is_combined,
    "update": update.follows_its_formula,
    "settings": update.has_the_asked_settings,
    "replicas": ranks.replicas_stay_equal,
    "data": ranks.get_different_data,
    "moves": weights.move_with_a_gradient,
    "frozen": weights.frozen_ones_stay,
    "tied": weights.tied_ones_stay_tied,
}


@dataclass(frozen=True)
class Findings:
    violations: dict[str, Violation]
    # For each rule that does not apply, the reason.
    not_judged: dict[str, str]

    def holds(self, rule: str) -> bool:
        return rule not in self.violations and rule not in self.not_judged


@functools.lru_cache(maxsize=8)
def judge(trace: JobTrace) -> Findings:
    violations, not_judged, trainings = {}, {}, Training.all_of(trace)
    for name, rule in RULES.items():
        broken: list[Broken] = []
        reasons = [] if trainings else ["no optimizer stepped"]
        for training in trainings:
            try:
                broken += rule(training)
            except DoesNotApply as reason:
                reasons.append(str(reason))
        if broken:
            step, message = min(broken, key=lambda one: one.step)
            violations[name] = Violation(rule=name, step=step, message=message)
        elif reasons:
            not_judged[name] = reasons[0]
    return Findings(violations, not_judged)
