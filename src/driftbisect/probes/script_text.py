"""Puts together the file of a stand-alone script: its pins, its docstring and its program."""

import re
import subprocess
import sys
import textwrap
from collections.abc import Sequence

from driftbisect.util.errors import Error
from driftbisect.util.redact import MASK, clean

# A path from the root or from a home folder, other than those that the kernel provides.
_PATH = re.compile(
    r"(?:(?<=file://)|(?<![\w/.*}\])]))(~\w*|/(?!(dev|proc|sys)/)[\w.@+-]+)(/[\w.@+-]+)+"
)


def assemble(header: str, title: str, remedies: Sequence[str], program: str) -> str:
    """Secrets and paths are masked. A program that needs one then fails, and so is not kept."""
    tidy = _ruff(_ruff(program, "check", "--fix-only", "--select=I,UP034"), "format")
    return clean("\n".join([header, _docstring(title, remedies), "", _PATH.sub(MASK, tidy)]))


def _docstring(title: str, remedies: Sequence[str]) -> str:
    usage = (
        "Run this file with `uv run`, on Linux. It needs no GPU, and exits 1. "
        f"It exits 0 after this change above: {', '.join(remedies)}."
    )
    origin = (
        "This is one case of a larger test suite. Code that the case does not use is left out, so "
        "other values in the_case() may have no effect."
    )
    text = "\n\n".join(textwrap.fill(part, 96) for part in (f"{title}.", usage, origin))
    return '"""{}\n"""'.format(text.replace("\\", "/").replace('"', "'"))


def _ruff(program: str, *arguments: str) -> str:
    options = ["--isolated", "--no-cache", "--line-length=100", "--target-version=py39", "-"]
    command = [sys.executable, "-m", "ruff", *arguments, *options]
    # Away from the user's folder, whose files could hide the module.
    done = subprocess.run(command, input=program, capture_output=True, encoding="utf-8", cwd="/")
    if done.returncode:
        raise Error(f"ruff cannot format a stand-alone script: {done.stderr}")
    return done.stdout
