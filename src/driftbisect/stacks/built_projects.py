"""Learns what a local project requires when only a build can tell, as with a setup.py."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from driftbisect.environments.projects import Project
from driftbisect.environments.venvs import Environments
from driftbisect.environments.wheels import needs_torch
from driftbisect.model.stack import Recipe, Stack, exact
from driftbisect.packages import pythons
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.packages.lockfiles.declared import Local
from driftbisect.util.errors import Unbuildable


def with_their_requirements(
    declared: DeclaredRequirements, environments: Environments
) -> DeclaredRequirements:
    """Return a copy that also lists what such projects require. The file's own pins stand."""
    if not declared.dynamic:
        return declared
    pinned = {name for name, r in declared.requirements.items() if r.url or exact(r)}
    whole = replace(
        declared,
        requirements=dict(declared.requirements),
        local=list(declared.local),
        notes=list(declared.notes),
    )
    for local in declared.dynamic:
        unknown = f"what {local} requires is not known, so the stack may lack it"
        if needs_torch(local.path):
            whole.notes.append(f"{unknown}: its build needs the stack's torch.")
            required = [Requirement("torch")]
        else:
            try:
                required = list(_required_by(local, declared, environments))
            except Unbuildable:
                if not declared.requirements:
                    raise
                whole.notes.append(f"{unknown}: it does not build by itself.")
                continue
        for requirement in required:
            if canonicalize_name(requirement.name) not in pinned:
                whole.add(requirement)
    return whole


def _required_by(
    local: Local, declared: DeclaredRequirements, environments: Environments
) -> Iterator[Requirement]:
    """Build a copy of the project, and read the requirements of its wheel."""
    known = [project for project in environments.projects if project.path == local.path]
    project = known[0] if known else Project.at(local.path, [])
    pythons.require(declared.python)
    wheel = environments.wheels.project(project, Stack(Recipe((), declared.python, None), {}), list)
    for package in metadata.distributions(path=[str(wheel)]):
        for requirement in map(Requirement, package.requires or []):
            if any(declared.applies(requirement.marker, extra=e) for e in ["", *local.extras]):
                yield requirement
