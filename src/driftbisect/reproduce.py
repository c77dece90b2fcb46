"""The one command that shows a result again."""

import shlex
from collections.abc import Sequence

from .options import Options
from .stacks import Stack, name_of
from .supply import Supply
from .work import Work


def command(
    options: Options,
    supply: Supply,
    work: Work,
    stack: Stack,
    case: str,
    package: str = "",
    ends: Sequence[str] = (),
) -> str:
    """A `check`, or a `bisect` of the package if it has ends.

    A date or --from stands for the lesser packages. A stack with neither is spelt out.
    """
    own = bool(options.origin and not options.compared)
    names = stack.main_pins if stack.date or own else {n: stack.pin(n) for n in stack.versions}
    pins = [
        names[name]
        for name in sorted(names, key=lambda name: name != package)
        if not supply.lends(name, stack.versions[name])
    ]
    overruled = [] if own else [stack.pin(name_of(pin)) for pin in stack.recipe.overrides]
    if ends:
        others = [w for pin in pins if name_of(pin) != package for w in ("--with", pin)]
        question = ["bisect", package, *ends, *others]
        overruled = [pin for pin in overruled if name_of(pin) != package]
    else:
        date = ["--as-of", f"{stack.date:%Y-%m-%dT%H:%M:%SZ}"] if stack.date else []
        question = ["check", *pins, *date]
    question += [word for pin in overruled for word in ("--override", pin)]
    machine = ["--python", stack.python, "--device", work.hardware.device]
    rest = [*machine, *options.arguments(), *work.arguments(case)]
    return shlex.join(["driftbisect", *question, *rest])
