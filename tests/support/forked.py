"""Runs the command line in a fork of a process that has imported it.

Importing takes longer than most runs on the tiny index. Each run is still a process of its own,
with its own folder, variables and output.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from driftbisect import cli

_FORKS = multiprocessing.get_context("forkserver")
_COMMANDS = [f"driftbisect.commands.{module}" for module in cli.MODULES]
_FORKS.set_forkserver_preload(["driftbisect.cli", *_COMMANDS, "pytest"])


def run(arguments, folder, env):
    """Return the exit code, standard output and standard error."""
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "stdout"), Path(scratch, "stderr")
        process = _FORKS.Process(target=_main, args=[arguments, folder, env, files])
        process.start()
        process.join()
        return process.exitcode, *(file.read_text() for file in files)


def _main(arguments, folder, env, files):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, file in enumerate(files, start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = ["driftbisect", *arguments]
    cli.main()
