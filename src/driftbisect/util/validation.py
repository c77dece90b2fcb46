"""Checks the tables of a user's file with pydantic, and words what is wrong with them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from driftbisect.util.errors import did_you_mean


class Table(BaseModel):
    """A table whose values must have the declared types, and whose keys must be known."""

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


def first_problem(error: ValidationError) -> str:
    """Describe the first problem in one line, with the dotted key at which it lies."""
    first = error.errors()[0]
    where = ".".join(str(part) for part in first["loc"] if part != "[key]")
    return ": ".join(filter(None, [where, first["msg"].removeprefix("Value error, ")]))
