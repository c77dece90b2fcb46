"""The action's entry point. Its inputs arrive as variables, and never pass through a shell."""

import os
import shlex

from driftbisect.ci.steps import ci
from driftbisect.cli import driftbisect, main


def words(command: str, arguments: str) -> list[str]:
    """Each line of `arguments` is one word. An option with an empty value is left out."""
    lines = [line.strip() for line in arguments.splitlines()]
    given = [
        line
        for line in lines
        if line and not (line[0] == "-" and line.partition("=")[1:] == ("=", ""))
    ]
    return shlex.split(command) + given


if __name__ == "__main__":
    driftbisect.add_command(ci)
    main(words(os.environ["DRIFTBISECT_COMMAND"], os.environ.get("DRIFTBISECT_ARGUMENTS", "")))
