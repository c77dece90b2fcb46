"""The `ci` commands. Each is one step of a workflow, and gets its input from GitHub's variables."""

import json
import os
from pathlib import Path

import click

from driftbisect.ci import gate, plan, state_branch
from driftbisect.config import matrix_file
from driftbisect.config.matrix_file import RunSettings
from driftbisect.model.parsing import Device
from driftbisect.reports import markdown, step_summary
from driftbisect.util import paths
from driftbisect.util.errors import Error
from driftbisect.watch import state
from driftbisect.watch.github import GitHub
from driftbisect.watch.notify import Notifier

_KEPT_BETWEEN_RUNS = ("results.sqlite*", "traces", "releases")
_CONFIG = click.option("--config", "file", type=click.Path(path_type=Path))
_PATH = click.argument("path", type=click.Path(path_type=Path))


@click.group()
def ci() -> None:
    """Run a step of one of driftbisect's workflows."""


@ci.command("plan")
@_CONFIG
def plan_cells(file: Path | None) -> None:
    """List the cells that this event runs, each with its runner."""
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    _output_plan(plan.jobs(matrix_file.load(file), os.environ["GITHUB_EVENT_NAME"], event))


@ci.command("plan-bisect")
@_CONFIG
@click.option("--device", type=click.Choice(["cpu", "cuda"]))
def plan_bisect(file: Path | None, device: Device | None) -> None:
    """Choose the runner for a bisect."""
    _output_plan(plan.placement(RunSettings(device=device), matrix_file.load(file).runners))


@ci.command("plan-watch")
@_CONFIG
@_PATH
def plan_watch(file: Path | None, path: Path) -> None:
    """Choose the watch's runner, and download its state to PATH.

    The job that runs new releases then needs no token.
    """
    settings = matrix_file.load(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    state.save(state_branch.read(GitHub.required()), path)
    _output_plan(plan.placement(settings.watch, settings.runners))


@ci.command("cache-paths")
def cache_paths() -> None:
    """List the parts of the cache that a hosted runner restores and saves, one on each line."""
    _output("paths<<END", *(str(paths.cache() / name) for name in _KEPT_BETWEEN_RUNS), "END")


@ci.command("gate")
@_PATH
def gate_on_reports(path: Path) -> int:
    """Decide the required check from the reports under PATH, and the jobs' results in $NEEDS."""
    problems = list(gate.problems(json.loads(os.environ["NEEDS"]), path))
    verdict = "The gate is red." if problems else "The gate is green: every cell ran as expected."
    _say(verdict, *(f"- {markdown.text(problem)}" for problem in problems))
    return 1 if problems else 0


@ci.command("link")
@click.argument("url")
def link(url: str) -> None:
    """Add a link to the uploaded reports to the step summary."""
    label = "Download report.html and the logs"
    if any(Path().glob("driftbisect-out/tensorboard/*")):
        label += ", and the TensorBoard logs"
    _say(f"[{label}]({url})")


@ci.command("publish")
@_PATH
def publish(path: Path) -> None:
    """Keep the watch's new state at PATH on its branch, and send its news."""
    if not path.is_file():
        raise Error("The watch left no state. Its releases stay unseen, for the next run.")
    current, github = state.load(path), GitHub.required()
    stored = state_branch.read(github)
    # "Re-run failed jobs" on an old run hands over the state of that run's day.
    if current.is_behind(stored):
        _say("A later run has already stored a newer state, so this run's state is not used.")
        current = stored
    current.copy_told_from(stored)

    def save() -> None:
        state_branch.write(github, current)

    save()
    Notifier(github, Notifier.from_environment().webhooks).announce(current, save)


def _say(*blocks: str) -> None:
    """Write Markdown to both the step summary and the log."""
    step_summary.add(blocks)
    print(*blocks, sep="\n")


def _output_plan(planned: object) -> None:
    print(json.dumps(planned, indent=1))
    _output(f"plan={json.dumps(planned)}")


def _output(*lines: str) -> None:
    """Append lines to the file from which GitHub reads the step's outputs."""
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
        print(*lines, sep="\n", file=outputs)
