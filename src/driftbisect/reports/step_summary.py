"""The step summary, where the tool runs in GitHub Actions."""

import os
from collections.abc import Iterable
from pathlib import Path

from driftbisect.reports import markdown

MOST_BYTES = 1_000_000


def add(blocks: Iterable[str]) -> None:
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(name).open("a", encoding="utf-8") as file:
            # GitHub drops the whole summary once it passes 1 MiB.
            file.write(markdown.fitted(blocks, MOST_BYTES - file.tell()))
