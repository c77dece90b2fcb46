"""Writes a case as a short program that needs no driftbisect.

Each file in templates/ restates one check, with a simpler model and a fixed limit. It is empty for
the parameters that it does not cover. So a script is evidence only once it has been run.
"""

import functools
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from driftbisect.model import case_id
from driftbisect.model.result import Result
from driftbisect.util import paths

_TEMPLATES = Path(__file__).with_name("templates")


def has_template(case: str) -> bool:
    return (_TEMPLATES / _template_name(case)).exists()


def render(failure: Result, parameters: Mapping[str, Any]) -> str:
    """Return the program for a failing case with these parameters, or "" if there is none."""
    template = _environment().get_template(_template_name(failure.case))
    quantity = failure.signature.partition(" ")[0]
    return template.render(parameters, quantity=quantity, adapters=failure.check.adapters).strip()


@functools.cache
def fingerprint() -> str:
    return paths.digest([file.read_bytes() for file in sorted(_TEMPLATES.iterdir())])


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["python"] = _literal
    return environment


def _template_name(case: str) -> str:
    return f"{case_id.labels(case)[0]}.py.jinja"


def _literal(value: object) -> str:
    """Write a value as Python. A long dictionary gets a line for each of its keys."""
    if not isinstance(value, dict) or len(repr(value)) < 70:
        return repr(value)
    lines = "\n".join(f"{key!r}: {_literal(item)}," for key, item in value.items())
    return f"{{\n{textwrap.indent(lines, '    ')}\n}}"
