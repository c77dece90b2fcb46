"""Chooses the files and extras that together hold a repository's checked libraries."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from driftbisect.model.stack import exact
from driftbisect.onboarding import declarations, places
from driftbisect.onboarding.declarations import Build, Declaration, is_lock, is_project
from driftbisect.util.errors import Error, UsageError
from driftbisect.util.text import some

_BY_HAND = "If other files hold it, name them, as in `driftbisect init requirements.txt`."


@dataclass
class StackChoice:
    # Each part of the stack, with the reason for which it was chosen.
    parts: dict[Declaration, str] = field(default_factory=dict)
    # What the user should know: which files were left out, and why.
    remarks: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        """The files with their extras, as a cell lists them."""
        files = dict.fromkeys(part.file for part in self.parts)
        extras = {file: [p.extra for p in self.parts if p.file == file] for file in files}
        return list(itertools.starmap(declarations.spell, extras.items()))

    def names(self) -> set[str]:
        return {name for part in self.parts for name in part.declared.requirements}

    def lines(self, name: str) -> list[Requirement]:
        return [line for part in self.parts for line in part.declared.lines if line.name == name]


class StackChooser:
    def __init__(self, libraries: Collection[str], used: Collection[str], build: Build) -> None:
        """`libraries` are those that the checks cover. Config files show that some are `used`."""
        self._libraries, self._used, self._build = set(libraries), set(used), build
        self._choice = StackChoice()
        # Why each file that was tried cannot be read.
        self._unreadable: dict[Path, str] = {}

    def choose(self, files: Sequence[Path]) -> StackChoice:
        """Take the topmost project that has a checked library, and add what it lacks."""
        candidates = declarations.find(files, self._libraries)
        candidates = [file for file in candidates if not places.is_documentation(file)]
        projects = sorted({places.project_of(file) for file in candidates}, key=_nearness)
        for project in projects:
            own = self._read([file for file in candidates if places.project_of(file) == project])
            if any(map(self._held_by, own)):
                below = [file for file in candidates if project in places.project_of(file).parents]
                self._choose_among(own, below)
                self._remark_on_the_rest(own, candidates)
                return self._choice
            if self._unreadable:  # to go on would be to gate a file that does not hold the stack
                problems = [f"{file}: {why}" for file, why in self._unreadable.items()]
                raise UsageError("\n".join(["Cannot read the stack.", *problems, _BY_HAND]))
        raise UsageError(
            "Found no training stack: no requirements file, lock file, pyproject.toml, setup.py or "
            f"setup.cfg that git does not ignore lists any of {', '.join(sorted(self._libraries))}."
            "\nTo gate other packages, name their files, as in `driftbisect init requirements.txt`,"
            " and give the cell your own command in `run`."
        )

    def take(self, named: Sequence[str]) -> StackChoice:
        """Take the files that the user has named, each with its extras."""
        for text in named:
            for part in declarations.read_named(text, self._build):
                self._choice.parts[part] = "you named it"
        return self._choice

    def _read(self, files: Iterable[Path]) -> list[Declaration]:
        found: list[Declaration] = []
        for file in sorted(files, key=is_project):
            if is_project(file) and any(_locks(part.file, file) for part in found):
                continue
            try:
                found += declarations.read(file, self._build)
            except Error as error:
                self._unreadable[file] = str(error).removeprefix(f"{file}: ")
        return found

    def _choose_among(self, own: list[Declaration], below: list[Path]) -> None:
        """`own` is all that the project declares, and `below` are the files of its folders."""
        usable = [part for part in own if not places.is_for_other_hardware(part)]
        usable = usable if any(map(self._held_by, usable)) else own
        self._add(min(filter(self._held_by, usable), key=self._rank))

        # Beside a project's ranges there may be a file with its pins. A change in either counts.
        for part in sorted(usable, key=self._rank):
            is_installed = part.is_main or places.is_for_training(part)
            if (
                is_installed
                and self._fits(part)
                and (self._brought_by(part) or self._narrows(part))
            ):
                self._add(part)

        # A folder that is a project of its own has an environment of its own.
        others = {file.parent for file in below if is_project(file) or is_lock(file)}
        below = [file for file in below if others.isdisjoint(file.parents)]
        below = [file for file in below if not places.is_for_other_hardware(file)]
        further = self._read(below) if self._libraries - self._choice.names() else []
        self._complete([part for part in usable if not places.is_a_sideline(part)], self._libraries)
        for_training = [part for part in further if places.is_for_training(part)]
        self._complete([p for p in for_training if not places.is_a_sideline(p)], self._libraries)
        self._complete([*usable, *further], self._used)

    def _complete(self, parts: list[Declaration], wanted: set[str]) -> None:
        """Add the parts that bring missing libraries with the fewest other packages."""

        def cost(part: Declaration) -> tuple[float, bool]:
            added = part.declared.requirements.keys() - self._choice.names()
            return len(added) / len(self._brought_by(part)), is_project(part.file)

        while useful := [p for p in parts if self._brought_by(p) & wanted and self._fits(p)]:
            self._add(min(useful, key=cost))

    def _add(self, part: Declaration) -> None:
        if brought := self._brought_by(part):
            why = f"{'locks' if part.declared.complete else 'holds'} {', '.join(sorted(brought))}"
        else:
            why = f"narrows the versions of {', '.join(sorted(self._narrows(part)))}"
        if part.extra and is_lock(part.file):
            # A lock file alone stands for all its extras, and with one for that one only.
            for whole in [p for p in self._choice.parts if p.file == part.file and not p.extra]:
                del self._choice.parts[whole]
                why = f"locks {', '.join(sorted(self._held_by(part)))}"
        self._choice.parts[part] = why

    def _rank(self, part: Declaration) -> tuple[object, ...]:
        held = self._held_by(part)
        pinned = [name for name in held if _is_pinned(part.declared.requirements[name])]
        return (
            places.is_a_sideline(part),
            not is_lock(part.file),
            not part.is_main,
            part.extra in ("all", "full"),
            -len(held),
            -len(pinned),
            # Of two files that say the same, one that needs no build is quicker on each run.
            part.file.name.startswith("setup."),
            len(part.declared.requirements),
            str(part),
        )

    def _held_by(self, part: Declaration) -> set[str]:
        return self._libraries & part.declared.requirements.keys()

    def _brought_by(self, part: Declaration) -> set[str]:
        return self._held_by(part) - self._choice.names()

    def _narrows(self, part: Declaration) -> set[str]:
        """Return the libraries of which the part says something that the stack does not."""
        if any(chosen.declared.complete for chosen in self._choice.parts):
            return set()

        def is_news(name: str) -> bool:
            said = {clause for line in self._choice.lines(name) for clause in line.specifier}
            return not said.issuperset(part.declared.requirements[name].specifier)

        return set(filter(is_news, self._held_by(part)))

    def _fits(self, part: Declaration) -> bool:
        is_taken = any(
            p.file == part.file and part.extra in (None, p.extra) for p in self._choice.parts
        )
        return not is_taken and not self._conflict(part)

    def _conflict(self, part: Declaration) -> str | None:
        """Return a requirement of the part that cannot be met together with the stack's."""
        for name, line in part.declared.requirements.items():
            for other in self._choice.lines(name):
                addresses = {one.url.partition("#")[0] for one in (line, other) if one.url}
                if len(addresses) > 1 or (line.specifier & other.specifier).is_unsatisfiable():
                    return f"{line} conflicts with {other}"
        return None

    def _remark_on_the_rest(self, own: list[Declaration], candidates: list[Path]) -> None:
        choice = self._choice
        choice.remarks += [f"Left out {f}: {_short(why)}" for f, why in self._unreadable.items()]
        taken = {part.file for part in choice.parts}
        included = {file for part in choice.parts for file in part.declared.read_from}
        taken |= {file for file in candidates if file.resolve() in included}
        taken |= {file for file in candidates if any(_locks(lock, file) for lock in taken)}
        for part in own:
            if part.is_main and part.file not in taken and (conflict := self._conflict(part)):
                choice.remarks.append(f"Left out {part}: its {conflict}.")
                taken.add(part.file)
        if rest := [str(f) for f in candidates if f not in taken and f not in self._unreadable]:
            choice.remarks.append(
                f"Not watched, though they may list a checked library: {some(rest, 8)}. "
                "If one is a stack of its own, give it a cell."
            )


def _nearness(project: Path) -> tuple[object, ...]:
    aside = places.is_a_sideline(project) or places.is_for_other_hardware(project)
    return aside, len(project.parts), not places.is_for_training(project), project


def _locks(lock: Path, file: Path) -> bool:
    """Return whether the file is that of a project, and the other its lock file."""
    return is_lock(lock) and is_project(file) and lock.parent == file.parent


def _short(problem: str) -> str:
    """Keep the first line, and the last, which names the cause of a failed build."""
    lines = problem.strip().splitlines()
    return " ".join(dict.fromkeys([lines[0], lines[-1].strip()]))


def _is_pinned(line: Requirement) -> bool:
    return bool(line.url or exact(line))
