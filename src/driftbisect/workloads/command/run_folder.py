"""What one run of the user's command has to itself: a port, folders, and the stack's launchers."""

import os
import shlex
import socket
from pathlib import Path

from driftbisect.environments.venvs import Environment

# Each is told the port in its own way. The user's own flags come later, and so win.
_LAUNCHERS = {
    "torchrun": 'exec "$real" "$@"',  # reads PET_MASTER_PORT
    "deepspeed": 'exec "$real" --master_port "$MASTER_PORT" "$@"',
    "accelerate": '[ "$1" = launch ] || exec "$real" "$@"\n'
    'shift; exec "$real" launch --main_process_port "$MASTER_PORT" "$@"',
}


class Scratch:
    def __init__(self, folder: Path, environment: Environment) -> None:
        self._folder, self._environment = folder, environment
        self.output = folder / "output"
        for made in (self.output, folder / "bin"):
            made.mkdir()
        for name, start in _LAUNCHERS.items():
            # Were it missing, the shell would go on to one that is not in the stack.
            real = environment.root / "bin" / name
            lack = f"echo 'The stack has no {name}. Add its package with --with.' >&2; exit 127"
            script = f"#!/bin/sh\nreal={shlex.quote(str(real))}\n{start if real.exists() else lack}"
            (folder / "bin" / name).write_text(script)
            (folder / "bin" / name).chmod(0o755)

    def variables(self) -> dict[str, str]:
        variables, port = self._environment.variables(), str(_free_port())
        return {
            **variables,
            "PATH": os.pathsep.join([str(self._folder / "bin"), variables["PATH"]]),
            "MASTER_PORT": port,
            "PET_MASTER_PORT": port,
            # It is keyed by the code that maps, and not by the releases that the code calls.
            "HF_DATASETS_CACHE": str(self._folder / "datasets"),
            "DRIFTBISECT_OUTPUT": str(self.output),
            "DRIFTBISECT_SCRATCH": str(self._folder),
            "DRIFTBISECT_WITNESS": str(Path(__file__).with_name("startup_hook.py")),
        }

    @property
    def used_the_stack(self) -> bool:
        return (self._folder / "started").exists()

    def failures(self) -> list[tuple[int, str]]:
        """Each rank's exit code and traceback, the earliest first."""
        texts = [file.read_text("utf-8") for file in sorted(self._folder.glob("*.failure"))]
        return [(int(text.partition("\n")[0]), text.partition("\n")[2]) for text in texts if text]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
