"""The `prefetch` commands: fill a wheelhouse with what another command will need offline."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from packaging.requirements import Requirement

from .. import prefetcher
from ..config import Cell, Config
from ..ends import cases_using, releases_between
from ..errors import Error
from ..lab import Lab
from ..plans import plans
from ..stacks import Stack, name_of
from ..text import count, spread
from ..wheelhouse import Wheelhouse
from ..work import Work, requirements
from .matrix import stack_of


def for_bisect(
    lab: Lab,
    wheelhouse: Wheelhouse,
    work: Work,
    package: str,
    ends: Sequence[str],
    most: int | None,
) -> int:
    releases = releases_between(lab, package, *ends)
    needs = requirements(work, cases_using(lab, work, releases[-1]))
    plan = plans(lab, [releases[0], releases[-1]], needs)[0]
    chosen = spread(releases, most or len(releases))
    fetched = [
        _fetch(lab, wheelhouse, str(release), partial(plan.stack, release)) for release in chosen
    ]
    _summarise(lab, wheelhouse, f"{sum(fetched)} of {count(len(releases), 'release')}")
    if not (fetched[0] and fetched[-1]):
        raise Error("An end could not be fetched, so the bisect cannot run.")
    return 0


def for_cells(lab: Lab, wheelhouse: Wheelhouse, config: Config, cells: Mapping[str, Cell]) -> int:
    fetched = []
    for name, cell in cells.items():
        own = Lab(lab.report, lab.options.over(cell))
        stack = partial(stack_of, own, own.options.work(config), cell)
        fetched.append(_fetch(own, wheelhouse, name, stack))
    _summarise(lab, wheelhouse, f"{sum(fetched)} of {count(len(cells), 'stack')}")
    if not all(fetched):
        raise Error("Not every stack could be fetched.")
    return 0


def _fetch(lab: Lab, wheelhouse: Wheelhouse, name: str, resolve: Callable[[], Stack]) -> bool:
    with lab.stepping_around(name):
        stack = resolve()
        asked = [name_of(r) for r in stack.recipe.wanted if not Requirement(r).url]
        prefetcher.list_releases(lab, wheelhouse, asked)
        prefetcher.fetch(lab, wheelhouse, stack)
        lab.progress.say(f"{name}: fetched")
        return True
    lab.report.note(f"{name} could not be fetched:", lab.report.probes[-1].problem or "")
    return False


def _summarise(lab: Lab, wheelhouse: Wheelhouse, what: str) -> None:
    sizes = [file.stat().st_size for file in wheelhouse.folder.glob("*.whl")]
    lab.report.title = "prefetch"
    lab.report.note(
        f"Fetched {what}. The wheelhouse holds {count(len(sizes), 'wheel')}, "
        f"{sum(sizes) / 1e6:.0f} MB. On the runner, give the same command without 'prefetch'."
    )
