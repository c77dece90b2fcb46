"""Marks the results that the matrix file expects to fail."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from pydantic import Field

from driftbisect.known_bugs import explaining
from driftbisect.model import case_id
from driftbisect.model.parsing import Device, Expression, RequirementText
from driftbisect.model.result import Expectation, Result
from driftbisect.model.stack import Stack, name_of
from driftbisect.util.validation import Table

# Two ways to cut a case id into pieces. A word of an entry matches only whole pieces.
_LABELS = re.compile(r"[\[\],]|[^\[\],]+")
_NUMBERS_AND_CHARACTERS = re.compile(r"\d+(?:\.\d+)?|.")


class KnownFailure(Table):
    cases: Expression
    versions: list[RequirementText] = Field(min_length=1)
    signature: str = Field(min_length=1)
    link: str
    device: Device | None = None
    # The size of the error. If it is given, a failure of another size is a new failure.
    error: float | None = Field(default=None, gt=0, allow_inf_nan=False)


@dataclass(frozen=True)
class Expectations:
    entries: Sequence[KnownFailure] = ()
    # Whether the failures that the list of known bugs describes are expected too.
    known_bugs: bool = False

    def mark(
        self, results: Sequence[Result], stack: Stack, device: str, all_cases: Collection[str]
    ) -> None:
        """Set `expected` on each result that an entry covers on this stack and device.

        Where several entries cover a case, the one that describes its failure wins. `all_cases` are
        the ids of every case that exists, so that an entry means the same whichever were selected.
        """
        if self.known_bugs:
            for result in results:
                result.expected = _of_a_known_bug(result, stack)
        ids = {*all_cases, *(result.case for result in results)}
        for entry in self.entries:
            if entry.device in (None, device) and all(_is_met(r, stack) for r in entry.versions):
                covered = cases_named(entry.cases, ids)
                for result in results:
                    if result.case in covered and not result.known:
                        result.expected = Expectation(
                            signature=entry.signature, link=entry.link, error=entry.error
                        )


def _of_a_known_bug(result: Result, stack: Stack) -> Expectation | None:
    """Return how the list says that a failing case fails, even if this failure is another.

    A pass is never unexpected, since most bugs also need certain releases of other packages.
    """
    if not result.failed:
        return None
    behind = explaining.bugs_behind(result, stack.versions)
    listed = [*behind.items(), *explaining.symptoms(result, stack.versions, "bad")]
    return next((symptom.expectation(f"known bug {name}") for name, symptom in listed), None)


def cases_named(expression: str, ids: Collection[str]) -> set[str]:
    """Return the cases that an entry's expression names, which are never more than -k selects.

    Words stand for whole labels, so `adam` does not name `adamw`. Only if that names no case at all
    may a word be part of a label, as `ranks` is of `ranks2`. Even then a number is matched whole,
    so `accum1` never names `accum16`.
    """
    selected = case_id.select(expression, ids)
    by_labels = _select_whole(expression, selected, _LABELS)
    return by_labels or _select_whole(expression, selected, _NUMBERS_AND_CHARACTERS)


def _select_whole(expression: str, ids: Collection[str], piece: re.Pattern[str]) -> set[str]:
    """Select as -k does, but with a bar around each piece of the words and of the ids.

    So `accum1` becomes `|accum1|`, which `|zero|[|accum16|]|` does not contain.
    """
    words = case_id.words(expression)

    def with_bars(text: str) -> str:
        return f"|{'|'.join(piece.findall(text))}|"

    def rewrite(token: re.Match[str]) -> str:
        return with_bars(token[0]) if token[0] in words else token[0]

    rewritten = re.sub(r"[^\s()]+", rewrite, expression.lower())
    by_rewritten_id = {with_bars(case): case for case in ids}
    return {by_rewritten_id[found] for found in case_id.select(rewritten, by_rewritten_id)}


def _is_met(requirement: str, stack: Stack) -> bool:
    version = stack.version(name_of(requirement))
    specifier = Requirement(requirement).specifier
    return version is not None and specifier.contains(version, prereleases=True)
