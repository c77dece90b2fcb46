"""Reads two config files, lists the keys in which they differ, and mixes them."""

import copy
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from driftbisect.model.variant import ConfigFile
from driftbisect.util import redact, secret_files, secrets
from driftbisect.util.errors import UsageError
from driftbisect.workloads.config_formats import (
    Contents,
    Format,
    env_file,
    json_file,
    toml_file,
    yaml_file,
)

MOST_BYTES = 1_000_000
_FORMATS: dict[str, Format] = {
    "json": json_file,
    "yaml": yaml_file,
    "toml": toml_file,
    "env": env_file,
}
_NAMES = {
    "json": r".*\.(h?json|jsonc)",
    "yaml": r".*\.ya?ml",
    "toml": r".*\.toml",
    "env": r".*\.env|\.env\..*|\.envrc",
    "other": r"(?!setup\.).*\.(ini|cfg|conf|gin|py|sh|xml|json5|jsonnet|properties)",
}
# What shows that a TOML file lists packages.
_A_STACK = re.compile(
    r"^\s*(\[(\[packages?\]|build-system|dependency-groups|tool\.[\w.-]+)\]|lock[-_]version *="
    r"|\[project\](?s:.*)(dependencies|requires-python)\b)",
    re.M,
)
# Stands among the keys if the files lie in two folders, since they may include different files.
FOLDER = "(the files beside it)"
# The keys that lead from the top of a file to one value.
Route = tuple[Any, ...]


def kind_of(file: Path) -> str | None:
    """Return the format of a config file, "other" if that is not searched, and None for a stack."""
    kind = next((k for k, name in _NAMES.items() if re.fullmatch(name, file.name, re.I)), None)
    if kind == "toml" and (
        file.name == "pyproject.toml" or _A_STACK.search(file.read_text("utf-8-sig", "replace"))
    ):
        return None
    return kind


@dataclass(frozen=True)
class _File:
    path: Path
    content: bytes
    format: Format

    @property
    def encoding(self) -> str:
        return json.detect_encoding(self.content)

    @property
    def text(self) -> str:
        return self.content.decode(self.encoding, "surrogateescape")

    @cached_property
    def contents(self) -> Contents:
        return self.parse()

    def parse(self) -> Contents:
        try:
            contents: Contents = self.format.parse(self.text)
        except ValueError as error:
            raise UsageError(f"{self.path.name} cannot be read: {error}.") from None
        except RecursionError:
            raise UsageError(f"{self.path.name} has a section that contains itself.") from None
        if not isinstance(contents, Mapping):
            raise UsageError(f"{self.path.name} must hold keys and their values.")
        return contents


@dataclass(frozen=True)
class ConfigPair:
    kind: str
    good: _File
    bad: _File

    @classmethod
    def read(cls, good: Path, bad: Path) -> "ConfigPair":
        kind = kind_of(good)
        if kind is None or kind != kind_of(bad):
            raise UsageError(f"{good.name} and {bad.name} are not config files of one kind.")
        if kind not in _FORMATS:
            raise UsageError(
                f"The keys of {good.name} cannot be searched. "
                "Config files must be JSON, YAML, TOML or .env files."
            )
        pair = cls(kind, _read(good, kind), _read(bad, kind))
        if kind == "env":
            pair._require_only_variables_differ()
        return pair

    @cached_property
    def keys(self) -> dict[str, Route]:
        """The keys whose values differ, by their dotted names."""
        routes = {}
        for route in self._differing(self.good.contents, self.bad.contents):
            name = ".".join(map(str, route))
            # One file may have "a.b", and the other a section "a" with "b".
            routes[".".join(f'"{key}"' for key in route) if name in routes else name] = route
        return routes | ({FOLDER: ()} if self.good.path.parent != self.bad.path.parent else {})

    def change(self, key: str) -> str:
        """Describe how the key differs, as in: not set -> "cpu"."""
        if key == FOLDER:
            return "the two files lie in different folders, and what they include differs"
        return " -> ".join(
            self._spelling(file.contents, self.keys[key]) for file in (self.good, self.bad)
        )

    def file(self, changed: Collection[str]) -> ConfigFile:
        """Return the good file, with these keys as they are in the bad file."""
        edited = set(changed) - {FOLDER}
        if not edited:
            content = self.good.content
        elif edited == self.keys.keys() - {FOLDER}:
            content = self.bad.content
        else:
            text = self.good.format.write(self._mix(edited), self.good.text)
            content = text.encode(self.good.encoding, "surrogateescape")
        # All get one name, since it is part of case ids. It must not hide a file that they include.
        named_like = self.good if self.bad.path.name in self.good.text else self.bad
        beside = self.bad if FOLDER in changed else self.good
        return ConfigFile(named_like.path.name, content, beside.path.parent)

    def variables(self, changed: Collection[str]) -> dict[str, str]:
        """Return the environment variables that this mix sets, if it is a .env file."""
        if self.kind != "env":
            return {}
        return env_file.variables(_File(Path(), self.file(changed).content, env_file).contents)

    def _mix(self, changed: Collection[str]) -> Contents:
        contents = self.good.parse()
        for key, route in self.keys.items():
            if key in changed:
                _take_over(contents, self.bad.contents, route)
        return contents

    def _differing(self, good: Contents, bad: Contents) -> Iterator[Route]:
        for key in dict.fromkeys([*good, *bad]):
            sections = [contents.get(key, {}) for contents in (good, bad)]
            tags = {
                getattr(contents[key], "tag", "") for contents in (good, bad) if key in contents
            }
            if all(isinstance(s, Mapping) for s in sections) and any(sections) and len(tags) == 1:
                yield from ((key, *route) for route in self._differing(*sections))
            elif self._spelling(good, (key,)) != self._spelling(bad, (key,)):
                yield (key,)

    def _spelling(self, contents: Any, route: Route) -> str:
        for key in route:
            if key not in contents:
                return "not set"
            contents = contents[key]
        return self.good.format.spelling(contents)

    def _require_only_variables_differ(self) -> None:
        for file, other in [(self.good, self.bad), (self.bad, self.good)]:
            for key, line in file.contents.items():
                if line.name is None and key not in other.contents:
                    raise UsageError(
                        f"{file.path.name}, line {line.number}: this is not NAME=value, "
                        "and only one of the files has it."
                    )


def _read(path: Path, kind: str) -> _File:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{path} is over 1 MB, too large for a config file.")
        file = _File(path.parent.resolve() / path.name, path.read_bytes(), _FORMATS[kind])
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    for key, value in file.contents.items():
        if kind == "yaml" and str(key) == "dependencies" and not isinstance(value, Mapping):
            raise UsageError(
                f"{path} is conda's. To blame packages, use `pip list --format=freeze`."
            )
    for name, value in [*secret_files.read(path), *_secrets(file.contents, file.format)]:
        redact.remember(secrets.variable_name(name), value)
    return file


def _secrets(contents: Contents, format: Format) -> Iterator[tuple[str, str]]:
    for key, value in contents.items():
        if isinstance(value, Mapping):
            yield from _secrets(value, format)  # type: ignore[arg-type]
        elif secrets.is_secret(str(key), text := format.spelling(value).strip("\"'")):
            yield str(key), text


def _take_over(contents: Contents, source: Contents, route: Route) -> None:
    """Give a value the state that it has in `source`. A section goes with its last key."""
    key, *rest = route
    if not rest and key in source:
        _put(contents, source, key, source[key])
    elif not rest:
        del contents[key]
    else:
        if key not in contents:
            _put(contents, source, key, _emptied(source[key]))
        _take_over(contents[key], source.get(key, {}), tuple(rest))
        if not contents[key] and key not in source:
            del contents[key]


def _emptied(section: Contents) -> Contents:
    """Return a section like this one, with no keys."""
    if not hasattr(section, "tag"):
        return {}
    empty = copy.copy(section)
    empty.clear()
    return empty


def _put(contents: Contents, source: Contents, key: Any, value: Any) -> None:
    """Set the key. A new one goes where `source` has it, as a variable must precede its uses."""
    is_new = key not in contents
    contents[key] = value
    if is_new and isinstance(value, env_file.Line):
        later = list(source)[list(source).index(key) + 1 :]
        names = list(contents)[:-1]
        first = next((names.index(name) for name in later if name in names), len(names))
        for name in names[first:]:
            contents[name] = contents.pop(name)
