"""The file or the date that gives one of two compared stacks its packages."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

# Anything that --from reads, or a date.
FileOrDate = Path | datetime


@dataclass(frozen=True)
class StackSource:
    # What messages call it, such as main:uv.lock.
    name: str
    origin: FileOrDate
    # With a file: install it as of this time, and hold nothing alike with the other stack.
    as_of: datetime | None = None

    @classmethod
    def of(cls, given: "StackSource | FileOrDate") -> "StackSource":
        if isinstance(given, StackSource):
            return given
        return cls(f"{given:%Y-%m-%d}" if isinstance(given, datetime) else str(given), given)
