"""Writes the Markdown summary that GitHub Actions shows on the page of a run."""

import os
from collections.abc import Iterable
from pathlib import Path

from driftbisect.reports import markdown

MOST_BYTES = 1_000_000


def add(blocks: Iterable[str]) -> None:
    """Append blocks of Markdown to the step summary. Outside GitHub Actions, do nothing."""
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(name).open("a", encoding="utf-8") as file:
            # GitHub drops the whole summary once it passes 1 MiB.
            file.write(markdown.fitted(blocks, MOST_BYTES - file.tell()))
