"""Writes the part of a script that is its own: the case, the start of a rank, and the imports."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from .. import libraries, stack
from ..cases import Case, rank_count
from ..libraries.library import Library
from ..runner import process_group
from . import launch
from .sources import NoScript, Symbol

MAIN = "the.script"
# The time that a process gets. A script for a hang should not keep its reader waiting.
SECONDS, SECONDS_OF_A_HANG = 900, 60
_PROGRAM = """\
import gc
import os
import tempfile
from pathlib import Path
{imports}

def the_case():
    ...

def start_libraries(case, device):
    {start_libraries}

def run_rank(case, rank):
    {join}
    start_libraries(case, "cpu")
    return case.subject(rank, "cpu")

if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    os.environ.update({variables})
    {start}
"""


class MainProgram:
    def __init__(self, case: Case, adapters: Collection[str], device: str, hangs: bool) -> None:
        self._case = case
        self._seconds = SECONDS_OF_A_HANG if hangs else SECONDS
        self._libraries = libraries.needed(case.needs)
        self._adapters = set(adapters)
        if device != "cpu":  # then no probe has shown which of these the stacks need
            for library in self._libraries:
                for_cpu = [*library.cpu_import_adapters, *library.cpu_adapters]
                self._adapters.update(adapter.__name__ for adapter in for_cpu)
        self._imports: list[str] = []
        self._extended: dict[str, str] = {}
        # The modules of the functions that it calls.
        self.modules: set[str] = set()
        # What it has in place of parts of the harness. The libraries' stand-ins will be added.
        self.provided = {Symbol(libraries.__name__, "start_rank"): Symbol(MAIN, "start_libraries")}

    def texts(self) -> dict[str, str]:
        """Return the program's module, and each module to which it had to add a name."""
        program = _PROGRAM.format(
            start_libraries="\n    ".join(self._start_libraries()) or "pass",
            join=self._join(),
            variables=", ".join(f"{name}={value!r}" for name, value in self._variables().items()),
            start="\n    ".join(self._start()),
            imports="\n".join(self._imports),
        )
        return {**self._extended, MAIN: program}

    def _variables(self) -> dict[str, str]:
        variables = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        for library in self._libraries:
            variables.update(library.variables("cpu") if library.variables else {})
        # A path in the current folder is to lie in the script's.
        return {name: value.removeprefix(f"{Path.cwd()}/") for name, value in variables.items()}

    def _join(self) -> str:
        if "torch" not in self._case.needs:
            return ""
        count = 'getattr(case, "ranks", 1)' if self._case.baselines else rank_count(self._case)
        return self._call(process_group.join, f'rank, {count}, "cpu", Path.cwd()')

    def _start_libraries(self) -> Iterable[str]:
        for library in self._libraries:
            yield from self._adapt(library.cpu_adapters)
        for library in self._libraries:
            if library.start_rank:
                yield self._call(library.start_rank, "case")

    def _start(self) -> Iterable[str]:
        yield "# Imports are quicker without the garbage collector.\n    gc.disable()"
        for library in self._libraries:
            yield from self._adapt([*library.legacy_adapters, *library.cpu_import_adapters])
            yield from self._import(library)
        yield "gc.freeze(); gc.enable()"
        case = self._case
        judge = launch.against_baselines if case.baselines else launch.against_plain_pytorch
        arguments = f"ranks={rank_count(case)}, dtype={case.coarsest_dtype!r}"
        yield self._call(judge, f"the_case(), run_rank, {arguments}, seconds={self._seconds}")

    def _import(self, library: Library) -> Iterable[str]:
        if not (library.modules and library.preload):
            return
        first, *optional = library.modules
        imported = {first: ""}
        for name, stand_in in vars(stack).items():
            module = vars(stand_in)["_name"] if isinstance(stand_in, stack._LazyModule) else ""
            if module.partition(".")[0] == first.partition(".")[0]:
                self.provided[Symbol(stack.__name__, name)] = Symbol(MAIN, name)
                if name != module:
                    imported[module] = f" as {name}"
        yield from (f"import {module}{alias}" for module, alias in imported.items())
        if optional:
            yield self._call(launch.preload, ", ".join(map(repr, optional)))

    def _adapt(self, adapters: Iterable[Callable[[], bool]]) -> list[str]:
        return [self._call(adapter) for adapter in adapters if adapter.__name__ in self._adapters]

    def _call(self, function: Callable[..., object], arguments: str = "") -> str:
        """Return a call of the function, and import it under a name that is free."""
        name = function.__qualname__
        if name.endswith("<lambda>"):
            name = self._name_lambda(function)
        if not name.isidentifier():
            raise NoScript(f"{function.__qualname__} is not at the top level of its module")
        self.modules.add(function.__module__)
        self._imports.append(f"from {function.__module__} import {name} as _{len(self._imports)}")
        return f"_{len(self._imports) - 1}({arguments})"

    def _name_lambda(self, function: Any) -> str:
        """Give the lambda a global name in its module, and return that."""
        module, line = function.__module__, function.__code__.co_firstlineno
        text = self._extended.get(module) or inspect.getsource(sys.modules[module])
        found = [
            n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Lambda) and n.lineno == line
        ]
        if len(found) != 1 or function.__closure__:
            return ""
        self._extended[module] = f"{text}\nfunction{line} = {ast.unparse(found[0])}"
        return f"function{line}"
