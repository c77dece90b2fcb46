"""What the user's command depends on, so that an edit is never answered from the store."""

import itertools
import os
import re
import shlex
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import paths
from .errors import UsageError

SOURCE_SUFFIXES = {".py", ".sh", ".json", ".yaml", ".yml", ".toml", ".cfg", ".ini"}
MOST_FILES = 20_000
LARGEST_READ = 1 << 20
_SET_BY_THE_SHELL = {"_", "OLDPWD", "PATH", "PWD", "SHLVL", "VIRTUAL_ENV"}


def fingerprint(line: str, outputs: Sequence[Path]) -> str:
    """Covers the files that the command names, the code and configs in the current folder and
    beside its scripts, and the environment variables that any of those mention."""
    named = [Path(word).resolve() for word in _words(line) if os.path.exists(word)]  # noqa: PTH110
    scripts = [file for file in named if file.suffix in (".py", ".sh")]
    search_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = {Path.cwd(), *(script.parent for script in scripts), *map(Path, search_path)}
    folders.update(filter(Path.is_dir, named))
    ignored = {paths.cache(), *(output.resolve() for output in outputs)}
    walk = (file for folder in folders for file in _walk(folder, ignored) if file not in ignored)
    found = list(itertools.islice(walk, MOST_FILES + 1))
    if len(found) > MOST_FILES:
        return uuid.uuid4().hex  # too many to watch, so nothing is reused

    files = sorted({*named, *(file for file in found if file.suffix in SOURCE_SUFFIXES)})
    contents, mentioned = [], set(re.findall(r"\w+", line))
    for file in filter(Path.is_file, files):
        content = _content(file)
        contents.append((file, paths.digest(content)))
        mentioned.update(os.environ.keys() & re.findall(r"\w+", content))
    variables = sorted((os.environ.keys() & mentioned) - _SET_BY_THE_SHELL)
    return paths.digest(line, Path.cwd(), contents, [(v, os.environ[v]) for v in variables])


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = [word.rpartition("=")[2] for word in lexer]
    except ValueError as error:
        raise UsageError(f"Cannot read the command given to --run: {error}.") from None
    return [os.path.expandvars(os.path.expanduser(word)) for word in words]  # noqa: PTH111


def _walk(top: Path, ignored: set[Path]) -> Iterator[Path]:
    for folder, children, names in os.walk(top):
        generated = "pyvenv.cfg" in names or {"report.json", "junit.xml"} <= set(names)
        if generated and Path(folder) != top:
            children.clear()
            continue
        children[:] = [c for c in children if c[0] != "." and Path(folder, c) not in ignored]
        yield from (Path(folder, name) for name in names)


def _content(file: Path) -> str:
    status = file.stat()
    if status.st_size > LARGEST_READ or not os.access(file, os.R_OK):
        return f"{status.st_size} {status.st_mtime_ns}"
    return file.read_text("latin-1")
