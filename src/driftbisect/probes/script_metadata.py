"""Writes the comment from which `uv run` builds a script's environment (PEP 723)."""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import Distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from driftbisect.environments.environment import Environment
from driftbisect.model import parsing
from driftbisect.model.stack import Stack, is_url
from driftbisect.util.errors import Error


def header(wanted: Iterable[str], environment: Environment) -> str:
    """Pin these packages and what they require, at the environment's versions."""
    stack = environment.variant.stack
    installed = {
        name: one for name, one in environment.packages().items() if name in stack.versions
    }
    names = _with_requirements(wanted, installed)
    lines = [f'requires-python = "=={stack.python}.*"']
    lines += _array("dependencies", _pins(stack, names))
    if stack.recipe.overrides:
        lines += _array("tool.uv.override-dependencies", stack.recipe.overrides)
    for name in names:
        required = _requirements(installed[name], installed)
        # We build a release ourselves only if it imports more than it declares for its build.
        is_our_build = installed[name].read_text("direct_url.json") and "torch" in required
        if is_our_build and not is_url(stack.versions[name]):
            lines += _array(f"tool.uv.extra-build-dependencies.{name}", _pins(stack, required))
    return "\n".join(f"# {line}" for line in ["/// script", *lines, "///"])


def _with_requirements(names: Iterable[str], installed: Mapping[str, Distribution]) -> list[str]:
    """Return these packages and all that they require, apart from what torch brings along."""
    found, waiting = set(), [name for name in names if name in installed]
    while waiting:
        name = waiting.pop()
        if name not in found and name != "torch":
            waiting += _requirements(installed[name], installed)
        found.add(name)
    return sorted(found)


def _requirements(package: Distribution, installed: Mapping[str, Distribution]) -> list[str]:
    always = [r for r in map(Requirement, package.requires or []) if "extra" not in str(r.marker)]
    return sorted({canonicalize_name(required.name) for required in always} & installed.keys())


def _pins(stack: Stack, names: Iterable[str]) -> list[str]:
    pins = []
    for name in names:
        version = stack.versions[name]
        if is_url(version) and not parsing.is_lasting(version):
            raise Error(f"{name} comes from a file that only this machine has.")
        # A build such as +cu121 is not on PyPI, and the script runs on the CPU.
        pins.append(stack.pin(name) if is_url(version) else f"{name}=={version.partition('+')[0]}")
    return pins


def _array(key: str, items: Sequence[str]) -> list[str]:
    """Write a TOML array of strings, with a few on each line."""
    rows = [items[start : start + 4] for start in range(0, len(items), 4)]
    return [f"{key} = [", *(f"  {', '.join(map(json.dumps, row))}," for row in rows), "]"]
