"""What a library under test says of itself, in the `library.toml` of its folder."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name
from pydantic import ValidationError

from driftbisect.model.parsing import Package
from driftbisect.util import paths
from driftbisect.util.errors import UsageError
from driftbisect.util.validation import Table, first_problem, read_toml

# JSON may also be Hjson, which allows comments and trailing commas.
Syntax = Literal["json", "yaml", "toml"]


class ConfigFormat(Table):
    """How a library's config files are recognised and parsed."""

    syntax: Syntax
    # The endings of the files that `init` looks into.
    suffixes: list[str]
    # A file is this library's if it has all the dotted keys of one of these lists.
    marks: list[list[str]]
    # `blame` takes two files that have no library's marks for this one's, if they end so.
    default_for: list[str] = []
    # The dotted keys that name another file, with its syntax. Its contents replace the name.
    includes: dict[str, Syntax] = {}
    # The name of a folder beside the matrix file, whose files are read without being named.
    folder: str | None = None
    # Whether a team's files say all about how it uses the library. Then `compare` leaves out the
    # library's other cases.
    is_complete: bool = False
    # The labels of case ids that follow from what a file says.
    sets_labels: list[str] = []
    # The library's name as `init` prints it, and the cell's key under which it lists the files.
    title: str | None = None
    key: str = "library_config"


class Library(Table):
    # Whether the checks use it for their models and references, whichever library they test.
    is_tool: bool = False
    # Whether the quick suite leaves it out of a stack that does not ask for it.
    only_if_asked: bool = False
    # Whether every selection of cases does. It may not exist on a stack's date, or on its device.
    only_if_pinned: bool = False
    # Packages that are used with it, and matter as much to a reader.
    companions: list[Package] = []
    # The packages that the watch follows by default, if not just the library's own.
    watched: list[Package] | None = None
    config: ConfigFormat | None = None


# By the name of the package.
Libraries = dict[str, Library]


def find(own_checks: Iterable[str | Path] = ()) -> Libraries:
    """Return the bundled libraries, and those in `libraries/` of these folders of checks."""
    found = dict(_bundled())
    for folder in dict.fromkeys(own_checks):
        for name, library in _in_folder(Path(folder, "libraries")).items():
            if name in found:
                raise UsageError(f"{folder}: the library {name} has a folder already.")
            found[name] = library
    return found


def config_formats(libraries: Libraries) -> dict[str, ConfigFormat]:
    return {name: library.config for name, library in libraries.items() if library.config}


def checked(libraries: Libraries) -> list[str]:
    """Return the libraries under test. One that is only a tool, and is not watched, is none."""
    return [name for name, one in libraries.items() if not (one.is_tool and one.watched == [])]


def watched(libraries: Libraries) -> list[str]:
    """Return the packages that the watch follows unless it is told otherwise."""
    lists = ([name] if one.watched is None else one.watched for name, one in libraries.items())
    return [package for packages in lists for package in packages]


@functools.cache
def well_known() -> frozenset[str]:
    """Return the packages that reports name first, and that a misspelt name is compared with."""
    return frozenset(_bundled()).union(*(library.companions for library in _bundled().values()))


@functools.cache
def _bundled() -> Libraries:
    return _in_folder(paths.CHECKS / "harness" / "libraries")


def _in_folder(folder: Path) -> Libraries:
    found: Libraries = {}
    for file in sorted(folder.glob("*/library.toml")):
        try:
            found[canonicalize_name(file.parent.name)] = Library.model_validate(read_toml(file))
        except ValidationError as error:
            raise UsageError(f"{file}: {first_problem(error)}") from None
    return found
