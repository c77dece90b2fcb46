"""Reads a package's git repository, through a copy in the cache. The original is not changed."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from driftbisect.cache.folders import hold
from driftbisect.machine.processes import Process
from driftbisect.util import paths
from driftbisect.util.errors import Error
from driftbisect.util.text import last_lines, some

_TAG = re.compile(r"(.*?)[-_/@]?[vV]?(\d[^/]*)")
_PREFIXES = ("", "release", "releases", "rel", "version")


class GitError(Error):
    pass


class Repository:
    def __init__(self, source: str) -> None:
        local = Path(source).expanduser()
        self.source = str(local.resolve()) if local.exists() else source
        self._copy = paths.cache() / "repositories" / paths.digest(self.source)
        hold(self._copy)
        self._copy.mkdir(exist_ok=True)

    def release(self, package: str, version: str) -> str:
        """Fetch the tag of a release, and return its commit."""
        with FileLock(self._copy.with_suffix(".lock")):
            _git("init", "--bare", self._copy)
            tag, target = self._tag(package, version)
            if Path(self.source).is_dir():
                self._share_objects()
                self._git("update-ref", tag, target)
            else:
                self._git("fetch", "--no-tags", "--", self.source, f"+{tag}:{tag}")
        return self._git("rev-parse", f"{target}^{{commit}}")[0]

    def open_local(self) -> None:
        """Make every commit of a repository on this machine readable, without fetching any."""
        with FileLock(self._copy.with_suffix(".lock")):
            _git("init", "--bare", self._copy)
            self._share_objects()

    def line(self, commit: str) -> list[str]:
        """Return the commit and its ancestors along first parents, newest first."""
        return self._git("rev-list", "--first-parent", commit)

    def parents(self, commit: str) -> list[str]:
        return self._git("rev-parse", f"{commit}^@")

    def title(self, commit: str) -> str:
        return " ".join(self._git("log", "-1", "--format=%s", commit))

    def address(self) -> str:
        """Return where the repository is published. For a local clone, that is its origin."""
        with contextlib.suppress(GitError):
            if Path(self.source).is_dir():
                return _git("-C", self.source, "config", "remote.origin.url")[0]
        return self.source

    @contextlib.contextmanager
    def checkout(self, commit: str) -> Iterator[Path]:
        """Check out a commit in a temporary clone. Builds often take a version from the history."""
        with tempfile.TemporaryDirectory(prefix="driftbisect-") as folder:
            _git("clone", "--shared", "--no-checkout", self._copy, folder)
            _git("-C", folder, "update-ref", "--no-deref", "HEAD", commit)
            _git("-C", folder, "read-tree", "HEAD")
            try:
                _git("-C", folder, "checkout-index", "--all")
            except GitError as error:
                # A partial clone lacks large files. If the build needs them, it will also fail on
                # the releases' own commits, and that is reported.
                if "unable to read" not in str(error):
                    raise
            yield Path(folder)

    def _tag(self, package: str, version: str) -> tuple[str, str]:
        """Return the full name and the hash of a release's tag."""
        try:
            lines = _git("ls-remote", "--tags", "--refs", "--", self.source)
        except GitError as error:
            raise GitError(f"Cannot read the repository {self.source}. {error}") from None
        tags = {line.partition("refs/tags/")[2]: line.split()[0] for line in lines}
        tag = tag_of(package, version, list(tags))
        if tag is None:
            has = f"Its tags look like {some([*tags][::-1])}." if tags else "It has no tags at all."
            raise GitError(f"{self.source} has no tag for {package} {version}. {has}")
        return f"refs/tags/{tag}", tags[tag]

    def _share_objects(self) -> None:
        """Let the copy use a local clone's objects, so that nothing has to be fetched."""
        questions = ["--is-shallow-repository", "--path-format=absolute", "--git-path", "objects"]
        shallow, objects = _git("-C", self.source, "rev-parse", *questions)
        if shallow == "true":
            raise GitError(f"{self.source} is shallow. Run `git fetch --unshallow --tags` there.")
        (self._copy / "objects" / "info" / "alternates").write_text(objects)

    def _git(self, *arguments: str) -> list[str]:
        return _git("--git-dir", self._copy, *arguments)


def tag_of(package: str, version: str, tags: list[str]) -> str | None:
    """Return the release's tag, such as v1.2, 1.2.0 or lib-1.2, and never another package's."""
    spellings = [(tag, "", tag.lower().removeprefix(package).lstrip("-_/@")) for tag in tags]
    spellings += [(tag, match[1], match[2]) for tag in tags if (match := _TAG.fullmatch(tag))]
    fitting = []
    for tag, prefix, number in spellings:
        with contextlib.suppress(InvalidVersion):
            ours = canonicalize_name(prefix) in (package, *_PREFIXES)
            if ours and Version(number) == Version(version):
                fitting.append(tag)
    return max(fitting, key=lambda tag: package in canonicalize_name(tag), default=None)


def _git(*arguments: str | Path) -> list[str]:
    # Inside a git hook, these would point every command at the user's own repository.
    ambient = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    env = {name: value for name, value in os.environ.items() if name not in ambient}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    with Process(["git", *arguments], env, answers=True) as process:
        lines = [line.rstrip("\n") for line in process.answers()]
        if process.wait():
            raise GitError(f"git says: {last_lines(process.log, 5)}")
    return lines
