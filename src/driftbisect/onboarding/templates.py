"""The texts of the matrix file and the workflow that `init` writes."""

import json
from collections.abc import Sequence
from pathlib import Path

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
          fetch-depth: 0 # the base's lock file is read from its commit
          # submodules: recursive # if the lock file requires one
          persist-credentials: false
      - uses: ACTION
"""


def workflow(action: str) -> str:
    """Return a workflow that runs the action at this address on each pull request."""
    return _WORKFLOW.replace("ACTION", action)


def matrix_file(found: Survey) -> str:
    """Return a matrix file with one cell, which compares the lock file's two versions."""
    lines = [
        "# A pull request that changes a package in the lock file runs the checks on the base's",
        "# packages and on its own. It is red if a case gets worse, moves or is no longer run.",
        "[cells.upgrade]",
        f"compare = {_string(found.lock_file)}",
    ]
    lines += [f"{key} = {_array(files)}" for key, files in found.by_key.items()]
    lines += [
        "# To check your own architecture in place of a few common ones, name its folder:",
        '# model = "models/ours"',
    ]
    return "\n".join(lines) + "\n"


def _array(files: Sequence[Path]) -> str:
    if len(files) == 1:
        return f"[{_string(files[0])}]"
    return "[\n" + "".join(f"  {_string(file)},\n" for file in files) + "]"


def _string(file: Path) -> str:
    """Quote a path for TOML, which understands JSON's escapes."""
    return json.dumps(file.as_posix(), ensure_ascii=False)
