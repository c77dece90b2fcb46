"""What the user's command depends on, so that an edit is never answered from the store."""

import os
import re
import shlex
import uuid
from collections.abc import Sequence
from pathlib import Path

from driftbisect.util import paths
from driftbisect.util.errors import UsageError
from driftbisect.util.files import content as content_of
from driftbisect.util.files import user_files

SOURCE_SUFFIXES = {".py", ".sh", ".json", ".yaml", ".yml", ".toml", ".cfg", ".ini"}
TRAINER_STATE = "trainer_state.json"
_SET_BY_THE_SHELL = {"_", "OLDPWD", "PATH", "PWD", "SHLVL", "VIRTUAL_ENV"}
_PATH = re.compile(r"(?<![\w./~-])(?:\.\.|~)?/[\w./-]*\w")


def fingerprint(line: str, outputs: Sequence[Path]) -> str:
    """Covers the files that the command names, the code and configs in the current folder and
    beside its scripts, and the paths and environment variables that any of those mention."""
    named = _named(line)
    scripts = [file for file in named if file.suffix in (".py", ".sh")]
    search_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = {Path.cwd(), *(script.parent for script in scripts), *map(Path, search_path)}
    folders.update(filter(Path.is_dir, named))
    found = user_files(folders, outputs)
    if found is None:
        return uuid.uuid4().hex  # too many to watch, so nothing is reused

    files = sorted({*named, *filter(_is_source, found)})
    contents, mentioned = {}, set(re.findall(r"\w+", line))
    for file in files:
        if file not in contents and file.is_file():
            content = content_of(file)
            contents[file] = paths.digest(content)
            mentioned.update(os.environ.keys() & re.findall(r"\w+", content))
            files += _sources_at(content, file, outputs) if file.suffix in (".py", ".sh") else []
    variables = sorted((os.environ.keys() & mentioned) - _SET_BY_THE_SHELL)
    values = [(name, os.environ[name]) for name in variables]
    return paths.digest(line, Path.cwd(), sorted(contents.items()), values)


def trainer_states(line: str) -> set[tuple[Path, int]]:
    """Those where the job is likely to write, with their times."""
    tops = {Path.cwd(), *filter(Path.is_dir, _named(line))}
    found = [file for top in tops for n in range(4) for file in top.glob("*/" * n + TRAINER_STATE)]
    return {(file, file.stat().st_mtime_ns) for file in found}


def _sources_at(content: str, script: Path, outputs: Sequence[Path]) -> list[Path]:
    """Files outside the project that a script mentions, and modules in such folders."""
    spelt = [os.path.expanduser(text) for text in set(_PATH.findall(content))]  # noqa: PTH111
    places = {base / text for text in spelt for base in (Path.cwd(), script.parent)}
    found = [place.resolve() for place in places if os.path.exists(place)]  # noqa: PTH110
    libraries = [place for place in found if len(place.parts) > 2 and any(place.glob("*.py"))]
    return list(filter(_is_source, [*found, *(user_files(libraries, outputs) or [])]))


def _is_source(file: Path) -> bool:
    return file.suffix.lower() in SOURCE_SUFFIXES


def _named(line: str) -> list[Path]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = [word.rpartition("=")[2] for word in lexer]
    except ValueError as error:
        raise UsageError(f"Cannot read the command given to --run: {error}.") from None
    words = [os.path.expandvars(os.path.expanduser(word)) for word in words]  # noqa: PTH111
    return [Path(word).resolve() for word in words if os.path.exists(word)]  # noqa: PTH110
