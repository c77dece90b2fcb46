"""Reads the command line that the user gave to --run, as far as that can be done with certainty."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from driftbisect.util import files
from driftbisect.util.errors import UsageError

_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.S)
_QUOTED_OR_COMMENT = re.compile(rf"(?P<quoted>{_QUOTED.pattern})|(?<!\S)#[^\n]*", re.S)
# One pipeline, and what joins it to the next.
_PIPELINE = re.compile(r"((?:[^;&|\n]|(?<=[<>])&|&>|\|(?!\|)&?)+)(&&|\|\||[;&\n]|$)")
_CONDITION = re.compile(r"[\s({]*((then|do|else)\s+)*(!|if|elif|while|until)\s")
_REDIRECTION = re.compile(r"""(>>?|\btee\s+(?:-\w+\s+)*)\s*("[^"]+"|[^\s"';&|<>()]+)""")
_SCRIPT_AS_A_COMMAND = re.compile(
    rf"(?P<before>(^|[;&|(\n])\s*(\w+=[\w./,-]*\s+)*)(?P<script>[\w.-]*/[\w./-]+)|{_QUOTED.pattern}"
)
_STARTS_PYTHON = re.compile(
    r"python(?![\d.]* (-V|--version))|\.py\b|\b(uv run|conda|activate|torchrun|accelerate launch)\b"
)
# A step that judges nothing.
_IDLE = re.compile(
    r"[\s({]*((then|else|do)\s+)?((echo|printf|date)\b.*|true|:|exit( 0)?|break|fi|done)?[\s)}]*"
)


def paths_in(line: str) -> list[Path]:
    """Return the existing files and folders that are words of the line."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = [word.rpartition("=")[2] for word in lexer]
    except ValueError as error:
        raise UsageError(f"Cannot read the command given to --run: {error}.") from None
    words = [os.path.expandvars(os.path.expanduser(word)) for word in words]  # noqa: PTH111
    return [Path(word).absolute() for word in words if os.path.exists(word)]  # noqa: PTH110


def scripts(words: Sequence[str]) -> list[str]:
    """Return these words of a shell's command line, and the text of each script that they name."""
    texts = list(words)
    for word in words:
        with contextlib.suppress(UsageError):  # a word that is not itself a command line
            named = [path for path in paths_in(word) if path.is_file() and path.suffix != ".py"]
            texts += map(files.content, named)
    return texts


def is_meant_to_start_python(line: str) -> bool:
    """Return whether the line or its scripts name Python. A package may also be a plain program."""
    return bool(_STARTS_PYTHON.search(_shell_code(line)))


def with_sh_named(line: str) -> str:
    """Turn `./train.sh` into `sh ./train.sh`, where the script would start /bin/sh by itself."""

    def started(found: re.Match[str]) -> str:
        script = found["script"]
        if not (script and os.path.isfile(script) and os.access(script, os.R_OK | os.X_OK)):  # noqa: PTH113
            return found[0]
        shebang = re.match(r"#! ?/bin/sh( -\w+)? *\n", files.content(Path(script)))
        return f"{found['before']}sh{shebang[1] or ''} {script}" if shebang else found[0]

    return _SCRIPT_AS_A_COMMAND.sub(started, line)


def inputs(line: str, folder: Path) -> set[str]:
    """Return each word of the line and of its scripts as a path, unless output is sent there."""
    code = _REDIRECTION.sub(" ", _shell_code(line))
    return {_path(word, folder) for word in re.findall(r"""[^\s"'`;|&<>()=]+""", code)}


def redirected(line: str, folder: Path, only_appending: bool = False) -> set[str]:
    """Return the files to which the line or its scripts send output."""
    return {
        _path(word, folder)
        for how, word in _REDIRECTION.findall(_shell_code(line))
        if not only_appending or how == ">>" or "-a" in how
    }


def handles_failure(script: str, program: str, traceback: str = "") -> bool:
    """Return whether the shell script looks at the failure of this Python script or module.

    It does with `if`, `!`, `||` or `$?`, but a pipe hands on only its last command's exit code.
    So a pipe has to look for the exception, with `grep -q`.
    """
    name, pipelines = _name(program), _pipelines(script)
    for position, (pipeline, _) in enumerate(pipelines):
        *piped, last = pipeline.split("|")
        if piped and not name.search(last):
            if name.search(pipeline) and _looks_for(last, traceback.strip().rpartition("\n")[2]):
                return True
        elif name.search(last):
            # In `a && b || c`, c also handles a failure of a.
            end = next((i for i in range(position, len(pipelines)) if pipelines[i][1] != "&&"), -1)
            following = pipelines[position + 1][0] if position + 1 < len(pipelines) else ""
            is_retried = following.split()[:1] in (["break"], ["exit"]) and end > position
            is_tested = _CONDITION.match(pipeline) or "$?" in following
            if is_tested or is_retried or pipelines[end][1] == "||":
                return True
    return False


def drops(script: str, program: str) -> bool:
    """Return whether nothing after the program could fail the script, as with `|| echo failed`."""
    name, steps = _name(program), [step for step, _ in _pipelines(script)]
    last = max((n for n, step in enumerate(steps) if name.search(step)), default=None)
    if last is None or re.match(r"\s*!\s", steps[last]) or "|" in steps[last]:
        return False
    return all(map(_IDLE.fullmatch, steps[last + 1 :]))


def _name(program: str) -> re.Pattern[str]:
    word = re.escape(program.rpartition("/")[2].removeprefix("-m "))
    # A variable, as in `python $SCRIPT`, may stand for any program.
    return re.compile(rf'(?<![\w.-]){word}(?![\w.-])|python[\d.]* +(-\w +)*"?\$')


def _pipelines(script: str) -> list[tuple[str, str]]:
    """Return each pipeline, and what joins it to the next."""
    # Quotes may hold code, with characters that mean something else to a shell.
    bare = _QUOTED_OR_COMMENT.sub(lambda m: re.sub(r"[;&|\n]", " ", m["quoted"] or ""), script)
    return _PIPELINE.findall(bare)


def _looks_for(command: str, exception: str) -> bool:
    """Return whether the command is a `grep -q` for words of the exception."""
    found = re.match(r"&?\s*[ef]?grep((?:\s+-[\w-]+)*)\s+(.*)", command, re.S)
    if not found or "q" not in found[1] or "v" in found[1]:
        return False
    words = re.findall(r"(?<!\\)\w+", found[2].lower())
    return bool(words) and all(word in exception.lower() for word in words)


def _shell_code(line: str) -> str:
    """Return the line and the scripts that it names, without their comments."""
    named = [path for path in paths_in(line) if path.suffix in (".sh", ".bash") and path.is_file()]
    texts = [line, *map(files.content, named)]
    return "\n".join(_QUOTED_OR_COMMENT.sub(lambda m: m["quoted"] or "", text) for text in texts)


def _path(word: str, folder: Path) -> str:
    expanded = os.path.expanduser(os.path.expandvars(word.strip('"')))  # noqa: PTH111
    return os.path.normpath(folder / expanded)
