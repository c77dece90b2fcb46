"""Finds the pins that have changed in a repository outside the files of its stack."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from driftbisect.packages import checkouts
from driftbisect.packages.lockfiles.declared import MOST_BYTES, DeclaredRequirements, decode
from driftbisect.packages.revisions import git

_MAY_PIN = re.compile(
    r"(docker|container|make)file|(^|/)setup\.(py|cfg)$|requirements"
    r"|\.(txt|in|pip|toml|lock|ya?ml|sh|bash|def|slurm|sbatch)$",
    re.I,
)
_CLAUSE = r"(?:[<>]=?|[=~!]=) ?\d[\w.+*!-]*"
_PINS = [
    # A requirement, as in vllm[audio]>=0.8,<0.9
    rf"(?<![\w$.-])([a-z][\w.-]*)(?:\[[\w, -]*\])? ?({_CLAUSE}(?:, ?{_CLAUSE})*)",
    r"(?<![\w$.-])([a-z][\w.-]*)(?:\[[\w, -]*\])? ?@ ?git\+\S+?(@[\w.-]+)(?![\w.-]*[/:])",
    # A lock file's entry, a conda package, a build argument and a base image.
    r'^\[\[packages?\]\]\nname = "([\w.-]+)"\nversion = "(\S+)"(?!\nsource = { (?:edit|virt))',
    r"^ *- ([a-z][\w.-]*)=(\d[\w.*]*)",
    r"""\b(\w+)_VERSION *[=:] *["']?(\d[\w.+-]*)""",
    r"^FROM +(?:\S*/)?([\w.-]+):(\S+)",
]


@dataclass(frozen=True)
class ChangedPin:
    file: Path
    package: str
    before: str
    after: str

    def allows(self, version: str) -> bool:
        """Return whether the new pin is met by this version."""
        try:
            return SpecifierSet(re.sub(r"^(?=\d)", "==", self.after)).contains(version, True)
        except InvalidSpecifier:
            return False

    def __str__(self) -> str:
        return f"{self.package} {self.before} -> {self.after} in {checkouts.name_of(self.file)}"


def changed_pins(old: DeclaredRequirements, new: DeclaredRequirements) -> Iterator[ChangedPin]:
    """Yield each pin that differs between the revisions of two stacks, in any file.

    The old stack must be a revision's, and the new one that of a revision or of the work tree.
    """
    earlier, later = (checkouts.holding(declared.folder.resolve()) for declared in (old, new))
    if not earlier or not checkouts.in_work_tree(new.folder.resolve()).is_relative_to(earlier.top):
        return
    top, commits = earlier.top, [checkout.commit for checkout in (earlier, later) if checkout]
    modified = "--name-only", "--no-renames", "--diff-filter=M", "--ignore-submodules", "-z"
    for name in filter(_MAY_PIN.search, git("-C", top, "diff", *modified, *commits).split("\0")):
        file = top / name
        if not file.is_file() or file.stat().st_size > MOST_BYTES:
            continue
        texts = [git("-C", top, "cat-file", "blob", f"{commit}:{name}") for commit in commits]
        before, after = map(_pins, texts if later else [*texts, decode(file.read_bytes())])
        for package in sorted(before.keys() & after.keys()):
            gone, come = before[package] - after[package], after[package] - before[package]
            if gone and come:
                yield ChangedPin(file, package, min(gone), min(come))


def _pins(text: str) -> dict[str, set[str]]:
    """Return all that the text says about each package's version."""
    text = re.sub(r"(^|\s)#.*|\r", "", text, flags=re.M)
    pins: dict[str, set[str]] = {}
    for pattern in _PINS:
        for name, version in re.findall(pattern, text, re.I | re.M):
            spelt = version.replace(" ", "").removeprefix("==")
            pins.setdefault(canonicalize_name(name), set()).add(spelt)
    return pins
