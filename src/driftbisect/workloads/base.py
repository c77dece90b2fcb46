"""Defines the interface that the checks and the user's command share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import Environment
from driftbisect.machine.hardware import Hardware
from driftbisect.model.result import Result
from driftbisect.model.wording import Wording


class Workload(Protocol):
    hardware: Hardware
    # The time limit of one case, in seconds.
    timeout: float
    # The packages that each selected case needs, by case id.
    needs: Mapping[str, Sequence[str]]
    # Packages that are not installed for the cases' sake. A case that needs one is a skip, unless
    # the user's own requirements bring it.
    only_if_asked: frozenset[str] = frozenset()

    def fingerprint(self, case: str) -> str:
        """Return a digest of what is known beforehand to decide the case's result."""

    def is_cacheable(self, case: str) -> bool:
        """Return whether the fingerprint covers all that the case reads.

        Only then may later commands reuse its result. The user's own code may read anything.
        """
        return False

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

    def file(self, case: str) -> str | None:
        """Return the file that defines the case, if it lies in the current folder."""

    def flags(self, case: str) -> list[str]:
        """Return the flags that make `driftbisect check` run this case alone."""

    def wording(self, case: str) -> Wording:
        """Return the words for the title of the case's failure."""
        return Wording(subject="a training job")

    def bundled_case(self, case: str) -> str | None:
        """For a case of the user's DeepSpeed file, return that of the bundled file most like it."""
        return None

    def all_cases(self) -> Collection[str]:
        """Return the id of every case, whether it is selected or not."""
        return self.needs

    def discover(self, install: Callable[[], Environment], cases: list[str]) -> list[str]:
        """Return the cases, with those that their checks only find inside an installed stack."""
        return cases

    def library_options(self, install: Callable[[], Environment], package: str) -> set[str]:
        """Return the options that the installed package offers, as in "Accelerator.cpu"."""
        return set()

    def script(self, failure: Result) -> str | None:
        """Return the case as a program that needs no driftbisect, if it can be written as one."""
        return None

    def discovers_more(self, case: str) -> bool:
        """Return whether `discover` looks for further cases of this case's check."""
        return False

    def loads_saved_files(self, case: str) -> bool:
        """Return whether the case loads what the baseline's stack saved, and so depends on it."""
        return False

    def probes_that_fit(self, cases: Sequence[str]) -> int:
        """Return how many probes of these cases the hardware has room for at once."""
        return 1

    def is_seeded(self, case: str) -> bool:
        """Return whether the case is known to seed everything that is random in it."""
        return False


def requirements(workload: Workload, cases: Iterable[str] | None = None) -> list[str]:
    """Return the packages that these cases need. The default is the `usual_cases`."""
    chosen = usual_cases(workload) if cases is None else cases
    # Many releases import setuptools without declaring it.
    names = {"setuptools", *(name for case in chosen for name in workload.needs[case])}
    # uv favours what comes first, and the newest tokenizers is often too new for transformers.
    return sorted(names, key=lambda name: (name == "tokenizers", name))


def usual_cases(workload: Workload, asked_for: Iterable[str] = ()) -> list[str]:
    """Return the selected cases, without those that need a package which nobody has asked for."""
    unwanted = workload.only_if_asked - set(asked_for)
    return [case for case, needs in workload.needs.items() if unwanted.isdisjoint(needs)]
