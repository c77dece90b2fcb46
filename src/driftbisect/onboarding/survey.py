"""Finds out what a repository's gate needs: its stack, its config files and its job."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from driftbisect.model import library
from driftbisect.model.library import ConfigFormat
from driftbisect.model.stack import exact
from driftbisect.onboarding import config_choice, launch_commands
from driftbisect.onboarding.config_choice import ConfigChoice
from driftbisect.onboarding.declarations import Build
from driftbisect.onboarding.launch_commands import Launch
from driftbisect.onboarding.stack_choice import StackChoice, StackChooser
from driftbisect.stacks.left_out import LeftOut
from driftbisect.workloads.checks.library_configs import Reader


@dataclass(frozen=True)
class Survey:
    stack: StackChoice
    configs: ConfigChoice
    formats: dict[str, ConfigFormat]
    # The checked libraries that the stack lists.
    declared: list[str]
    # Those that only a config file shows to be in use.
    undeclared: list[str]
    # Those of either kind whose next release would be installed with no change to any file.
    floating: list[str]
    # The packages that a run on a CPU leaves out.
    left_out: list[str]
    # The commands that start training, the likeliest first.
    launches: list[Launch]


def survey(
    all_files: Sequence[Path], named: Sequence[str], own_checks: Sequence[str], build: Build
) -> Survey:
    """Look through these files, whose paths are relative to the current folder.

    The stack's files are chosen unless the user has `named` them. The folders of the user's own
    checks may describe further libraries.
    """
    files, reader = _outside_environments(all_files), Reader(own_checks)
    libraries = library.checked(library.find(own_checks))
    configs = config_choice.choose(files, reader)
    chooser = StackChooser(libraries, configs.used, build)
    stack = chooser.take(named) if named else chooser.choose(files)

    declared = sorted(stack.names().intersection(libraries))
    undeclared = sorted(configs.used - stack.names())
    left_out = filter(LeftOut().reason, stack.names())
    floating = _floating(stack, [*declared, *undeclared])
    return Survey(
        stack,
        configs,
        reader.formats,
        declared,
        undeclared,
        floating,
        sorted(left_out),
        launch_commands.find(files),
    )


def _outside_environments(files: Sequence[Path]) -> list[Path]:
    """Drop the files of virtual and conda environments, which are not always ignored."""
    environments = {file.parent for file in files if file.name == "pyvenv.cfg"}
    environments |= {file.parent.parent for file in files if file.parent.name == "conda-meta"}
    environments.discard(Path())
    return [
        file
        for file in files
        if environments.isdisjoint(file.parents)
        and {"site-packages", "node_modules"}.isdisjoint(file.parts)
    ]


def _floating(stack: StackChoice, libraries: Collection[str]) -> list[str]:
    """A cap such as <5 still lets 4.x in, whereas <=4.57.1 names the last release."""

    def is_held(name: str) -> bool:
        lines = stack.lines(name)
        is_capped = any(clause.operator == "<=" for line in lines for clause in line.specifier)
        return is_capped or any(line.url or exact(line) for line in lines)

    return sorted(name for name in libraries if not is_held(name))
