"""The options that the commands share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import hardware
from .checks import Checks
from .config import Config, Job
from .config_files import by_label
from .errors import UsageError
from .job.command import Command
from .setups import Setup
from .work import Work


@dataclass(frozen=True)
class Options:
    out: Path
    expression: str | None = None
    suite: str | None = None
    run: str | None = None
    metrics: tuple[str, ...] = ()
    tolerance: float | None = None
    origin: Path | None = None
    # The files that `blame` was given.
    compared: tuple[Path, ...] = ()
    added: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    python: str | None = None
    host_torch: str | None = None
    wheelhouse: Path | None = None
    adapt: bool = False
    model: str | None = None
    layers: int | None = None
    dataset: Path | None = None
    steps: int | None = None
    seed: int = 0
    ds_configs: tuple[Path, ...] = ()
    accelerate_configs: tuple[Path, ...] = ()
    device: str | None = None
    ranks: int | None = None
    jobs: int | None = None
    timeout: float | None = None
    repeat: int = 1
    commits: bool = False
    repo: str | None = None
    rerun: bool = False
    dry_run: bool = False

    @property
    def extra(self) -> tuple[str, ...]:
        return (*self.added, *self.overrides)

    @property
    def machine(self) -> hardware.Hardware:
        return hardware.detect(self.device)

    def over(self, job: Job) -> "Options":
        """With the matrix file's choices wherever the command line made none."""
        selects = self.expression is not None or self.suite
        run = self.run if self.run is not None or selects else job.run
        checks, own = run is None, run == job.run
        return replace(
            self,
            run=run,
            metrics=self.metrics or (tuple(job.metric) if own else ()),
            tolerance=self.tolerance or (job.tolerance if own else None),
            origin=self.origin or (Path(job.origin) if job.origin else None),
            expression=self.expression or (job.k if checks else None),
            suite=self.suite or (job.suite if checks and not self.expression else None),
            added=(*job.extra, *self.added),
            overrides=(*job.override, *self.overrides),
            python=self.python or job.python,
            host_torch=self.host_torch or job.host_torch,
            adapt=self.adapt or (job.adapt and checks),
            model=self.model or (job.model if checks else None),
            layers=self.layers or (job.layers if checks and not self.model else None),
            device=self.device or job.device,
            ranks=self.ranks or (job.ranks if checks else None),
            jobs=self.jobs or job.jobs,
        )

    def arguments(self) -> list[str]:
        """Those that another run needs, besides the pins, to get the same result."""
        given = [
            ("--host-torch", self.host_torch),
            ("--wheelhouse", self.wheelhouse),
            ("--from", self.origin),
            ("--tolerance", self.tolerance),
            ("--repeat", self.repeat if self.repeat > 1 else None),
            *(("--override", requirement) for requirement in self.overrides),
        ]
        return [word for option, value in given if value for word in (option, str(value))]

    def work(self, config: Config, unwatched: Sequence[Path] = ()) -> Work:
        """`unwatched` are files that the tool writes, and so are no input of the user's command."""
        timeout = self.timeout or config.timeout
        if (self.metrics and self.run is None) or (self.tolerance and not self.metrics):
            raise UsageError("--metric needs a job to --run, and --tolerance needs a --metric.")
        if self.run is None:
            return Checks(self._setup(config), self.expression, self.suite, self.machine, timeout)
        for_checks = {
            "-k or --suite": self.expression is not None or self.suite,
            "--ranks, --seed or --adapt": self.ranks or self.seed or self.adapt,
            "--model or --layers": self.model or self.layers,
            "--dataset or --steps": self.dataset or self.steps,
            "--ds-config or --accelerate-config": self.ds_configs or self.accelerate_configs,
        }
        for option in filter(for_checks.get, for_checks):
            raise UsageError(f"--run replaces the checks, so it cannot go with {option}.")
        if not self.run.strip():
            raise UsageError("--run needs a command, such as --run 'python train.py'.")
        return Command(self.run, self.metrics, self.machine, timeout, [self.out, *unwatched])

    def _setup(self, config: Config) -> Setup:
        if self.layers and not self.model:
            raise UsageError("--layers shrinks a model of yours, so it needs --model.")
        for files in (self.ds_configs, self.accelerate_configs):
            if len(by_label(files)) < len(set(files)):
                raise UsageError("Two config files have one name, and so would their cases.")
        own = config.convergence
        return Setup(
            ranks=self.ranks or self.machine.ranks,
            jobs=self.jobs or (1 if self.model else self.machine.jobs),
            seed=self.seed,
            adapt=self.adapt,
            model=self.model,
            layers=self.layers,
            dataset=self.dataset or (config.folder / own.dataset if own.dataset else None),
            steps=self.steps or own.steps,
            axes=own.axes,
            folders=config.checks,
            dropped=config.folder / "ds_configs",
            ds_configs=self.ds_configs,
            accelerate_configs=self.accelerate_configs,
        )
