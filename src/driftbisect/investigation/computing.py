"""Decides from its metadata whether a package computes: whether it can change a run's numbers.

That is torch, what is built on it, and the numerical, data and tokenizer libraries beneath.
"""

import functools
import re
from collections.abc import Mapping
from importlib.metadata import Distribution
from typing import NamedTuple

from packaging.utils import canonicalize_name

from driftbisect.environments.contents import Contents
from driftbisect.model import library

# The installed packages of one stack, by name.
Packages = Mapping[str, Distribution]

_FRAMEWORKS = {"torch", "triton", "jax", "tensorflow"}
_EXTRA_FOR_DEVELOPERS = re.compile(r"dev|test|doc|all|full|optional|example|bench|lint|typ|^ci$")
# In a name, a summary or a topic. Such a package shows, stores or moves what others compute.
_ONLOOKER = re.compile(
    r"visuali[sz]|plot|font|tensorboard|jupyter|ipython|logging|monitor|tracking|profiler"
    r"|testing|debug|quality assurance|\bclient\b|\btransfer of\b|\bhttp\b|charset"
    r"|\bexperiments?\b",
    re.I,
)
# In a summary.
_NUMERICAL_WORDS = re.compile(
    r"tokeni[sz]|\btensors?\b|deep learning|neural|\bcuda\b|apache arrow|augmentation", re.I
)
# In a topic.
_SCIENCE = re.compile(r"Scientific/Engineering($| :: (Artificial|Math))")
_KIND_OF_DATA = re.compile(r"Multimedia|Linguistic|Engineering :: Image")
_IMPORT_OF_TORCH = re.compile(rb"^\s*(import|from) (torch|triton)\b", re.M)
_REQUIREMENT = re.compile(r"""^([\w.-]+) *(\[.*?\])?(?:.*\bextra *== *['"]([^'"]+))?""")


class _Requirement(NamedTuple):
    name: str
    extras: list[str]
    # The extra of the requiring package that brings it, if it is optional.
    only_for: str


def computes(name: str, packages: Packages) -> bool:
    """A library that the bundled checks describe computes. For any other, ask its metadata."""
    needed = required_by(name, packages)
    if name in library.find() or not _FRAMEWORKS.isdisjoint({name, *needed}):
        return True
    if name not in packages or _is_an_onlooker(name, packages[name]):
        return False
    # transformers and datasets leave it to the user to install torch.
    if any(_works_with_torch(one, packages[one]) for one in {name, *needed} & packages.keys()):
        return True
    return _is_numerical(name, packages[name])


def imports_torch(name: str, package: Distribution) -> bool:
    """Return whether its source imports torch. A team's own package seldom declares that."""
    files = [file for file in Contents.of(name, package).code if file.suffix == ".py"]
    return any(_IMPORT_OF_TORCH.search(file.read_bytes()) for file in files)


def required_by(name: str, packages: Packages) -> set[str]:
    """Return all that the package requires, directly or not, without its own extras."""
    visits = [(name, "")]
    for user, extra in visits:
        for line in _lines(packages[user]) if user in packages else []:
            if line.only_for == extra:
                asked = [(line.name, more) for more in ("", *line.extras)]
                visits += [visit for visit in asked if visit not in visits]
    return {user for user, _ in visits[1:]}


def _is_numerical(name: str, package: Distribution) -> bool:
    """Experiment trackers too use numpy and call themselves science, so that is not enough."""
    uses_numpy = any(line.name == "numpy" and not line.only_for for line in _lines(package))
    signs = [
        uses_numpy or any(map(_SCIENCE.search, _topics(package))),
        any(map(_KIND_OF_DATA.search, _topics(package))),
        Contents.of(name, package).is_compiled,
    ]
    return sum(signs) >= 2 or bool(_NUMERICAL_WORDS.search(_summary(package)))


def _works_with_torch(name: str, package: Distribution) -> bool:
    extras = [line.only_for for line in _lines(package) if line.name == "torch"]
    is_offered = any(not _EXTRA_FOR_DEVELOPERS.search(extra) for extra in extras)
    return is_offered and not _is_an_onlooker(name, package)


def _is_an_onlooker(name: str, package: Distribution) -> bool:
    return any(map(_ONLOOKER.search, [name, _summary(package), *_topics(package)]))


def _summary(package: Distribution) -> str:
    return " ".join(package.metadata.get_all("Summary", []))


def _topics(package: Distribution) -> list[str]:
    return [one for one in package.metadata.get_all("Classifier", []) if one.startswith("Topic")]


@functools.cache
def _lines(package: Distribution) -> list[_Requirement]:
    """`packaging` would refuse the malformed version ranges that some releases have."""
    return [
        _Requirement(canonicalize_name(name), re.findall(r"[\w.-]+", extras), only_for)
        for line in package.requires or []
        for name, extras, only_for in _REQUIREMENT.findall(line)
    ]
