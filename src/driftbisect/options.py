"""The options that the commands share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import hardware
from .checks import Checks
from .command import Command
from .config import Config, Job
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

    def over(self, job: Job) -> "Options":
        """With the matrix file's choices wherever the command line made none."""
        checks = self.run is None
        return replace(
            self,
            expression=self.expression or (job.k if checks else None),
            suite=self.suite or (job.suite if checks and not self.expression else None),
            extra=(*job.extra, *self.extra),
            python=self.python or job.python,
            device=self.device or job.device,
        )

    def work(self, config: Config, unwatched: Sequence[Path] = ()) -> Work:
        """`unwatched` are files that the tool writes, and so are no input of the user's command."""
        machine, timeout = hardware.detect(self.device), self.timeout or config.timeout
        if self.run is None:
            return Checks(config.checks, self.expression, self.suite, machine, timeout)
        if self.expression is not None or self.suite:
            raise UsageError("--run replaces the checks, so it cannot go with -k or --suite.")
        if not self.run.strip():
            raise UsageError("--run needs a command, such as --run 'python train.py'.")
        return Command(self.run, machine, timeout, [self.out, *unwatched])
