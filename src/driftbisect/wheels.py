"""Builds a package's source into a wheel for a stack."""

from pathlib import Path

from . import uv
from .errors import Unbuildable
from .lab import Lab
from .stacks import Stack


def build(lab: Lab, stack: Stack, package: str, source: Path, folder: Path) -> Path:
    terms = lab.supply.terms(stack.recipe)
    try:
        uv.build(source, folder, terms)
    except Unbuildable:
        # Some sources import torch while they build, without declaring it.
        uv.build(source, folder, terms, lab.environments.get(stack.without(package)).sites)
    return next(folder.glob("*.whl"))
