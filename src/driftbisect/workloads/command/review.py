"""Reviews the recording of one run of the user's command: what ran, and what it depended on."""

import re
from pathlib import Path

from driftbisect.cache import inputs
from driftbisect.cache.inputs import Inputs
from driftbisect.environments.environment import NotTheStack
from driftbisect.environments.file_use import FileUse, named_variables
from driftbisect.environments.provenance import Provenance
from driftbisect.environments.recording import Recording
from driftbisect.model.result import Result
from driftbisect.util import files, paths
from driftbisect.util.text import some
from driftbisect.workloads.command import hidden_failures, shell_line

_NAMES_A_PYTHON = re.compile(
    r"^[^#\n]*(python(?![\d.]* (-V|--version))|\buv run\b|\bconda\b|\bactivate\b)", re.M
)


class Review:
    """Create it before the run, and ask it afterwards."""

    def __init__(self, line: str, recording: Recording) -> None:
        self._line = line
        self._recording = recording
        self._provenance = Provenance(recording)
        self.file_use = FileUse(recording)
        named = [str(path) for path in shell_line.paths_in(line) if path.is_file()]
        self._named_files = {path: files.stamp(path) for path in named}

    def verify(self, result: Result, was_stopped: bool) -> None:
        """Add what ran to the result. Raise an error if that was something other than the stack."""
        result.warnings += self._provenance.verify()
        self._provenance.require_the_stacks_python()
        self._require_the_commits_code()
        result.imported = self._provenance.imported()
        if result.outcome == "pass":
            result.warnings += self._doubts_about_a_pass(was_stopped)
        if not self._recording.events("python"):
            result.warnings += [
                "The command never started the stack's Python, so no release was tested."
            ]

    def _require_the_commits_code(self) -> None:
        """Raise an error if a run of some commit has used the code in the user's work tree."""
        commit = self._recording.environment.variant.commit
        if commit is None:
            return
        self.file_use.update()
        read = [use.path for use in self.file_use.uses.values() if use.kind == "read"]
        for path in [*read, *(place for _, _, place in self._recording.events("import"))]:
            is_ours = Path(path).is_relative_to(paths.cache()) or "-packages/" in path
            if path.endswith(".py") and Path(path).is_relative_to(commit.work_tree) and not is_ours:
                raise NotTheStack(
                    f"The command ran {path} from your work tree, and not from the commit under "
                    "test. Use relative paths in it, and in PYTHONPATH."
                )

    def _require_no_python_is_named(self) -> None:
        """Raise an error if the command was meant to start Python, going by its text."""
        scripts = [Path(path) for path in self._unchanged_named_files() if path.endswith(".sh")]
        if any(map(_NAMES_A_PYTHON.search, [self._line, *map(files.content, scripts)])):
            raise NotTheStack(
                f"`{self._line}` ended with exit code 0 and never started the stack's Python, so "
                "no release was tested. It must start plain `python`, not one of another "
                "environment, and wait for it. It must not skip work that an earlier run has done."
            )

    def _doubts_about_a_pass(self, was_stopped: bool) -> list[str]:
        """Return the reasons why a pass may say nothing about the stack."""
        if not self._recording.events("python"):
            self._require_no_python_is_named()
            return []
        doubts = []
        if unused := self._provenance.never_imported():
            doubts.append(
                f"The command never imported {some(unused)}, so it tests no release of it."
            )
        if not was_stopped and (running := hidden_failures.left_running(self._recording)):
            doubts.append(
                f"`python {running[0]}` had not ended when the command did, so its result does "
                "not count. To make it count, end the command with `wait`."
            )
        return doubts

    def inputs(self) -> Inputs:
        """Return what the run has read, and whether that is known in full."""
        states = self.file_use.states(with_library_caches=True) | named_variables(self._line)
        if self._ran_only_recorded_python() and not self.file_use.has_too_many:
            return Inputs(states)
        # The run is only ever resumed, so what it changed itself need not stand in the way.
        own = self.file_use.replaced | self.file_use.appended
        for use in self.file_use.uses.values():
            name = inputs.name_of(use.kind, use.path)
            is_busy_folder = use.kind == "list" and states.get(name) == inputs.CHANGED
            if use.path in own or is_busy_folder:
                states.pop(name, None)
                states.pop(inputs.name_of("exists", use.path), None)
        for path in self._unchanged_named_files():
            name = inputs.name_of("read", path)
            states |= {name: inputs.state(name), **named_variables(files.content(Path(path)))}
        return Inputs(states, complete=False)

    def _unchanged_named_files(self) -> list[str]:
        return [path for path, stamp in self._named_files.items() if files.stamp(path) == stamp]

    def _ran_only_recorded_python(self) -> bool:
        """Return whether the shell started nothing but the stack's Python, and that hid nothing."""
        programs = shell_line.programs(self._line)
        if programs is None or self._recording.events("unseen", "other python"):
            return False
        folder = self._recording.environment.root / "bin"
        are_the_stacks = all("/" not in name and (folder / name).exists() for name in programs)
        return are_the_stacks and len(programs) == len(self._recording.events("start"))
