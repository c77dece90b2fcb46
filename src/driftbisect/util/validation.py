"""Reads a user's settings file, checks its tables with pydantic, and says what is wrong."""

from pathlib import Path
from typing import Any

import tomli
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from driftbisect.util.errors import UsageError, did_you_mean

MOST_BYTES, MOST_LEVELS = 1_000_000, 32


def read_toml(file: Path) -> dict[str, Any]:
    """Read a small TOML file. Raise a UsageError for anything that is wrong with it."""
    try:
        with file.open("rb") as opened:
            content = opened.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise UsageError(f"{file} is over 1 MB, which is too large for a file of settings.")
        table = tomli.loads(content.decode("utf-8-sig"))
        _check_value(table, MOST_LEVELS)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{file} is nested more than {MOST_LEVELS} levels deep.") from None
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    return table


def _check_value(value: object, levels_left: int) -> None:
    """Raise an error if the value is nested too deeply, or holds a NUL character."""
    if levels_left < 0:
        raise RecursionError
    if isinstance(value, str) and "\0" in value:
        raise ValueError("a string holds a NUL character, which no path or command can")
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _check_value(item, levels_left - 1)


class Table(BaseModel):
    """A table whose values must have the declared types, and whose keys must be known."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table  # pydantic says that it is no table
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table:
            if key not in keys:
                hint = did_you_mean(key.lower(), keys) or f" The keys here are {', '.join(keys)}."
                raise ValueError(f"unknown key '{key}'.{hint}")
        return table


def first_problem(error: ValidationError) -> str:
    """Describe the first problem in one line, with the dotted key at which it lies."""
    first = error.errors()[0]
    where = ".".join(str(part) for part in first["loc"] if part != "[key]")
    return ": ".join(filter(None, [where, first["msg"].removeprefix("Value error, ")]))
