"""Writes one case as a program that needs only the libraries under test.

The program holds the check's own code and as much of the harness as that reaches. This runs with
no stack installed, as a listing does.
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from pathlib import Path

from .. import settings
from ..cases import Case, SavedCase
from . import given, layout
from .given import hide_what_is_private
from .main_program import MAIN, MainProgram
from .pruning import assigned_name
from .reach import BUNDLED, Reach, Statement
from .sources import NoScript, Sources
from .values import expression

__all__ = ["NoScript", "hide_what_is_private", "write"]

_CHECK = "The check. `subject` runs the library, and the other runs say what it should compute."
_HELPERS = "What the check uses."
_JUDGING = "The verdict: the library must be about as accurate as plain PyTorch."
_STARTING = "The rest only starts the processes, and lets the libraries run on the CPU."


def write(case: Case, adapters: Collection[str], device: str, hangs: bool) -> str:
    """Return the program, not yet formatted. The arguments say how the case's probes went."""
    if isinstance(case, SavedCase):
        raise NoScript("the case needs two stacks: one saves, and the other loads")
    if case.kernels:
        raise NoScript("the case needs a GPU")
    main = MainProgram(case, adapters, device, hangs)
    texts = {**main.texts(), settings.__name__: given.as_module(case)}
    sources = Sources([BUNDLED, *map(Path, settings.FOLDERS)], texts)
    program = sources.statements(MAIN)
    vars(program[0])["body"] = [ast.Return(expression(case))]
    statements = Reach(sources, case, main.provided).from_main(MAIN, program)
    given.require_no_files(statements)

    modules = list(dict.fromkeys([type(case).__module__, *(s.module for s in statements)]))
    statements.sort(key=lambda s: (modules.index(s.module), _must_wait(s, modules[0]), s.line))
    first, *others = (statement for statement in statements if statement.module == MAIN)
    sections: dict[str, list[Statement]] = {
        _CHECK: [first],
        _HELPERS: [],
        _JUDGING: [],
        _STARTING: [],
    }
    for statement in statements:
        if statement.module != MAIN:
            sections[_heading(statement.module, modules[0], main)].append(statement)
    sections[_STARTING] += others
    return layout.as_one_module(sections, sources.imports, MAIN)


def _must_wait(statement: Statement, check: str) -> bool:
    """A constant that calls something would put that ahead of the check's class."""
    is_constant = statement.module == check and assigned_name(statement.node)
    return bool(is_constant) and any(isinstance(n, ast.Call) for n in ast.walk(statement.node))


def _heading(module: str, check: str, main: MainProgram) -> str:
    if module == check:
        return _CHECK
    if module.startswith("harness.judging"):
        return _JUDGING
    return _STARTING if module in main.modules else _HELPERS
