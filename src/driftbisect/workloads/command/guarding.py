"""Keeps one run of the job from replacing the user's files, and from uploading anything.

The run takes place in a copy of the current folder. Beyond that, three things guard the rest:
`environments/startup/guard` in each Python process, scripts in front of programs such as `rm`, and
leases, with which the kernel holds up any other program that opens a file to write to it.
"""

import contextlib
import fcntl
import itertools
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from driftbisect.environments.startup.guard import programs, users_files
from driftbisect.util import files, paths
from driftbisect.workloads.command import shell_line
from driftbisect.workloads.command.leftovers import CACHE_VARIABLES

MOST_LEASES = 400


class Guard:
    def __init__(
        self, top: Path, scripts: Path, created: set[str], leaves_nothing: bool = False
    ) -> None:
        """`top` is the run's own folder, and `scripts` comes first on its PATH.

        `created` has what earlier runs have created outside their folders, and gets this run's.
        If it `leaves_nothing`, all of that is removed after the run, and otherwise its checkpoints.
        """
        self._top, self._folder, self._created = top, top / "guard", created
        self._folder.mkdir()
        (self._folder / "started").touch()
        self._leaves_nothing = leaves_nothing
        self._leases: dict[int, str] = {}
        for path in created:
            users_files.mark_in(self._folder, "new", path)
        for name in programs.NAMES:
            if real := shutil.which(name):
                guarded = shlex.join([sys.executable, "-I", "-m", programs.__name__, real])
                (scripts / name).write_text(f'#!/bin/sh\nexec {guarded} "$@"')
                (scripts / name).chmod(0o755)

    def variables(self, may_post_to: Sequence[str]) -> dict[str, str]:
        home = Path.home()
        caches = [
            os.environ.get("XDG_CACHE_HOME") or home / ".cache",
            home / ".triton",
            home / ".nv",
        ]
        caches += filter(None, map(os.environ.get, CACHE_VARIABLES))
        free = [self._top, paths.cache(), *caches]
        return {
            "DRIFTBISECT_GUARD": str(self._folder),
            "DRIFTBISECT_FREE": "\n".join(map(os.path.realpath, free)),
            "DRIFTBISECT_PROJECT": str(Path.cwd()),
            "DRIFTBISECT_MAY_POST_TO": " ".join(may_post_to),
        }

    @contextlib.contextmanager
    def watching(self, line: str, current: Path) -> Iterator[None]:
        """Surround the run, which takes place in `current`. Its processes must end inside."""
        for target in map(Path, shell_line.redirected(line, current)):
            if target.is_relative_to(current) and target.is_symlink() and target.is_file():
                original = target.resolve()
                target.unlink()
                shutil.copyfile(original, target)
            elif not os.path.lexists(target) and not target.resolve().is_relative_to(self._top):
                users_files.mark_in(self._folder, "new", str(target.resolve()))
        try:
            for path in itertools.islice(self._within_reach(line, current), MOST_LEASES):
                self._lease(path)
            yield
        finally:
            for descriptor in self._leases:
                os.close(descriptor)
            self._clean_up()

    def reason_to_stop(self) -> str:
        """Return what the job is about to do, as in "before it would remove a.pt", or nothing."""
        for descriptor, path in list(self._leases.items()):
            if fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK:
                if not self._only_others_wait():
                    return f"before it would write over {path}"
                del self._leases[descriptor]
                os.close(descriptor)
        request = self._folder / "stop"
        return f"before {os.fsdecode(request.read_bytes())}" if request.exists() else ""

    def _only_others_wait(self) -> bool:
        """Return whether the leases hold up only programs outside the job, such as an editor."""
        ours = os.fsencode(f"DRIFTBISECT_GUARD={self._folder}\0")
        try:
            waiting = re.findall(r"BREAKER +WRITE +(\d+)", Path("/proc/locks").read_text())
            variables = [Path(f"/proc/{process}/environ").read_bytes() for process in waiting]
        except OSError:
            return False
        return bool(variables) and not any(ours in own for own in variables)

    def _within_reach(self, line: str, current: Path) -> Iterable[str]:
        """Return the user's files that the job names, or that its copy of the folder links to."""
        named = {*shell_line.redirected(line, current), *shell_line.inputs(line, current)}
        outside = [path for path in named if not Path(path).resolve().is_relative_to(self._top)]
        reached = [path for path in outside if os.path.isfile(path)]  # noqa: PTH113
        reached += [path for path in files.nearest_files(current) if Path(path).is_symlink()]
        for folder in (Path(path) for path in outside if len(Path(path).parts) > 2):
            reached += files.nearest_files(folder)
        reached += files.nearest_files(Path.cwd(), [self._top])
        real = dict.fromkeys(map(os.path.realpath, reached))
        return (path for path in real if path not in self._created)

    def _lease(self, path: str) -> None:
        """Not every file can be leased: it must be ours, local, and not be written just now."""
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                # The usual signal for a broken lease would end this process. This one is ignored.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                self._leases[descriptor] = path
            except OSError:
                os.close(descriptor)

    def _clean_up(self) -> None:
        """Remove the checkpoints that the run has added, from which the real job might resume."""
        new, saves = (self._marked(kind) for kind in ("new", "save"))
        unwanted = set(new) if self._leaves_nothing else set(saves)
        for save in (save for save in saves if save.parent in new):
            # All that the run wrote beside it goes too, since that is in a folder of the run's own.
            unwanted.update(path for path in new if path.is_relative_to(save.parent))
        for path in sorted(unwanted, reverse=True):
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
        self._created.update(str(path) for path in new if os.path.lexists(path))

    def _marked(self, kind: str) -> set[Path]:
        return {Path(os.fsdecode(mark.read_bytes())) for mark in self._folder.glob(f"{kind}-*")}
