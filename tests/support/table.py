"""A prober that answers from a table, so that searches need no environment.

`answer(versions, case, attempt)` returns a word for each run:

    pass, skip              that outcome
    missing                 no result
    crash:X, wrong:X        a crash or a mismatch with the signature X, and no values
    a number                a pass that computed this value
    off:NUMBER              a mismatch that computed this value
    off:NUMBER:ERROR:ERROR  the same, with the errors of one or two quantities

It may raise Unbuildable. Release N of a package has the version 1.N, and values within 1% agree.
"""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

from packaging.version import Version

from driftbisect.investigation.axes.releases import ReleaseAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.comparison import Comparison
from driftbisect.investigation.findings import Answer
from driftbisect.investigation.release_search import ReleaseSearch
from driftbisect.machine.hardware import Hardware
from driftbisect.model.judgement import Distance
from driftbisect.model.release import Release
from driftbisect.model.result import Result
from driftbisect.model.stack import Recipe, Stack
from driftbisect.model.wording import Wording
from driftbisect.probes.baseline import Baseline
from driftbisect.probes.options import ProbeOptions
from driftbisect.search.bisection import search
from driftbisect.workloads.base import Case
from driftbisect.workloads.command.options import CommandOptions

REPRODUCING = ("check_of_finding", "bisect", "compare")


def stack(**releases):
    return Stack(Recipe((), "3.11", None), {name: f"1.{n}" for name, n in releases.items()})


def result(case, word, ran):
    return _result(case, word).model_copy(update={"ran": ran})


def _result(case, word):
    kind, _, rest = str(word).partition(":")
    if kind in ("pass", "skip"):
        return Result(case=case, outcome=kind, message="no GPU" * (kind == "skip"))
    if kind in ("crash", "wrong"):
        outcome = "crash" if kind == "crash" else "mismatch"
        return Result(case=case, outcome=outcome, signature=rest or kind, message=rest or kind)
    if kind == "off":
        value, *errors = rest.split(":")
        errors = dict(zip(["value", "loss"], map(float, errors), strict=False))
        return Result(
            case=case, outcome="mismatch", signature="value off", trace=value, errors=errors
        )
    return Result(case=case, outcome="pass", trace=kind)


def trace_distance(old, new):
    """Takes the place of reading two traces, whose names here are their values."""
    size = abs(float(old) - float(new)) / max(float(old), float(new))
    return Distance(size=size, limit=0.01, message="value moved")


class Index:
    def release(self, name, version):
        return Release(name, Version(version))

    def between(self, *ends):
        first, last = sorted(end.version.minor for end in ends)
        return [self.release(ends[0].package, f"1.{n}") for n in range(first, last + 1)]


def moved(stack, release):
    return replace(stack, versions=stack.versions | {release.package: str(release.version)})


STACKS = SimpleNamespace(
    index=Index(),
    resolver=SimpleNamespace(moved=moved),
    sources=SimpleNamespace(is_from_host=lambda name, version: False),
)


class TableProber:
    def __init__(self, answer, cases=("a",), repeat=1):
        self._answer, self._results = answer, {}
        # The packages that no case runs.
        self.unused = set()
        self.options, self.notes = ProbeOptions(repeat=repeat), []
        self.recorder = Mock(note=lambda text, output="": self.notes.append(text))
        self.turns = None
        self.reproducer = Mock(**{f"{how}.return_value": how for how in REPRODUCING})
        self.environments = Mock(**{"get.return_value.packages.return_value": {}})
        self.workload = SimpleNamespace(
            cases=dict.fromkeys(cases, Case((), "", Wording(subject="a table"))),
            hardware=Hardware("cpu", "a processor", ""),
            job=CommandOptions(),
            for_changes=lambda changes: list(cases),
        )

    @property
    def runs(self):
        """The versions and the attempt of each run that was made."""
        return list(dict.fromkeys(key[:2] for key in self._results))

    def probe(self, name, variant, cases, attempt=1, baseline=None):
        versions = {name: Version(v).minor for name, v in variant.stack.versions.items()}
        results, ran = {}, {name: name not in self.unused for name in versions}
        for case in cases:
            key = variant.stack.pins, attempt, case
            if key not in self._results:
                word = self._answer(SimpleNamespace(**versions), case, attempt)
                self._results[key] = None if word == "missing" else result(case, word, ran)
            if self._results[key]:
                results[case] = self._results[key]
        return results

    def discover(self, variant, cases):
        return cases

    def width(self, cases):
        return 1

    def start(self, *arguments):
        pass


def of_releases(**rows):
    """Each case has a word for each release of lib, or a function of the attempt."""

    def answer(versions, case, attempt):
        word = rows[case][versions.lib]
        return word(attempt) if callable(word) else word

    return TableProber(answer, list(rows))


def bisect(prober, last, find=search):
    releases = STACKS.index.between(*(STACKS.index.release("lib", v) for v in ("1.0", f"1.{last}")))
    axis = ReleaseAxis(releases, lambda release: moved(stack(), release))
    bisector, answer = Bisector(axis, prober, Baseline(stack(lib=0))), Answer()
    ReleaseSearch(STACKS, answer).narrow(axis, bisector, list(prober.workload.cases), find)
    return answer


def compare(prober, old, new, accepted=()):
    """Compare two stacks, blame the differences, and return the comparison with its answer."""
    comparison, answer = Comparison(prober, (old, new), ("old", "new"), "upgrade"), Answer()
    comparison.blame(STACKS, comparison.differences, answer)
    comparison.accept(answer.findings, list(accepted))
    return comparison, answer


def findings(answer):
    return [(found.name, found.kind, found.before, found.after) for found in answer.findings]
