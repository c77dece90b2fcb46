"""Gives one run of the user's command a port, folders and launcher scripts of its own."""

import os
import shlex
import shutil
import socket
from pathlib import Path

from driftbisect.environments.environment import HOOK, Environment
from driftbisect.environments.recording import Recording
from driftbisect.workloads.command.exit_status import CASE

# How each launcher is told the port. The user's own flags come later, and so win.
_LAUNCHERS = {
    "torchrun": 'exec "$real" "$@"',  # reads PET_MASTER_PORT
    "deepspeed": 'exec "$real" --master_port "$MASTER_PORT" "$@"',
    "accelerate": '[ "$1" = launch ] || exec "$real" "$@"\n'
    'shift; exec "$real" launch --main_process_port "$MASTER_PORT" "$@"',
}
# Only bash tells the exit codes of a pipe's stages, so it stands in for sh. See `pipes.bash`.
_SH = '#!/bin/sh\nDRIFTBISECT_AS_SH=1 exec bash --norc "$@"'


class RunFolder:
    def __init__(self, folder: Path, environment: Environment) -> None:
        self._folder = folder
        folder.mkdir()
        self.recording = Recording(environment, folder)
        self.output = folder / "output"
        self.output.mkdir()
        self.trace = folder / "trace"
        self.trace.mkdir()
        self.usage = folder / "usage"
        config, commit = environment.variant.config, environment.variant.commit
        self._config = config and config.write(folder / "config")
        # Where the command runs.
        self.current = Path.cwd()
        if commit:
            shutil.copytree(commit.checkout, folder / "project", symlinks=True)
            self.current = folder / "project" / commit.folder
            self.current.mkdir(parents=True, exist_ok=True)
        # These come first on its PATH.
        self.scripts = folder / "bin"
        self.scripts.mkdir()
        (self.scripts / "sh").write_text(_SH)
        (self.scripts / "sh").chmod(0o755)
        for name, start in _LAUNCHERS.items():
            real = environment.root / "bin" / name
            if not real.exists():
                # Without a script, the shell would go on to a launcher that is not in the stack.
                start = (
                    f"echo 'The stack has no {name}. Add its package with --with.' >&2; exit 127"
                )
            (self.scripts / name).write_text(f"#!/bin/sh\nreal={shlex.quote(str(real))}\n{start}")
            (self.scripts / name).chmod(0o755)

    def shell(self, line: str) -> list[str]:
        """Return the program and the arguments that run the job's command line."""
        return ["/bin/sh", str(self.scripts / "sh"), "-c", line]

    def variables(self) -> dict[str, str]:
        """Return the environment variables of the command."""
        variables, port = self.recording.variables(), str(_free_port())
        python_path = filter(None, [str(HOOK.parent), variables.get("PYTHONPATH")])
        return {
            **variables,
            "PATH": os.pathsep.join([str(self.scripts), variables["PATH"]]),
            # Any other Python that the command starts loads the startup hook from there.
            "PYTHONPATH": os.pathsep.join(python_path),
            "BASH_ENV": str(HOOK.parents[1] / "pipes.bash"),
            "DRIFTBISECT_BASH_ENV": variables.get("BASH_ENV", ""),
            "MASTER_PORT": port,
            "PET_MASTER_PORT": port,
            # A shared cache would hand one release the rows that another release has mapped.
            "HF_DATASETS_CACHE": str(self._folder / "datasets"),
            "DRIFTBISECT_OUTPUT": str(self.output),
            "DRIFTBISECT_IS_JOB": "1",
            "DRIFTBISECT_CASE": CASE,
            **({} if self.current == Path.cwd() else {"DRIFTBISECT_IS_A_COPY": "1"}),
            **({"DRIFTBISECT_CONFIG": str(self._config)} if self._config else {}),
        }

    def tracing_variables(self) -> dict[str, str]:
        """Return the variables that switch the tracer on, and keep the order of Python's sets."""
        hash_seed = os.environ.get("PYTHONHASHSEED", "0")
        return {"DRIFTBISECT_TRACE": str(self.trace), "PYTHONHASHSEED": hash_seed}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
