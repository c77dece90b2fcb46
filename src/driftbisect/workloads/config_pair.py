"""Reads two config files, lists the keys in which they differ, and mixes them."""

import copy
import io
import json
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import dotenv
import dotenv.parser
import yaml

from driftbisect.model.variant import ConfigFile
from driftbisect.util import redact, secrets
from driftbisect.util.errors import UsageError
from driftbisect.workloads.checks import library_configs
from driftbisect.workloads.checks.library_configs import Contents

_KINDS = {"json": r".*\.h?json", "yaml": r".*\.ya?ml", "env": r".*\.env|\.env\..*"}
# The keys that lead from the top of a file to one value.
Route = tuple[Any, ...]
_ABSENT = object()


def kind_of(file: Path) -> str | None:
    """Return "json", "yaml" or "env" for a config file, and None for any other."""
    return next(
        (kind for kind, name in _KINDS.items() if re.fullmatch(name, file.name, re.I)), None
    )


@dataclass(frozen=True)
class ConfigPair:
    kind: str
    # The name that every mix gets, since it is part of case ids.
    name: str
    good: Contents
    bad: Contents

    @classmethod
    def read(cls, good: Path, bad: Path) -> "ConfigPair":
        kind = kind_of(good)
        if kind is None or kind != kind_of(bad):
            raise UsageError(f"{good.name} and {bad.name} are not config files of one kind.")
        return cls(kind, bad.name, _read(good, kind), _read(bad, kind))

    @cached_property
    def keys(self) -> dict[str, Route]:
        """The keys whose values differ, by their dotted names."""
        return {".".join(map(str, route)): route for route in _differing(self.good, self.bad)}

    def change(self, key: str) -> str:
        """Describe how the key differs, as in: not set -> "cpu"."""
        values = [_at(contents, self.keys[key]) for contents in (self.good, self.bad)]
        return " -> ".join(
            "not set" if v is _ABSENT else json.dumps(v, default=str) for v in values
        )

    def mix(self, changed: Collection[str]) -> Contents:
        """Return the good file's contents, with these keys as they are in the bad file."""
        contents = copy.deepcopy(self.good)
        for key in sorted(changed):
            _take_over(contents, self.bad, self.keys[key])
        return contents

    def file(self, changed: Collection[str]) -> ConfigFile:
        contents = self.mix(changed)
        if self.kind == "json":
            return ConfigFile(self.name, json.dumps(contents, indent=2))
        if self.kind == "yaml":
            return ConfigFile(self.name, yaml.safe_dump(contents, sort_keys=False))
        lines = [f"{name}={shlex.quote(value)}\n" for name, value in contents.items()]
        return ConfigFile(self.name, "".join(lines))


def _read(file: Path, kind: str) -> Contents:
    if kind == "env":
        contents = _variables(file)
    else:
        parse = library_configs.parse_json if kind == "json" else library_configs.parse_yaml
        contents = parse(file)
    if not isinstance(contents, dict):
        raise UsageError(f"{file} must hold keys and their values.")
    if isinstance(contents.get("dependencies"), list):
        raise UsageError(f"{file} is conda's. To blame packages, use `pip list --format=freeze`.")
    # YAML can give two keys one section, and then a change of either would change both.
    try:
        return _unshared(contents)
    except RecursionError:
        raise UsageError(f"{file} has a section that contains itself.") from None


def _unshared(contents: Contents) -> Contents:
    """Copy the sections, and learn which values are secrets."""
    for key, value in contents.items():
        if isinstance(value, str) and secrets.is_secret(str(key), value):
            redact.remember(secrets.variable_name(str(key)), value)
    return {key: _unshared(v) if isinstance(v, dict) else v for key, v in contents.items()}


def _variables(file: Path) -> Contents:
    data = library_configs.read_bytes(file)
    text = data.decode(json.detect_encoding(data), "replace")
    for line in dotenv.parser.parse_stream(io.StringIO(text)):
        if line.error or (line.key and line.value is None):
            raise UsageError(f"{file}, line {line.original.line}: this is not NAME=value.")
    return dict(dotenv.dotenv_values(stream=io.StringIO(text)))


def _differing(good: Contents, bad: Contents) -> Iterator[Route]:
    for key in good | bad:
        values = [contents.get(key, _ABSENT) for contents in (good, bad)]
        sections: list[Any] = [{} if value is _ABSENT else value for value in values]
        if all(isinstance(section, dict) for section in sections) and any(sections):
            yield from ((key, *route) for route in _differing(*sections))
        elif values[0] != values[1]:
            yield (key,)


def _at(contents: Any, route: Route) -> Any:
    for key in route:
        contents = _ABSENT if contents is _ABSENT else contents.get(key, _ABSENT)
    return contents


def _take_over(contents: Contents, source: Contents, route: Route) -> None:
    """Give a value the state that it has in `source`. A section goes with its last key."""
    key, *rest = route
    if rest:
        _take_over(contents.setdefault(key, {}), source.get(key, {}), tuple(rest))
        if not contents[key] and key not in source:
            del contents[key]
    elif key in source:
        contents[key] = source[key]
    else:
        del contents[key]
