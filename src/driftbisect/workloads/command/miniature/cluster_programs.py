"""Writes the scripts that stand in for a cluster's programs, for a job in miniature."""

import shlex
from pathlib import Path

from driftbisect.environments.startup.events import AFTER_AN_EVENT, BETWEEN_FIELDS

# These start programs on other hosts.
_REMOTE = ("sbatch", "salloc", "mpirun", "mpiexec", "ssh", "pdsh", "kubectl", "ray", "sky")


def write(folder: Path, has_gpus: bool) -> None:
    """The folder comes first on the job's PATH."""
    advice = "Give --run the command that it starts there"
    scripts = {
        name: [_report("refused", f"`{name}` would use other hosts. {advice}"), "exit 1"]
        for name in _REMOTE
    }
    # It drops its own flags, and runs the first program after them once.
    scripts["srun"] = [
        'while [ $# -gt 0 ] && ! command -v -- "$1" >/dev/null 2>&1; do shift; done',
        _report("altered", "ranks", "srun", "its nodes", "this machine", ""),
        'exec "$@"',
    ]
    if not has_gpus:
        # A shell script may count the lines. A Python program must not find a GPU.
        scripts["nvidia-smi"] = [
            '[ -z "$DRIFTBISECT_NESTED" ] || exit 127',
            _report("altered", "gave way", "nvidia-smi", "its GPUs", "two lines", ""),
            "printf '0\\n1\\n'",
        ]
    for name, lines in scripts.items():
        (folder / name).write_text("\n".join(["#!/bin/sh", *lines]))
        (folder / name).chmod(0o755)


def _report(*fields: str) -> str:
    """Return the command that adds this event, as `environments/startup/events.py` would."""
    event = BETWEEN_FIELDS.join(map(str.encode, fields)) + AFTER_AN_EVENT
    escaped = event.decode().replace("\0", "\\000")
    return f'printf {shlex.quote(escaped)} >>"$DRIFTBISECT_EVENTS"'
