"""Defines the interface that the checks and the user's command share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import Environment
from driftbisect.machine.hardware import Hardware
from driftbisect.model import library
from driftbisect.model.result import Result
from driftbisect.model.wording import Wording
from driftbisect.workloads.changes import Changes
from driftbisect.workloads.command.options import CommandOptions

MOST_PROBES = 4


@dataclass(frozen=True)
class Case:
    """What is known of a selected case before it runs. The user's job is one case."""

    needs: Sequence[str]
    # A digest of what is known beforehand to decide its result.
    fingerprint: str
    wording: Wording
    # Those of its needs that are not installed for its sake. It is a skip unless the user's own
    # requirements bring them.
    only_if_asked: frozenset[str] = frozenset()
    # Whether the fingerprint covers all that it reads. Only then may later commands reuse its
    # result. The user's own code may read anything.
    is_cacheable: bool = False
    # Whether it is known to seed everything that is random in it.
    is_seeded: bool = False
    # Whether it may run in several probes at once, without the user saying so.
    may_overlap: bool = False
    # Whether it loads what the baseline's stack saved, and so depends on that stack.
    loads_saved_files: bool = False
    # Whether `discover` looks for further cases of its check.
    discovers_more: bool = False
    # The file that defines it, if that lies in the current folder.
    file: str | None = None
    # For a case of the user's config file, that of the bundled file which is most like it.
    bundled_case: str | None = None


class Workload(Protocol):
    hardware: Hardware
    # The time limit of one case, in seconds.
    timeout: float
    # The selected cases by id, and the ids of the others.
    cases: Mapping[str, Case]
    unselected: Collection[str] = ()
    # The user's job, and what it is judged by. For the checks, none of it is set.
    job: CommandOptions = CommandOptions()

    def run(
        self,
        environment: Environment,
        cases: Sequence[str],
        folders: TraceFolders,
        confirms: bool = False,
    ) -> Iterator[Result]:
        """Yield each case's result as soon as it is known.

        A run that `confirms` an earlier one takes no shortcut: it computes everything afresh.
        """

    def flags(self, case: str) -> list[str]:
        """Return the flags that make `driftbisect check` run this case alone."""

    def discover(self, install: Callable[[], Environment], cases: list[str]) -> list[str]:
        """Return the cases, with those that their checks only find inside an installed stack."""
        return cases

    def for_changes(self, changes: Changes) -> list[str]:
        """Return the cases to run on two stacks that differ in this way."""
        return list(self.cases)

    def library_options(self, install: Callable[[], Environment], package: str) -> set[str]:
        """Return the options that the installed package offers, as in "Accelerator.cpu"."""
        return set()

    def script(self, failure: Result) -> str | None:
        """Return the case as a program that needs no driftbisect, if it can be written as one."""
        return None


def requirements(workload: Workload, cases: Iterable[str] | None = None) -> list[str]:
    """Return the packages that these cases need.

    The default is what any selected case needs, without the packages that must be asked for.
    """
    if cases is None:
        needs = {n for c in workload.cases.values() for n in set(c.needs) - c.only_if_asked}
    else:
        needs = {name for case in cases for name in workload.cases[case].needs}
    # Many releases import setuptools without declaring it.
    names = {"setuptools", *needs}
    # uv favours what comes first, and the newest companion is often too new for its library.
    companions = {name for one in library.find().values() for name in one.companions}
    return sorted(names, key=lambda name: (name in companions, name))


def usual_cases(workload: Workload, asked_for: Iterable[str] = ()) -> list[str]:
    """Return the selected cases, without those that need a package which nobody has asked for."""
    asked = set(asked_for)
    return [name for name, case in workload.cases.items() if case.only_if_asked <= asked]


def all_cases(workload: Workload) -> set[str]:
    """Return the id of every case, whether it is selected or not."""
    return {*workload.cases, *workload.unselected}


def probes_that_fit(workload: Workload, cases: Sequence[str]) -> int:
    """Return how many probes of these cases the hardware has room for at once."""
    if not all(workload.cases[case].may_overlap for case in cases or workload.cases):
        return 1
    # On the CPU, two always fit: while one imports its stack, it leaves all but one core idle.
    least = 1 if workload.hardware.gpus else 2
    return min(MOST_PROBES, max(least, workload.hardware.jobs // max(len(cases), 1)))
