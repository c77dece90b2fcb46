"""Learns the secrets that a job gets by itself, so that they are hidden like those that we have.

A shell cannot be watched from inside, so its secrets are read from the files that it may load, and
from what `set -x` prints. Python processes report their own, through the startup hook.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from driftbisect.environments.recording import Recording
from driftbisect.environments.startup.variables import checksum
from driftbisect.util import files, redact, secret_files, secrets, shell

# Where libraries keep a login, under the home folder.
_LOGINS = (".netrc", ".cache/huggingface/token", ".aws/credentials", ".git-credentials", ".env")
MOST_FILES = 500


def learn_from_files(line: str, folder: Path) -> None:
    """Read the files that the command names, those that they name, and any named for secrets."""
    nearby = filter(secret_files.is_for_secrets, map(Path, files.nearest_files(folder)))
    above = (parent / ".env" for parent in folder.parents)  # python-dotenv looks there too
    logins = (Path.home() / name for name in _LOGINS)
    _learn_files({*nearby, *above, *logins, *_named_files(line, folder)})


def hook_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that makes the hook report all but these variables."""
    return {"DRIFTBISECT_INHERITED": " ".join(checksum(*pair) for pair in variables.items())}


def learn_from_output(line: str) -> None:
    """Read a line that `set -x` printed. It may be cut from the log before the secret is used."""
    if line.startswith("+"):
        _learn_command(line[:4000].lstrip("+ "))


def learn_from_processes(recording: Recording) -> None:
    """Read what the job's Python processes had: variables, arguments and files."""
    for name, value in {(name, value) for _, name, value in recording.events("variable")}:
        if secrets.is_secret(name, value):
            _learn(name, value)
        for secret in secrets.find(value):
            _learn(secret.name, value[secret.start : secret.end])
    for command in {shlex.join(arguments) for _, *arguments in recording.events("arguments")}:
        _learn_command(command)
    _learn_files({Path(path) for _, path in recording.events("opened")})


def _named_files(line: str, folder: Path) -> set[Path]:
    """Follow the words of the command to files, and the words of those that may be scripts."""
    found: set[Path] = set()
    texts = [(line, folder)]
    while texts and len(found) < MOST_FILES:
        text, beside = texts.pop()
        words = set(re.findall(r"""[^\s"'`;|&<>()=,]+""", text))
        paths = {os.path.expanduser(os.path.expandvars(word)) for word in words}  # noqa: PTH111
        # What is left of "$DIR/keys.sh" may be beside the script, or in a folder that it enters.
        paths |= {re.sub(r"^(\$\w+|\$\{.*\})?/", "", path) for path in paths}
        entered = [folder / name for name in re.findall(r"""\bcd +["']?([\w./-]+)""", text)]
        for file in {place / path for place in (folder, beside, *entered) for path in paths}:
            if os.path.isfile(file) and file.resolve() not in found:  # noqa: PTH113
                found.add(file.resolve())
                if file.suffix in secret_files.SCRIPTS:
                    texts.append((secret_files.text_of(file), file.parent))
    return found


def _learn_command(command: str) -> None:
    for name, value in shell.secrets_in(command):
        if not secrets.is_a_word(name, value):
            _learn(name, value)


def _learn_files(found: Iterable[Path]) -> None:
    for file in found:
        for name, value in secret_files.read(file):
            _learn(name, value)


def _learn(name: str, value: str) -> None:
    if not (value.startswith(("$", "`")) and secrets.is_reference(value)):
        redact.remember(secrets.variable_name(name), value)
