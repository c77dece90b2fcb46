"""What --dry-run says: the stacks, the probes and the downloads that a command would need."""

import math
from collections.abc import Iterable, Mapping, Sequence

from .index import Release
from .job.baseline import FEWEST_RUNS, MOST_RUNS
from .lab import Lab
from .plans import plans
from .stacks import Stack, is_url
from .text import count, some
from .work import Work, requirements

CONFIRMING = 2


def of_stack(lab: Lab, name: str, stack: Stack, cases: Sequence[str]) -> int:
    _describe(lab, name, stack)
    _probes(lab, f"1 for {name}, with {count(len(cases), 'case')}")
    _downloads(lab, [stack])
    return 0


def of_range(
    lab: Lab, work: Work, releases: Sequence[Release], cases: Sequence[str], every: bool
) -> int:
    """Only the ends are resolved, since each source release takes a build."""
    ends, between = [releases[0], releases[-1]], releases[1:-1]
    plan = plans(lab, ends, requirements(work, cases))[0]
    listed = [f"{r.version}{' (yanked)' if r.yanked else ''}" for r in releases]
    lab.report.note(f"{count(len(releases), 'release')}: {', '.join(listed)}")
    stacks = [plan.stack(end) for end in ends]
    for end, stack in zip(ends, stacks, strict=True):
        _describe(lab, str(end), stack)

    inner = len(between) if every else _halvings(len(releases) - 1)
    each = CONFIRMING if every else inner + CONFIRMING
    _probes(
        lab,
        f"{2 + inner + CONFIRMING} if one release changed the result (2 ends, {inner} between, "
        f"{CONFIRMING} to confirm), and up to {each} for each further one. "
        f"A probe runs up to {count(len(cases), 'case')}",
    )
    alone = [Stack(stacks[0].recipe, {r.package: str(r.version)}) for r in between]
    _downloads(lab, [*stacks, *alone])
    return 0


def of_blame(lab: Lab, stacks: Mapping[str, Stack], changed: Sequence[str]) -> int:
    for name, stack in stacks.items():
        _describe(lab, name, stack)
    lab.report.note(f"Changed: {', '.join(changed)}")
    _probes(
        lab,
        f"about {2 + _halvings(len(changed)) + CONFIRMING} if one package is to blame, "
        "and one more for each halving of its releases",
    )
    _downloads(lab, stacks.values())
    return 0


def _describe(lab: Lab, name: str, stack: Stack) -> None:
    main = [*stack.main_pins.values(), f"Python {stack.python}"]
    total = count(len(stack.versions), "package")
    lab.report.note(f"The stack of {name}: {', '.join(main)}; {total} in all")


def _probes(lab: Lab, how_many: str) -> None:
    text = f"Probes: {how_many}."
    if lab.options.metrics:
        text += f" A baseline takes {FEWEST_RUNS} runs if the job is seeded, or else {MOST_RUNS}."
    if lab.options.repeat > 1:
        text += f" Each probe takes up to {lab.options.repeat} runs."
    lab.report.note(text)


def _downloads(lab: Lab, stacks: Iterable[Stack]) -> None:
    installed = lab.environments.installed()
    new = {
        (name, version): stack
        for stack in ([] if lab.supply.wheelhouse else stacks)
        for name, version in stack.versions.items()
        if stack.pin(name) not in installed and not lab.supply.lends(name, version)
    }
    if not new:
        lab.report.note("Downloads: none.")
        return
    sizes = {key: _size(lab, key[0], stack) for key, stack in new.items()}
    largest = [" ".join(key) for key in sorted(sizes, key=lambda key: -(sizes[key] or 0))]
    unknown = sum(size is None for size in sizes.values())
    lab.report.note(
        f"Downloads: at most {count(len(new), 'package')}, "
        f"{sum(filter(None, sizes.values())) / 1e6:.0f} MB"
        + (f", not counting {unknown} of unknown size" if unknown else "")
        + f". The largest first: {some(largest)}."
    )


def _size(lab: Lab, name: str, stack: Stack) -> int | None:
    if is_url(stack.versions[name]):
        return None
    files = lab.supply.remote.installable(name, stack.versions[name], stack.python, None)
    return files[0].size if files else None


def _halvings(choices: int) -> int:
    return math.ceil(math.log2(choices))
