"""The texts of the matrix file and the workflows that `init` writes."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from driftbisect.onboarding import job_cell
from driftbisect.onboarding.survey import Survey

# One job with the action. Unlike the reusable workflow it needs no write permission, it works when
# driftbisect's repository is private, and it is itself the check to require. It has no path filter,
# because a required check that is filtered out stays pending for ever.
_WORKFLOW = """\
# Runs the cells of version_matrix.toml. Make the job "driftbisect" a required check.
name: driftbisect
on:
  pull_request:
  merge_group:
permissions:
  contents: read
concurrency:
  group: driftbisect-${{ github.ref }}
  cancel-in-progress: true
jobs:
  driftbisect:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # the base's stack is read from its commit
          # submodules: recursive # if the stack requires one
          persist-credentials: false
      - uses: ACTION
"""

# A file of its own: GitHub may turn off a workflow with a schedule, and must not stop the gate.
_SCHEDULED_WORKFLOW = """\
# Finds the upgrades that came with no pull request. Each week it compares the stack as it resolved
# at the time below with the stack as it resolves now. Once you have dealt with a difference, move
# that time forward.
name: driftbisect-weekly
on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  driftbisect-weekly:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # the earlier stack is read from the commit of its time
          persist-credentials: false
      - uses: ACTION
        with:
          command: matrix --since TIME
"""


def workflow(action: str) -> str:
    """Return a workflow that runs the action at this address on each pull request."""
    return _WORKFLOW.replace("ACTION", action)


def scheduled_workflow(action: str, now: datetime) -> str:
    """Return a workflow that compares each later week's stack with that of `now`, in UTC."""
    text = _SCHEDULED_WORKFLOW.replace("TIME", f"{now:%Y-%m-%dT%H:%M:%SZ}")
    return text.replace("ACTION", action)


def matrix_file(found: Survey) -> str:
    """Return a matrix file that compares two versions of the stack's files, and proposes a job."""
    lines = [
        "# A pull request that changes a package of the stack runs the checks on the base's",
        "# packages and on its own. It is red if a case gets worse, moves or is no longer run.",
        "[cells.upgrade]",
        _compare(found),
    ]
    by_key: dict[str, list[Path]] = {}
    for config, _ in found.configs.configs:
        by_key.setdefault(found.formats[config.library].key, []).append(config.file)
    lines += [f"{key} = {_array(configs)}" for key, configs in by_key.items()]
    if found.left_out:
        lines += [
            "# A run without a GPU leaves these out, so nothing tests their upgrades. The report",
            "# still names each one that changes. To make that red, take it off this list.",
            f"untested = {_array(found.left_out)}",
        ]
    lines += [
        "# To check your own architecture in place of a few common ones, name its folder:",
        '# model = "models/ours"',
    ]
    if found.launches:
        lines += [
            "",
            "# Your own job in miniature, on the base's packages and on the pull request's.",
            job_cell.commented(job(found, found.launches[0].command)).rstrip(),
        ]
    return "\n".join(lines) + "\n"


def job(found: Survey, command: str) -> str:
    """Return a cell that runs the command in miniature."""
    lines = [
        f"[cells.{job_cell.NAME}]",
        _compare(found),
        f"run = {_string(command)}",
        "tiny = true",
    ]
    lines += [f"with = {_array(found.undeclared)}"] if found.undeclared else []
    lines += [f"untested = {_array(found.left_out)}"] if found.left_out else []
    return "\n".join(lines) + "\n"


def _compare(found: Survey) -> str:
    files = found.stack.files
    return f"compare = {_string(files[0]) if len(files) == 1 else _array(files)}"


def _array(items: Sequence[Path | str]) -> str:
    if len(items) == 1:
        return f"[{_string(items[0])}]"
    return "[\n" + "".join(f"  {_string(item)},\n" for item in items) + "]"


def _string(item: Path | str) -> str:
    """Quote a name for TOML, which understands JSON's escapes."""
    return json.dumps(str(item), ensure_ascii=False)
