"""Stands for the folder of bundled checks, so that `from _bundled.zero import Zero` works."""

from pathlib import Path

import harness

__path__ = [str(Path(harness.__file__).parents[1])]
