"""The action's entry point. Its inputs arrive as variables, and never pass through a shell."""

import os
import re
import shlex

from driftbisect.ci import logins
from driftbisect.ci.steps import ci
from driftbisect.cli import driftbisect, main
from driftbisect.config.base_revision import require_the_pull_request


def words(command: str, arguments: str) -> list[str]:
    """Return the command line: the command's words, and then each line of `arguments` as one word.

    An option with an empty value, such as `--run=`, is left out.
    """
    lines = [line.strip() for line in arguments.splitlines()]
    given = [line for line in lines if line and not re.fullmatch(r"-[^=]*=", line)]
    return shlex.split(command) + given


if __name__ == "__main__":
    line = words(os.environ["DRIFTBISECT_COMMAND"], os.environ.get("DRIFTBISECT_ARGUMENTS", ""))
    logins.apply()
    driftbisect.add_command(ci)
    if line[:1] in (["matrix"], ["compare"]):
        driftbisect.callback = require_the_pull_request
    main(line)
