"""The format of version_matrix.toml."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from packaging.version import Version
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from . import arguments, paths
from .errors import UsageError, did_you_mean

Requirement = Annotated[str, AfterValidator(arguments.requirement)]
Package = Annotated[str, AfterValidator(arguments.package)]
Expression = Annotated[str, AfterValidator(arguments.expression)]
Versions = Annotated[list[Annotated[str, AfterValidator(arguments.version)]], Field(min_length=1)]
ReleaseNumber = Annotated[str, AfterValidator(lambda typed: str(Version(typed)))]
Moment = Annotated[datetime, BeforeValidator(lambda value: arguments.moment(str(value)))]
Device = Literal["cpu", "cuda"]


class Table(BaseModel):
    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, table: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else []:
            if key not in keys:
                hint = did_you_mean(key.lower(), keys) or f" The keys here are {', '.join(keys)}."
                raise ValueError(f"unknown key '{key}'.{hint}")
        return table


class Job(Table):
    """What to run and where. The command line's options override these."""

    suite: Literal["quick", "full"] | None = None
    k: Expression | None = None
    run: str | None = None
    metric: Annotated[list[str], BeforeValidator(lambda m: [m] if isinstance(m, str) else m)] = []
    tolerance: float | None = Field(default=None, gt=0, lt=1)
    origin: str | None = Field(default=None, alias="from")
    extra: list[Requirement] = Field(default=[], alias="with")
    python: Annotated[str, AfterValidator(arguments.python)] | None = None
    override: list[Requirement] = []
    host_torch: str | None = None
    adapt: bool = False
    model: str | None = None
    layers: int | None = Field(default=None, ge=1)
    device: Device | None = None
    ranks: int | None = Field(default=None, ge=2, le=arguments.MOST_RANKS)
    jobs: int | None = Field(default=None, ge=1, le=arguments.MOST_JOBS)
    runner: list[str] = []

    @model_validator(mode="after")
    def _one_kind_of_work(self) -> "Job":
        if self.run is not None and (self.k or self.suite or self.model):
            raise ValueError("run replaces the checks, so it cannot go with k, suite or model.")
        if self.metric and self.run is None:
            raise ValueError("metric needs a command in run.")
        return self


class Cell(Job):
    pins: list[Requirement] = []
    as_of: Moment | None = None
    versions: dict[Package, Versions] = {}
    exclude: list[dict[Package, Annotated[str, AfterValidator(arguments.version)]]] = []
    pull_requests: bool = True

    @model_validator(mode="after")
    def _exclusions_name_listed_versions(self) -> "Cell":
        if {} in self.exclude:
            raise ValueError("an empty entry in exclude would remove every combination.")
        for package, version in (pair for entry in self.exclude for pair in entry.items()):
            if version not in self.versions.get(package, []):
                raise ValueError(f"exclude names {package} {version}, which is not in versions.")
        return self


class Watch(Job):
    packages: list[Package] = ["deepspeed", "transformers", "accelerate"]


class Convergence(Table):
    dataset: str | None = None
    steps: int | None = Field(default=None, ge=arguments.FEWEST_STEPS, le=arguments.MOST_STEPS)
    # Trainer's arguments, under the label that they get in case ids.
    axes: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")], dict[str, JsonValue]] = {}


class Runners(Table):
    cpu: list[str] = Field(default=["ubuntu-latest"], min_length=1)
    cuda: list[str] = []


class KnownFailure(Table):
    cases: Expression
    versions: list[Requirement] = Field(min_length=1)
    signature: str = Field(min_length=1)
    link: str
    device: Device | None = None


class Config(Table):
    checks: list[str] = []
    timeout: float | None = Field(default=None, gt=0, le=arguments.LONGEST_TIMEOUT)
    runners: Runners = Runners()
    cells: dict[Annotated[str, AfterValidator(arguments.cell_name)], Cell] = {}
    watch: Watch = Watch()
    convergence: Convergence = Convergence()
    known_failures: list[KnownFailure] = []
    _folder: Path = Path()

    @property
    def folder(self) -> Path:
        """That of the user's own file, or else the current one."""
        return self._folder


def find(chosen: Path | None) -> Path | None:
    """The user's own file: the chosen one, or else the one in the current folder."""
    local = Path(paths.MATRIX.name)
    return chosen or (local if local.exists() else None)


def load(chosen: Path | None) -> Config:
    file = find(chosen) or paths.MATRIX
    try:
        config = Config.model_validate(tomli.loads(file.read_text("utf-8-sig")))
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise UsageError(f"{file}: {first_problem(error)}") from None

    config._folder = Path() if file == paths.MATRIX else file.parent
    config.checks = [str((file.parent / folder).resolve()) for folder in config.checks]
    for job in [*config.cells.values(), config.watch]:
        job.origin = job.origin and str(file.parent / job.origin)
    for folder in config.checks:
        if not Path(folder).is_dir():
            raise UsageError(f"{file}: checks: {folder} is not a folder.")
    return config


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    where = ".".join(str(part) for part in first["loc"] if part != "[key]")
    return ": ".join(filter(None, [where, first["msg"].removeprefix("Value error, ")]))
