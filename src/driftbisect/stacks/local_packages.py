"""Learns the name, the content and the requirements of each package that is listed by its path."""

import copy
import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from driftbisect.environments.projects import Project
from driftbisect.environments.venvs import Environments
from driftbisect.environments.wheels import needs_torch
from driftbisect.model.stack import Recipe, Stack, exact
from driftbisect.packages import checkouts, local_files, lockfiles, pythons
from driftbisect.packages.lockfiles import DeclaredRequirements, pyproject
from driftbisect.packages.lockfiles.declared import Local, read_text, require_extras
from driftbisect.stacks.left_out import LeftOut
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.paths import digest

_NEEDS_TORCH = "its build needs the stack's torch"
# The files that are likely to say what a project requires.
_BUILD_FILES = ("pyproject.toml", "setup.*", "requirements*.txt", "requirements/*.txt")


def installed_with_every_stack(
    files: Sequence[DeclaredRequirements], left_out: LeftOut
) -> list[Path]:
    """List the local projects of --from, except the packages that two compared files decide.

    The file of --from comes first, and then those that are compared.
    """
    user_stack, *compared = files
    listed = [local.path for file in compared for local in file.packages]
    decided = list(map(checkouts.in_work_tree, listed)) if len(compared) == 2 else []
    wanted = [x for x in user_stack.local if x.is_own or not left_out.reason(_declared_name(x))]
    paths = [checkouts.content(local.path) for local in wanted]
    return [path for path in paths if path.exists() and path not in decided]


def own_projects(file: DeclaredRequirements) -> list[Path]:
    """List the user's own projects that the file installs, as they are in the work tree."""
    paths = (checkouts.in_work_tree(local.path) for local in file.local if local.is_own)
    return list(filter(Path.exists, paths))


class LocalPackages:
    def __init__(self, environments: Environments, left_out: LeftOut) -> None:
        self._environments, self.left_out = environments, left_out
        # The first address at which each content was seen, so that a copy is no change.
        self._addresses: dict[tuple[str, str], str] = {}
        self._address = functools.cache(local_files.address)
        self.read = functools.cache(self._read)
        self._built = functools.cache(self._build)

    def versions(self, declared: DeclaredRequirements) -> dict[str, str]:
        """Return the address of each local package, except those that --from gives every stack."""
        versions = {}
        shared = [project.path for project in self._environments.projects]
        for local in declared.packages:
            if local.path.exists() and local.path not in shared:
                address = self._address(local.path)
                content = str(local), address.rpartition("#")[2]
                versions[str(local)] = self._addresses.setdefault(content, address)
        return versions

    def built_metadata(self, project: Local, python: str) -> metadata.Distribution:
        """Return what the project's build back end says of it. This runs the project's code."""
        if isinstance(built := self._built(project.path, project.is_own, python), str):
            files = [project.path / name for name in ("setup.py", "pyproject.toml")]
            file = checkouts.name_of(next(filter(Path.is_file, files), project.path))
            raise Unbuildable(f"What {file} requires is not known: {built}")
        return built

    def _read(self, file: Path, python: str) -> DeclaredRequirements:
        """Read the file, with the name of each local package and all that it requires.

        A project that does not declare these, as with a setup.py, is built. Where a file only
        lists the project, its own pins stand.
        """
        declared = lockfiles.read(file, python)
        whole = copy.deepcopy(declared)
        for local in declared.packages:
            if why := self.left_out.reason(name := _declared_name(local)):
                whole.local.remove(local)
                whole.left_out[name], whole.unbuilt[name] = why, _content(local)
            else:
                _require_files(local)
        pinned = {name for name, r in declared.requirements.items() if r.url or exact(r)}
        names = {}
        for local in declared.dynamic:
            if _declared_name(local) in whole.left_out:
                continue
            names[local], required = self._learn(local, whole)
            try:
                for requirement in required:
                    if whole.file_of(local) or canonicalize_name(requirement.name) not in pinned:
                        whole.add(requirement)
            except ValueError as error:
                raise UsageError(f"{names[local]}: {error}") from None
        whole.local = [replace(x, name=names.get(x) or _declared_name(x)) for x in whole.local]
        for local in whole.packages:
            if local.path.exists():  # one local package may require another by its name
                whole.requirements.pop(str(local), None)
            else:
                whole.unbuilt[str(local)] = str(local.path)
        self.left_out.apply(whole)
        return whole

    def _learn(
        self, local: Local, declared: DeclaredRequirements
    ) -> tuple[str | None, list[Requirement]]:
        """Return the name and the requirements of the project's wheel."""
        file = declared.file_of(local)
        built = self._built(local.path, local.is_own, declared.python)
        if built == _NEEDS_TORCH:
            _note_unknown(local, declared, _NEEDS_TORCH)
            return None, [Requirement("torch")]
        if isinstance(built, str) and declared.requirements and not file:
            _note_unknown(local, declared, "it does not build by itself")
            return None, []
        package = self.built_metadata(local, declared.python)
        if file:
            offered = map(canonicalize_name, package.metadata.get_all("Provides-Extra", []))
            try:
                require_extras(local.extras, offered)
            except ValueError as error:
                raise UsageError(f"{checkouts.name_of(file)}: {error}") from None
            for pythons_allowed in package.metadata.get_all("Requires-Python", []):
                declared.pythons &= pythons_allowed

        name, extras = canonicalize_name(package.name), ["", *local.extras]
        lines, required = list(map(Requirement, package.requires or [])), []
        for extra in extras:  # the list grows if an extra asks for the project's others
            for line in (line for line in lines if declared.applies(line.marker, extra=extra)):
                if canonicalize_name(line.name) == name:
                    extras += sorted(line.extras.difference(extras))
                else:
                    required.append(line)
        return name, required

    def _build(self, path: Path, is_own: bool, python: str) -> metadata.Distribution | str:
        """Build a copy of the project. Return its wheel's metadata, or why there is none."""
        if needs_torch(path):
            return _NEEDS_TORCH
        project = next((one for one in self._environments.projects if one.path == path), None)
        if not project:
            is_whole = is_own and path.is_dir()
            project = (
                Project.in_repository(path) if is_whole else Project.at(checkouts.content(path), [])
            )
        pythons.require(python)
        try:
            empty = Stack(Recipe((), python, None), {})
            wheel = self._environments.wheels.project(project, empty, list)
        except Unbuildable as error:
            causes = re.findall(r"^\s*(\w*(?:Error|Exception): .*)", str(error), re.M)
            return f"it does not build{f' ({causes[-1]})' if causes else ''}.\n{error}"
        found = metadata.distributions(path=[str(wheel)])
        return next(iter(found), None) or f"{wheel} is damaged, and cannot be installed."


def _content(local: Local) -> str:
    exists = local.path.exists()
    return f"local-{local_files.content_hash(local.path)[:9]}" if exists else str(local.path)


def _require_files(local: Local) -> None:
    """Refuse a package whose folder, or whose submodule, is empty."""
    nearest = next(filter(Path.exists, [local.path, *local.path.parents]))
    is_empty = nearest.is_dir() and not any(nearest.iterdir())
    # A missing path may also be another machine's, as conda records them.
    in_repository = checkouts.in_work_tree(nearest).parents
    if is_empty and (
        nearest == local.path or any((p / ".gitmodules").exists() for p in in_repository)
    ):
        raise Unbuildable(
            f"{checkouts.in_work_tree(nearest)} is empty, so {local} cannot be built. "
            f"Is it a submodule? {checkouts.SUBMODULE_ADVICE}"
        )


def _declared_name(local: Local) -> str:
    """Return the package's name by its own files or its line, or else that of its folder."""
    name = pyproject.name_in(pyproject.table_in(local.path)) or local.name
    if not name and local.path.suffix == ".whl":
        name = local.path.name.partition("-")[0]
    words = re.findall(r"[A-Za-z0-9]+", name or checkouts.in_work_tree(local.path).name)
    return "-".join(words).lower() or "local"


def _note_unknown(local: Local, declared: DeclaredRequirements, reason: str) -> None:
    name = _declared_name(local)
    declared.notes.append(f"what {name} requires is not known, so the stack may lack it: {reason}.")
    if local.is_own:  # no other sign would show that its requirements have changed
        files = [file for pattern in _BUILD_FILES for file in sorted(local.path.glob(pattern))]
        declared.unbuilt[name] = f"build files {digest(list(map(read_text, files)))[:9]}"
