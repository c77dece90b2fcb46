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


def handles_failure(script: str, program: str) -> bool:
    """Return whether the shell script looks at the exit code of this Python script or module.

    It does with `if`, `!`, `||` or `$?`, but a pipe hands on only its last command's exit code.
    A pipe into `grep` is taken to judge by the output on purpose.
    """
    word = re.escape(program.rpartition("/")[2].removeprefix("-m "))
    # A variable, as in `python $SCRIPT`, may stand for any program.
    name = re.compile(rf'(?<![\w.-]){word}(?![\w.-])|python[\d.]* +(-\w +)*"?\$')
    # Quotes may hold code, with characters that mean something else to a shell.
    bare = _QUOTED_OR_COMMENT.sub(lambda m: re.sub(r"[;&|\n]", " ", m["quoted"] or ""), script)
    pipelines = _PIPELINE.findall(bare)
    for position, (pipeline, _) in enumerate(pipelines):
        *piped, last = pipeline.split("|")
        if piped and not name.search(last):
            if name.search(pipeline) and re.match(r"&?\s*[ef]?grep\s", last):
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
