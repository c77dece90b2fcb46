"""Before a search: which cases concern a package, and on which stacks its two ends both run."""

from .errors import UsageError
from .index import Release
from .investigation import Investigation, Suspect
from .lab import Lab
from .plans import plans
from .work import Work, requirements


def cases_using(lab: Lab, work: Work, release: Release) -> list[str]:
    """By name, or else through another package's requirements."""
    named = [case for case, needs in work.needs.items() if release.package in needs or not needs]
    if named:
        return named
    users = [*lab.options.extra, *requirements(work, list(work.needs))]
    if not lab.resolver.brings(users, release):
        raise UsageError(
            f"None of the selected cases uses {release.package}. Give your own with --run."
        )
    return list(work.needs)


def suspect_for(
    investigation: Investigation,
    releases: list[Release],
    needs: list[str],
    cases: list[str],
) -> Suspect:
    """On the first plan where both ends run. Failing that, an end is broken on any stack."""
    lab, ends = investigation.lab, [releases[0], releases[-1]]
    choices = plans(lab.resolver, ends, [*lab.options.extra, *needs])
    suspects = [Suspect(releases, plan.stack) for plan in choices]

    def runs(suspect: Suspect, end: Release) -> bool:
        results = investigation.probe(suspect, end, cases).values()
        imports = not any(result.cause == "import" for result in results)
        return imports and any(result.state for result in results)

    def score(suspect: Suspect) -> tuple[int, int]:
        installed = sum(bool(investigation.probe(suspect, end, cases)) for end in ends)
        return installed, sum(runs(suspect, end) for end in ends)

    working = (suspect for suspect in suspects if all(runs(suspect, end) for end in ends))
    chosen = next(working, None) or max(suspects, key=score)
    if chosen is not suspects[0]:
        lab.report.note(
            f"An end does not run with the other packages {choices[0].description}, "
            f"so they are {choices[suspects.index(chosen)].description}."
        )
    return chosen
