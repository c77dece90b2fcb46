"""Chooses cases from the harness's listing: by suite, by -k, or by what a team really uses."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from driftbisect.model import case_id
from driftbisect.model.library import Libraries, config_formats
from driftbisect.model.wording import Wording
from driftbisect.util.errors import Error, UsageError, did_you_mean
from driftbisect.util.text import some
from driftbisect.workloads.checks.options import CheckOptions


class ListedCase(BaseModel):
    """What the harness says of a case before it runs."""

    file: str
    quick: bool
    # Patterns for installed files. A comparison adds the case if such a file has changed.
    on_change: list[str] = []
    needs: list[str]
    # Those that the check itself names. The harness needs the others.
    tests: list[str]
    ranks: int
    # Whether its file finds more cases when it is loaded inside a stack.
    discovers: bool
    # Whether it loads files that the older stack saved.
    saves: bool
    # Whether it says which settings it reads, besides those that all do. If not, it may read any.
    declared: bool
    # The labels of the config files that it reads, and whether it reads a training run's settings.
    configs: list[str]
    training_run: bool
    wording: Wording


Cases = dict[str, ListedCase]


@dataclass(frozen=True)
class Selection:
    options: CheckOptions
    libraries: Libraries
    # The labels of the config files that the user has named.
    named_files: Collection[str]
    # In a comparison, the packages that the user's two stacks hold or config files need.
    packages: Collection[str] | None = None

    @property
    def suite(self) -> str:
        return self.options.suite or ("quick" if self.options.expression is None else "full")

    @property
    def only_if_asked(self) -> frozenset[str]:
        """The libraries that are not added to a stack for the sake of the selected cases."""
        is_default = self.suite == "quick" and self.options.expression is None
        return frozenset(
            name
            for name, one in self.libraries.items()
            if one.only_if_pinned or (is_default and one.only_if_asked)
        )

    @property
    def is_by_change(self) -> bool:
        """Whether this is a comparison in which the user has chosen no cases."""
        is_chosen = self.options.suite or self.options.expression is not None
        return self.packages is not None and not is_chosen

    def choose(self, cases: Mapping[str, ListedCase], touched: Collection[str] = ()) -> Cases:
        """Return the selected cases. Raise an error that says why, if there are none.

        The `touched` cases count as part of the quick suite.
        """
        names = self._matching(cases, touched)
        if self.packages is not None and self.options.expression is None:
            names = [name for name in names if self._tests_one_of(cases[name], self.packages)]
            if not names:
                raise Error(
                    f"No check covers any of these packages: {some(sorted(self.packages), 8)}. "
                    "Give your own command with --run, or select cases with -k."
                )
        if not names:
            raise UsageError(self._why_nothing_matches(cases))
        return {name: cases[name] for name in names}

    def to_discover(self, cases: Mapping[str, ListedCase]) -> Cases:
        """Return the cases of the checks that -k names, and that find more inside a stack."""
        words = case_id.words(self.options.expression or "")
        named = {case_id.labels(word)[0] for word in words}
        return {
            name: case
            for name, case in cases.items()
            if case.discovers and self.suite == "full" and case_id.labels(name)[0] in named
        }

    def _matching(self, cases: Mapping[str, ListedCase], touched: Collection[str]) -> list[str]:
        in_suite = [
            n for n, case in cases.items() if self.suite == "full" or case.quick or n in touched
        ]
        if self.options.expression is not None or self.options.suite:
            return case_id.select(self.options.expression or "", in_suite)

        from_files = [name for name, case in cases.items() if self._is_from_named_file(case)]
        if self.packages is None or not from_files:
            return from_files or in_suite
        # Where a team's own files say all about how it uses a library, no other way can reach it.
        complete = {n for n, kind in config_formats(self.libraries).items() if kind.is_complete}
        configured = complete.intersection(n for name in from_files for n in cases[name].needs)
        in_suite = [name for name in in_suite if configured.isdisjoint(cases[name].needs)]
        return list(dict.fromkeys([*from_files, *in_suite]))

    def _is_from_named_file(self, case: ListedCase) -> bool:
        """Whole training runs read such files too, but take too long to be chosen unasked."""
        return not case.training_run and any(label in self.named_files for label in case.configs)

    def _tests_one_of(self, case: ListedCase, packages: Collection[str]) -> bool:
        """Return whether the case tests some of these packages, and no library besides them."""
        tools = {name for name, library in self.libraries.items() if library.is_tool}
        tested = set(case.tests)
        return tested - tools <= set(packages) and not tested.isdisjoint(packages)

    def _why_nothing_matches(self, cases: Mapping[str, ListedCase]) -> str:
        expression = self.options.expression or ""
        names = [name for name, case in cases.items() if self.suite == "full" or case.quick]
        labels = {label for name in names for label in case_id.labels(name)}
        unknown = [word for word in case_id.words(expression) if word not in labels]
        hint = did_you_mean(unknown[0], labels) if unknown else ""
        example = f" Case ids look like {names[-1]}."
        return f"-k '{expression}' matches no case of the {self.suite} suite.{hint or example}"
