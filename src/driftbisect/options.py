"""The options that the commands share."""

from dataclasses import dataclass
from pathlib import Path

from . import hardware
from .checks import Checks
from .command import Command
from .config import Config
from .errors import UsageError
from .work import Work


@dataclass(frozen=True)
class Options:
    out: Path
    expression: str | None = None
    suite: str | None = None
    run: str | None = None
    extra: tuple[str, ...] = ()
    python: str | None = None
    device: str | None = None
    timeout: float | None = None
    rerun: bool = False

    def work(self, config: Config) -> Work:
        machine, timeout = hardware.detect(self.device), self.timeout or config.timeout
        if self.run is None:
            return Checks(config.checks, self.expression, self.suite, machine, timeout)
        if self.expression is not None or self.suite:
            raise UsageError("--run replaces the checks, so it cannot go with -k or --suite.")
        if not self.run.strip():
            raise UsageError("--run needs a command, such as --run 'python train.py'.")
        return Command(self.run, machine, timeout, self.out)
