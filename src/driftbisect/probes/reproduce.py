"""Builds the command line that shows a result again."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from driftbisect.model.flags import as_flags
from driftbisect.model.stack import Stack, name_of
from driftbisect.packages.sources import PackageSources
from driftbisect.probes.options import ProbeOptions
from driftbisect.stacks.options import StackOptions
from driftbisect.workloads.base import Workload


@dataclass(frozen=True)
class Reproducer:
    stack_options: StackOptions
    probe_options: ProbeOptions
    workload: Workload
    sources: PackageSources
    # Whether the stacks are those of --from, so that the flag stands for their lesser packages.
    from_user_stack: bool

    def check(self, stack: Stack, case: str, package: str = "") -> str:
        """Return a `check` of the case on this stack. The pin of `package` comes first."""
        pins = sorted(self._pins(stack), key=lambda pin: name_of(pin) != package)
        date = ["--as-of", f"{stack.date:%Y-%m-%dT%H:%M:%SZ}"] if stack.date else []
        return self._command(["check", *pins, *date], self._options(stack), case)

    def bisect(self, stack: Stack, case: str, package: str, ends: Sequence[str]) -> str:
        """Return a `bisect` of the package, with the other packages held as in this stack."""
        options = self._options(stack)
        options = replace(
            options,
            added=tuple(pin for pin in self._pins(stack) if name_of(pin) != package),
            overrides=tuple(pin for pin in options.overrides if name_of(pin) != package),
        )
        return self._command(["bisect", package, *ends], options, case)

    def _pins(self, stack: Stack) -> list[str]:
        """List every package, unless a date or --from gives the lesser ones."""
        if stack.date or self.from_user_stack:
            pins = stack.main_pins
        else:
            pins = {name: stack.pin(name) for name in stack.versions}
        return [p for name, p in pins.items() if not self.sources.lends(name, stack.versions[name])]

    def _options(self, stack: Stack) -> StackOptions:
        """The pins take the place of --with."""
        overrides = self.stack_options.overrides
        if not self.from_user_stack:
            overrides += tuple(stack.pin(name_of(pin)) for pin in stack.recipe.overrides)
        return replace(self.stack_options, added=(), overrides=overrides, python=stack.python)

    def _command(self, start: list[str], stack_options: StackOptions, case: str) -> str:
        device = self.workload.hardware.device
        probe_options = replace(self.probe_options, device=device, rerun=False)
        flags = [*as_flags(stack_options), *as_flags(probe_options), *self.workload.flags(case)]
        return shlex.join(["driftbisect", *start, *flags])
