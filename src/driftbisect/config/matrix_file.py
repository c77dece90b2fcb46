"""Reads version_matrix.toml, and declares the keys that it may have."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, JsonValue, ValidationError, model_validator

from driftbisect.config.option_keys import files_of_a_stack, table_of
from driftbisect.investigation.accepted import AcceptedChange
from driftbisect.investigation.options import UpgradeOptions
from driftbisect.known_bugs.expected import Expectations, KnownFailure
from driftbisect.model import library, parsing
from driftbisect.model.parsing import Moment, Package, RequirementText, Versions
from driftbisect.probes.options import ProbeOptions
from driftbisect.stacks.options import StackOptions
from driftbisect.util import paths
from driftbisect.util.errors import UsageError
from driftbisect.util.validation import Table, first_problem, read_toml
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.command.options import CommandOptions

# The groups of options that every command which runs cases takes.
RUN_GROUPS = (CheckOptions, CommandOptions, StackOptions, ProbeOptions)
_RunKeys, _UpgradeKeys = table_of(*RUN_GROUPS), table_of(UpgradeOptions)


class RunSettings(_RunKeys, Table):  # type: ignore[misc, valid-type]
    """What to run and where. The command line's options override these."""

    runner: list[str] = []

    @model_validator(mode="after")
    def _either_checks_or_a_command(self) -> "RunSettings":
        if self.run is not None and (self.expression or self.suite or self.model):
            raise ValueError("run replaces the checks, so it cannot go with k, suite or model.")
        if self.run is not None and (
            self.ds_configs or self.accelerate_configs or self.library_configs
        ):
            raise ValueError("run replaces the checks, so it cannot go with their config files.")
        if (self.metrics or self.trace) and self.run is None:
            raise ValueError(f"{'metric' if self.metrics else 'trace'} needs a command in run.")
        if self.tiny and self.run is None and self.model is None:
            raise ValueError("tiny needs a command in run, or a model.")
        return self


class Cell(RunSettings, _UpgradeKeys):  # type: ignore[misc, valid-type]
    pins: list[RequirementText] = []
    as_of: Moment | None = None
    versions: dict[Package, Versions] = {}
    exclude: list[dict[Package, Annotated[str, AfterValidator(parsing.version)]]] = []
    pull_requests: bool = True
    # The files of a stack, which are compared between the base revision and the work tree.
    compare: files_of_a_stack(str) = None  # type: ignore[valid-type]

    @model_validator(mode="after")
    def _either_pins_or_a_comparison(self) -> "Cell":
        if self.compare is not None and (self.pins or self.versions or self.as_of):
            raise ValueError(
                "compare gives both stacks, so it cannot go with pins, versions or as_of."
            )
        if self.compare is None and self.untested:
            raise ValueError("untested waives a package of an upgrade, so it needs compare.")
        return self

    @model_validator(mode="after")
    def _exclusions_name_given_versions(self) -> "Cell":
        if {} in self.exclude:
            raise ValueError("an empty entry in exclude would remove every combination.")
        for package, version in (pair for entry in self.exclude for pair in entry.items()):
            if version not in self.versions.get(package, []):
                raise ValueError(f"exclude names {package} {version}, which is not in versions.")
        return self


class Watch(RunSettings):
    # Without this key, `load` asks the libraries.
    packages: list[Package] = []


class Convergence(Table):
    dataset: str | None = None
    steps: int | None = Field(default=None, ge=parsing.FEWEST_STEPS, le=parsing.MOST_STEPS)
    # Trainer's arguments, under the label that they get in case ids.
    axes: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")], dict[str, JsonValue]] = {}


class Runners(Table):
    cpu: list[str] = Field(default=["ubuntu-latest"], min_length=1)
    cuda: list[str] = []


class MatrixFile(Table):
    checks: list[str] = []
    timeout: float | None = Field(default=None, gt=0, le=parsing.LONGEST_TIMEOUT)
    runners: Runners = Runners()
    cells: dict[Annotated[str, AfterValidator(parsing.cell_name)], Cell] = {}
    watch: Watch = Watch()
    convergence: Convergence = Convergence()
    known_failures: list[KnownFailure] = []
    expect_known_bugs: bool = False
    accepted: list[AcceptedChange] = []
    _folder: Path = Path()

    @property
    def folder(self) -> Path:
        """The folder of the user's matrix file. With the bundled file, it is the current one."""
        return self._folder

    @property
    def expectations_of_cells(self) -> Expectations:
        return Expectations(self.known_failures, self.expect_known_bugs)


def find(chosen: Path | None) -> Path | None:
    """Return the user's matrix file: the one from --config, or else that in the current folder."""
    local = Path(paths.MATRIX.name)
    return chosen or (local if local.exists() else None)


def load(chosen: Path | None) -> MatrixFile:
    """Read the user's matrix file, or the bundled one. Its paths start from its own folder."""
    file = find(chosen) or paths.MATRIX
    try:
        config = MatrixFile.model_validate(read_toml(file), context=file.parent)
    except ValidationError as error:
        raise UsageError(f"{file}: {first_problem(error)}") from None

    config._folder = Path() if file == paths.MATRIX else file.parent
    folders = [file.parent / parsing.path(typed.strip() or ".") for typed in config.checks]
    config.checks = [os.path.realpath(folder) for folder in folders]
    for folder in config.checks:
        if not Path(folder).is_dir():
            raise UsageError(f"{file}: checks: {folder} is not a folder.")
    if "packages" not in config.watch.model_fields_set:
        config.watch.packages = library.watched(library.find(config.checks))
    return config
