"""Installs stacks into virtual environments, and keeps those in the cache.

The variants of a search share a large base environment. Each has a small overlay on top of it, with
the packages that vary.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import Distribution
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from driftbisect.cache.folders import READY, bytecode_of, hold
from driftbisect.environments import integrity, room
from driftbisect.environments.environment import Environment, packages_in, site_packages
from driftbisect.environments.integrity import Manifest
from driftbisect.environments.projects import Project
from driftbisect.environments.wheels import Sites, Wheels
from driftbisect.model.stack import Recipe, Stack, is_project, is_url, name_of
from driftbisect.model.variant import Variant
from driftbisect.packages import uv
from driftbisect.packages.locations import local_path
from driftbisect.packages.sources import PackageSources
from driftbisect.util import files, paths, progress
from driftbisect.util.errors import Unbuildable
from driftbisect.util.text import count, some

# Python runs this line of a .pth file at its start.
_LOAD_THE_HOOK = (
    "import os; file = os.environ.get('DRIFTBISECT_HOOK'); "
    "file and exec((source := open(file, 'rb')).read(), {'__file__': file}); "
    "file and source.close()\n"
)


class Environments:
    def __init__(
        self,
        sources: PackageSources,
        wheels: Wheels,
        projects: Sequence[Project] = (),
    ) -> None:
        self._folder = paths.cache() / "environments"
        self._sources = sources
        self.wheels = wheels
        self.projects = projects
        self._found_damage = False
        # The environments that were found intact. Each probe ends with a look at its own again.
        self._trusted: dict[Path, Manifest] = {}

    def base(self, stack: Stack) -> Environment:
        """Return the environment of the stack alone, without the user's projects."""
        root, manifest = self._ensure(stack, lambda venv: self._install(venv, stack, stack), None)
        return room.in_use(Environment(Variant(stack), root, None, {root: manifest}))

    def get(self, variant: Variant) -> Environment:
        """Return the variant's environment. Install it if it is missing or damaged."""
        stack, projects = variant.stack, self.projects
        if variant.commit:
            projects = [Project.at(path, []) for path in variant.commit.projects]
        # A project's source changes often, so it never goes into the large base.
        overlay = {*variant.overlay, *(n for n, v in stack.versions.items() if is_project(v))}
        if not overlay and not projects:
            return room.in_use(replace(self.base(stack), variant=variant))
        shared = stack.without(*overlay)
        base, varied = self.base(shared), stack.without(*shared.versions)

        def fill(venv: Path) -> None:
            self._install(venv, varied, stack, base.root)
            self._install_projects(venv, projects, stack, base.root)
            line = f"import site; site.addsitedir({str(site_packages(base.root))!a})\n"
            (site_packages(venv) / "driftbisect-base.pth").write_text(line)
            for script in (base.root / "bin").iterdir():
                if script.is_file() and not (venv / "bin" / script.name).exists():
                    shutil.copy(script, venv / "bin")

        built_on = base.root, [project.digest for project in projects]
        root, manifest = self._ensure(varied, fill, built_on)
        manifests = {root: manifest, **base.manifests}
        return room.in_use(Environment(variant, root, base.root, manifests))

    def alone(self, name: str, version: str, stack: Stack) -> dict[str, Distribution]:
        """Install a release that the stack lacks by itself, to read it. Nothing is built."""
        if is_url(version) or self._sources.wheelhouse:
            return {}
        files = self._sources.remote.installable(name, version, stack.python, None)
        if not any(file.package_type == "wheel" for file in files):
            return {}
        return self.base(Stack(Recipe((), stack.python, None), {name: version})).packages()

    def suspect_damage(self) -> None:
        """Look at each environment's files again before it is next used."""
        self._trusted.clear()

    def identity(self, stack: Stack) -> str:
        """Return a digest of all that would be installed for the stack, without installing it."""
        projects = [project.digest for project in self.projects]
        local = self._sources.files_on_this_machine(stack).items()
        return paths.digest(self._sources.identity, stack.python, stack.pins, projects, *local)

    def sites_without(self, stack: Stack, package: str) -> Sites:
        """Return the rest of the stack for a build of the package. It is installed only if used."""
        return lambda: self.base(stack.without(package)).sites

    def installed(self) -> set[str]:
        """Return the pins of every finished environment."""
        marks = self._folder.glob(f"*/{READY}")
        return {pin for mark in marks for pin in mark.read_text("utf-8").splitlines()}

    def _ensure(
        self, stack: Stack, fill: Callable[[Path], None], built_on: object
    ) -> tuple[Path, Manifest]:
        """Return an intact environment and its manifest. If there is none, `fill` a new one."""
        interpreter = self._sources.uv_options(stack.recipe).interpreter
        local = self._sources.files_on_this_machine(stack).items()
        key = [interpreter, stack.pins, built_on, *local]
        while True:
            venv = self._folder / paths.digest(self._sources.identity, *key)
            hold(venv)
            if venv not in self._trusted or not venv.exists():
                with FileLock(venv.with_suffix(".lock")):
                    found = self._intact(venv)
                    self._trusted[venv] = found or self._create(venv, interpreter, stack, fill)
            manifest = self._trusted[venv]
            if manifest.toolchain in (None, self.wheels.toolchain):
                return venv, manifest
            # It holds a package that was built in another way, as for another GPU.
            key.append(self.wheels.toolchain)

    def _intact(self, venv: Path) -> Manifest | None:
        """Return the manifest, unless the environment is missing, unfinished or damaged."""
        manifest = integrity.load(venv) if (venv / READY).exists() else None
        if manifest and (changed := integrity.changes(venv, manifest)):
            names = [path.rpartition("site-packages/")[2] for path in changed]
            progress.say(f"Rebuilding {venv}, in which files have changed: {some(names, 2)}.")
            self._found_damage = True
            (venv / READY).unlink()
            return None
        return manifest

    def _create(
        self, venv: Path, interpreter: str, stack: Stack, fill: Callable[[Path], None]
    ) -> Manifest:
        for folder in (venv, bytecode_of(venv)):
            shutil.rmtree(folder, ignore_errors=True)
        room.make_for(stack)
        uv.create(venv, interpreter)
        fill(venv)
        manifest = finish(venv, self.wheels.toolchain)
        # This comes last, so that an interrupted environment is built anew.
        files.write_atomically(venv / READY, "\n".join(stack.pins))
        room.note_installed(venv)
        return manifest

    def _install(self, venv: Path, part: Stack, whole: Stack, *bases: Path) -> None:
        """Install a part of the stack, and make sure that exactly that has arrived."""
        options, site = self._sources.uv_options(whole.recipe), site_packages(venv)
        options = replace(options, refresh=tuple(self._sources.files_on_this_machine(part)))
        self._install_in_order(venv, part, whole, bases, options)
        # What damaged an environment may have damaged uv's cache too, where its files came from.
        if incomplete := integrity.incomplete_packages(site, check_hashes=self._found_damage):
            for folder in site.glob("*.dist-info"):
                if canonicalize_name(folder.name.partition("-")[0]) in incomplete:
                    shutil.rmtree(folder)
            again = part.without(*(part.versions.keys() - set(incomplete)))
            uncached = replace(options, variables=(*options.variables, ("UV_NO_CACHE", "1")))
            self._install_in_order(venv, again, whole, bases, uncached)
        _require_versions(site, part)

    def _install_in_order(
        self, venv: Path, part: Stack, whole: Stack, bases: Sequence[Path], options: uv.Options
    ) -> None:
        """Install the packages. Those that need the others in order to build come last."""
        sites = list(map(site_packages, (venv, *bases)))
        what = part.pins[0] if len(part.pins) == 1 else count(len(part.pins), "package")
        with progress.doing(f"installing {what}"):
            asked = part.versions.keys() & set(map(name_of, whole.recipe.wanted))
            last = [name for name in sorted(asked) if self.wheels.is_for_torch(whole, name)]
            last += [name for name in sorted(part.versions) if is_project(part.versions[name])]
            while True:
                try:
                    uv.install(venv, self._sources.pins(part.without(*last)), options)
                    break
                except uv.BuildFailed as failure:
                    if failure.package not in part.without(*last).versions:
                        raise
                    last.append(failure.package)
            for name in last:
                version = part.versions[name]
                if is_project(version) and (path := local_path(version)):
                    wheel = self.wheels.project(Project.at(path, []), whole, lambda: sites)
                elif is_url(version):
                    uv.install(venv, [part.pin(name)], options, sites)
                    continue
                else:
                    wheel = self.wheels.release(whole, name, lambda: sites)
                uv.install(venv, [str(wheel)], options)

    def _install_projects(
        self, venv: Path, projects: Sequence[Project], stack: Stack, base: Path
    ) -> None:
        """Install the user's projects, except one whose releases or copies are under test."""
        sites = list(map(site_packages, (venv, base)))
        wheels = [self.wheels.project(project, stack, lambda: sites) for project in projects]
        tested = {*map(name_of, stack.recipe.overrides), *dict(stack.recipe.local)}
        others = [str(w) for w in wheels if parse_wheel_filename(w.name)[0] not in tested]
        uv.install(venv, others, self._sources.uv_options(stack.recipe))


def finish(venv: Path, toolchain: str) -> Manifest:
    """Add the startup hook and the manifest. The toolchain counts if a package was built here."""
    site = site_packages(venv)
    (site / "driftbisect-hook.pth").write_text(_LOAD_THE_HOOK)
    direct_urls = [file.read_text("utf-8") for file in site.glob("*.dist-info/direct_url.json")]
    has_builds = any("/builds/" in url or '.whl"' not in url for url in direct_urls)
    return integrity.save(venv, toolchain if has_builds else None)


def _require_versions(site: Path, stack: Stack) -> None:
    """Raise an error unless each package has the version that the report will give for it."""
    installed = packages_in(site)
    for name, version in stack.versions.items():
        found = installed[name].version if name in installed else None
        if not is_url(version) and not (found and _public(found) == _public(version)):
            raise Unbuildable(
                f"{stack.pin(name)} was asked for, but {found or 'nothing'} was installed."
            )


def _public(version: str) -> Version:
    """Drop a local label such as +cu121, which some wheels have only in their file's name."""
    return Version(Version(version).public)
