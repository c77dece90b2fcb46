"""Each step reads its variables, does one thing, and writes its output."""

import json
import os
from pathlib import Path

import click

from driftbisect.ci import gate, plan
from driftbisect.config import matrix_file
from driftbisect.config.matrix_file import RunSettings
from driftbisect.model.parsing import Device
from driftbisect.reports import markdown, step_summary
from driftbisect.util.errors import Error
from driftbisect.watch import state
from driftbisect.watch.github import GitHub
from driftbisect.watch.notify import Notifier

BRANCH, STATE = "driftbisect-state", "watch.json"
_CONFIG = click.option("--config", "file", type=click.Path(path_type=Path))
_PATH = click.argument("path", type=click.Path(path_type=Path))


@click.group()
def ci() -> None:
    pass


@ci.command("plan")
@_CONFIG
def plan_cells(file: Path | None) -> None:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    _output(plan.jobs(matrix_file.load(file), os.environ["GITHUB_EVENT_NAME"], event))


@ci.command("plan-bisect")
@_CONFIG
@click.option("--device", type=click.Choice(["cpu", "cuda"]))
def plan_bisect(file: Path | None, device: Device | None) -> None:
    _output(plan.placement(RunSettings(device=device), matrix_file.load(file).runners))


@ci.command("plan-watch")
@_CONFIG
@_PATH
def plan_watch(file: Path | None, path: Path) -> None:
    """Also fetches the state, so that the job which runs new releases needs no token."""
    settings = matrix_file.load(file)
    stored = GitHub.required().read_file(BRANCH, STATE)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(state.State(format=state.FORMAT).text().encode() if stored is None else stored)
    _output(plan.placement(settings.watch, settings.runners))


@ci.command("gate")
@_PATH
def gate_on_reports(path: Path) -> int:
    found = [markdown.text(p) for p in gate.problems(json.loads(os.environ["NEEDS"]), path)]
    verdict = "The gate is red." if found else "The gate is green: every cell ran as expected."
    blocks = [verdict, *(f"- {problem}" for problem in found)]
    step_summary.add(blocks)
    print(*blocks, sep="\n")
    return int(bool(found))


@ci.command("link")
@click.argument("url")
def link(url: str) -> None:
    curves = (
        ", and the TensorBoard logs" if any(Path().glob("driftbisect-out/tensorboard/*")) else ""
    )
    line = f"[Download report.html and the logs{curves}]({url})"
    step_summary.add([line])
    print(line)


@ci.command("publish")
@_PATH
def publish(path: Path) -> None:
    if not path.is_file():
        raise Error("The watch left no state. Its releases stay unseen, for the next run.")
    current, github = state.load(path), GitHub.required()

    def save() -> None:
        if github.read_file(BRANCH, STATE) != current.text().encode():
            github.write_file(BRANCH, STATE, current.text(), "Update the watch's state")

    save()
    Notifier(github, Notifier.from_environment().webhooks).announce(current, save)


def _output(value: object) -> None:
    print(json.dumps(value, indent=1))
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
        outputs.write(f"plan={json.dumps(value)}\n")
