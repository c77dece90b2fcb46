"""One end of a comparison of two stacks."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

# Anything that --from reads, or a date.
FileOrDate = Path | datetime


@dataclass(frozen=True)
class End:
    # What messages call it, such as main:uv.lock.
    name: str
    source: FileOrDate

    @classmethod
    def of(cls, end: "End | FileOrDate") -> "End":
        if isinstance(end, End):
            return end
        return cls(f"{end:%Y-%m-%d}" if isinstance(end, datetime) else str(end), end)
