"""Reads version_matrix.toml."""

from pathlib import Path
from typing import Any

import tomli
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from . import paths
from .arguments import LONGEST_TIMEOUT
from .errors import UsageError, did_you_mean


class Table(BaseModel):
    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else []:
            if key not in cls.model_fields:
                valid = f" The keys here are {', '.join(cls.model_fields)}."
                hint = did_you_mean(key.lower(), cls.model_fields) or valid
                raise ValueError(f"unknown key '{key}'.{hint}")
        return table


class Config(Table):
    checks: list[str] = []
    timeout: float | None = Field(None, gt=0, le=LONGEST_TIMEOUT)


def load(chosen: Path | None) -> Config:
    """The chosen file, or else the one in the current folder, or else the tool's own."""
    local = Path(paths.MATRIX.name)
    file = chosen or (local if local.exists() else paths.MATRIX)
    try:
        config = Config.model_validate(tomli.loads(file.read_text("utf-8-sig")))
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ")
        raise UsageError(": ".join(filter(None, [str(file), where, problem]))) from None

    config.checks = [str((file.parent / folder).resolve()) for folder in config.checks]
    for folder in config.checks:
        if not Path(folder).is_dir():
            raise UsageError(f"{file}: checks: {folder} is not a folder.")
    return config
