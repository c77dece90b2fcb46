"""Describes one library to the runner: how to import it, adapt it and start it on a rank."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..cases import Case

# An adapter lets a release run where it otherwise would not. It changes plumbing, never arithmetic,
# and looks at what the library does, never at its version number. It returns whether it had to act.
# Reports list the adapters that acted by their function names, so those names must not change.
Adapter = Callable[[], bool]
# How a team with some config file trains, in the terms of a bug's `needs` in known_bugs.toml: for
# each, the values that the file allows. "unused" lists the packages that such a run never calls,
# and "uses" those that it does call, besides the file's own library.
Traits = dict[str, list[Any]]


class BadConfig(Exception):
    """Raised for a config file that the checks cannot use. The message says why."""


@dataclass(frozen=True)
class Library:
    # The package's name, as a case gives it in `needs`.
    name: str
    # If the first module cannot be imported, neither can the library. The others are optional: the
    # library would import them late, once in every rank, so importing them early saves time.
    modules: tuple[str, ...]
    # The libraries that are imported before it, where a case needs both.
    after: tuple[str, ...] = ("torch",)
    # Runs after its modules, and makes the library import what no fixed list of modules can name.
    warm_up: Callable[[], None] | None = None
    # Whether it is safe to import the library once, and then fork each case's processes.
    preload: bool = True
    # Given the device, returns environment variables. They are set wherever this library is
    # installed, also for a case that does not need it, since another library may import it.
    variables: Callable[[str], dict[str, str]] | None = None
    # These run before the import, and only with --adapt. Without that flag, a stack that cannot be
    # imported fails, as it would for a user.
    legacy_adapters: tuple[Adapter, ...] = ()
    # These run before the import, on the CPU.
    cpu_import_adapters: tuple[Adapter, ...] = ()
    # These run on each CPU rank, before the case starts.
    cpu_adapters: tuple[Adapter, ...] = ()
    # With --adapt, each of these rewrites the flags with which an op is compiled.
    compiler_adapters: tuple[Callable[[list[str]], list[str]], ...] = ()
    # Runs on each rank, after the process group is ready and before the case starts.
    start_rank: Callable[[Case], None] | None = None
    # Seeds the library's global random generator.
    seed: Callable[[int], object] | None = None
    # A regular expression for the modules whose globals a case may change. They are put back before
    # its processes run another case.
    state: str = ""
    # Returns the settings that live in compiled code. If a case changes one, its processes end.
    compiled_settings: Callable[[], object] | None = None
    # Returns the names of the installed release's options, by the class that takes them.
    options: Callable[[], dict[str, list[str]]] | None = None
    # Words for the labels that any check of this library may have, as in a `Title`.
    labels: Mapping[str, str] = field(default_factory=dict)

    # These run with no stack installed.
    # Turns a parsed config file into the checks' entry in settings.CONFIGS, or raises BadConfig.
    read_config: Callable[[Any], Any] = lambda contents: contents
    # Given that entry, says which known bugs can reach the team.
    traits: Callable[[Any], Traits] | None = None
    # Given that entry, names the bundled file whose cases stand for it in the list of known bugs.
    most_like: Callable[[Any], str] | None = None
