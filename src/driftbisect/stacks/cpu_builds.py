"""Puts torch's CPU build in the place of its CUDA build, which takes 4 GB more."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from driftbisect.model.stack import Recipe, Stack, is_url, name_of
from driftbisect.packages import gpu_only
from driftbisect.packages.index import Index


def offered(stack: Stack, index: Index) -> dict[str, str]:
    """Return the pins of the CPU builds of torch, torchvision and their like, if torch has one."""
    pins = {}
    for name, version in stack.versions.items():
        if name.startswith("torch") and not is_url(version):
            build = Version(f"{Version(version).public}+cpu")
            if build != Version(version) and build in (r.version for r in index.releases(name)):
                pins[name] = f"{name}=={build}"
    return pins if "torch" in pins else {}


def recipe_with(pins: dict[str, str], recipe: Recipe) -> Recipe:
    """Return the recipe with these builds, and without the CUDA libraries that it lists."""

    def others(lines: Sequence[str]) -> tuple[str, ...]:
        kept = (line for line in lines if name_of(line) not in pins)
        return tuple(line for line in kept if not gpu_only.is_a_cuda_library(name_of(line)))

    return replace(
        recipe,
        requirements=(*others(recipe.requirements), *pins.values()),
        constraints=others(recipe.constraints),
        overrides=others(recipe.overrides),
    )
