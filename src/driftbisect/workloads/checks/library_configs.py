"""Recognises and reads the config files of libraries, before any release is run.

This module knows only syntax. What a file means is the business of its library's folder, which the
harness asks with no stack installed.
"""

import functools
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import hjson
import yaml
from pydantic import BaseModel

from driftbisect.model import library
from driftbisect.model.library import ConfigFormat
from driftbisect.util.errors import UsageError
from driftbisect.util.text import some
from driftbisect.util.validation import read_toml
from driftbisect.workloads.checks import harness_process

MOST_BYTES = 1_000_000
Contents = dict[str, Any]


class Config(BaseModel):
    """A config file as its library has read it."""

    library: str
    file: Path
    # What the checks get. For a file with a problem, only the reason for which they skip.
    contents: Any = None
    # Why the checks cannot use it. It starts with the file's name.
    problem: str | None = None
    # How a team with this file trains, in the terms of the list of known bugs.
    traits: dict[str, list[Any]] = {}
    # The bundled file that is most like it.
    most_like: str | None = None

    @functools.cached_property
    def label(self) -> str:
        return label_of(self.file)

    @property
    def libraries(self) -> set[str]:
        """The libraries that a run with this file needs."""
        return {self.library, *self.traits.get("uses", [])}

    def require_usable(self) -> None:
        if self.problem:
            raise UsageError(self.problem)


class Reader:
    """Reads the files of the bundled libraries, and of those beside the user's own checks."""

    def __init__(self, own_checks: Sequence[str] = ()) -> None:
        self._own_checks = list(own_checks)
        self.formats = library.config_formats(library.find(own_checks))

    def recognises(self, name: str, file: Path) -> bool:
        """Return whether the file has the marks of this library's. It may still be broken."""
        kind, text = self.formats[name], start_of(file)
        keys = [(mark, ".".join(mark).split(".")) for mark in kind.marks]
        marks = [mark for mark, words in keys if all(word in text for word in words)]
        if not marks:
            return False
        try:
            contents = _PARSERS[kind.syntax](file)
        except UsageError:
            # Only a key that is a mark all by itself is rare enough to tell.
            return any(len(mark) == 1 and "." not in mark[0] for mark in marks)
        return any(all(_section_with(key, contents) for key in mark) for mark in marks)

    def library_of(self, *versions: Path) -> str | None:
        """Return the library of a file that the user has named, in one or more versions."""
        suffix = versions[0].suffix.lower()
        marked = [n for n in self.formats if any(self.recognises(n, file) for file in versions)]
        # One syntax may take in the text of another, as YAML does JSON.
        marked = [name for name in marked if suffix in self.formats[name].suffixes] or marked
        if len(marked) > 1:
            raise UsageError(f"{versions[0]} may be a config file of {' or of '.join(marked)}.")
        return marked[0] if marked else None

    def require_library_of(self, file: Path) -> str:
        """Return the library whose marks the file has. Raise an error if there is none."""
        read_bytes(file)  # says why, if it cannot be read
        if name := self.library_of(file):
            return name
        marks = {n: [" with ".join(mark) for mark in k.marks] for n, k in self.formats.items()}
        known = "; ".join(f"{name} by {some(keys)}" for name, keys in marks.items())
        raise UsageError(
            f"{file} is no config file that a library recognises, or it cannot be parsed. "
            f"Files are known by their keys: {known}."
        )

    def in_folders(self, parent: Path) -> list[tuple[str, Path]]:
        """Return the files that lie in the libraries' folders of config files, by library."""
        return [
            (name, file)
            for name, kind in self.formats.items()
            if kind.folder
            for file in sorted((parent / kind.folder).glob(f"[!.]*{kind.suffixes[0]}"))
        ]

    def parse(self, name: str, file: Path) -> Config:
        """Return the file as it is written, with the files that it includes."""
        kind = self.formats[name]
        try:
            contents = _as_json(file, _PARSERS[kind.syntax](file))
        except UsageError as error:
            return _with_problem(name, file, str(error))
        _include(contents, kind, file.parent)
        return Config(library=name, file=file, contents=contents)

    def read(self, files: Iterable[tuple[str, Path]]) -> list[Config]:
        """Have each file read by its library. One that cannot be used comes with its problem."""
        configs = [self.parse(name, file) for name, file in files]
        question = [(config.library, config.contents) for config in configs if not config.problem]
        if not question:
            return configs
        request = {"settings": {}, "folders": self._own_checks, "configs": question}
        answers = iter(harness_process.ask_without_a_stack(request)["configs"])
        return [config if config.problem else _as_read(config, next(answers)) for config in configs]


def label_of(file: Path) -> str:
    """Return what stands for the file in the ids of its cases."""
    return re.sub(r"[^\w.-]", "_", file.name)


def _as_read(config: Config, answer: Mapping[str, Any]) -> Config:
    if "problem" in answer:
        return _with_problem(config.library, config.file, f"{config.file}: {answer['problem']}")
    return config.model_copy(update=answer)


def _with_problem(name: str, file: Path, problem: str) -> Config:
    return Config(library=name, file=file, contents={"unreadable": problem}, problem=problem)


def _include(contents: Any, kind: ConfigFormat, folder: Path) -> None:
    """Replace the names of other files with their contents, or with why those cannot be read."""
    for dotted, syntax in kind.includes.items():
        section, key = _section_with(dotted, contents), dotted.rpartition(".")[2]
        if section and section[key] and isinstance(section[key], str):
            # Libraries look in the current folder, which may not be the one that we run in.
            file = Path(section[key] if Path(section[key]).exists() else folder / section[key])
            try:
                section[key] = _as_json(file, _PARSERS[syntax](file))
                if not isinstance(section[key], dict):
                    raise UsageError(f"{file} is not a config file: it has no keys.")
            except UsageError as error:
                section[key] = {"unreadable": str(error)}


def _section_with(dotted: str, contents: Any) -> Contents | None:
    """Return the section that holds the last part of this key, if the contents have the key."""
    *parents, key = dotted.split(".")
    for parent in parents:
        contents = contents.get(parent) if isinstance(contents, dict) else None
    return contents if isinstance(contents, dict) and key in contents else None


def _as_json(file: Path, contents: Any) -> Any:
    """Return the contents as the harness will get them. YAML has dates, and may repeat itself."""
    text = ""
    try:
        for part in json.JSONEncoder(skipkeys=True, default=str).iterencode(contents):
            text += part
            if len(text) > 10 * MOST_BYTES:
                raise ValueError
    except (ValueError, RecursionError):
        raise UsageError(f"{file} repeats its own parts too often for a config file.") from None
    return json.loads(text)


def start_of(file: Path, most_bytes: int = MOST_BYTES) -> str:
    """Return the first bytes of any file as text, or nothing if it cannot be read."""
    if not (file.is_file() and os.access(file, os.R_OK)):
        return ""
    with file.open("rb") as stream:
        data = stream.read(most_bytes)
    return data.decode(json.detect_encoding(data), "replace")


def parse_json(file: Path) -> Any:
    """Return what a JSON or Hjson file holds, or None if it is empty."""
    data = read_bytes(file)
    try:
        text = data.decode(json.detect_encoding(data))
        return hjson.loads(text, object_pairs_hook=_without_repeats) if text.strip() else None
    except IndexError:  # how hjson reports it
        raise UsageError(f"{file} is not valid JSON: a comment or a text never ends.") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON or Hjson: {error}.") from None


def parse_yaml(file: Path) -> Any:
    try:
        return yaml.safe_load(read_bytes(file))
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from None


def read_bytes(file: Path) -> bytes:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is over 1 MB, too large for a config file.")
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Contents:
    """Build a JSON object, and refuse a repeated key as the libraries do."""
    if repeated := [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]:
        raise ValueError(f"the key '{repeated[0]}' comes twice")
    return dict(pairs)


_PARSERS = {"json": parse_json, "yaml": parse_yaml, "toml": read_toml}
