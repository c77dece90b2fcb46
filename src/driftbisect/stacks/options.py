"""The options that choose a stack."""

from dataclasses import dataclass
from pathlib import Path

from driftbisect.model.flags import flag


@dataclass(frozen=True)
class StackOptions:
    # The user's own requirements file, lock file, project or environment.
    from_path: Path | None = flag("--from")
    added: tuple[str, ...] = flag("--with", ())
    overrides: tuple[str, ...] = flag("--override", ())
    python: str | None = flag("--python")
    host_torch: str | None = flag("--host-torch")
    wheelhouse: Path | None = flag("--wheelhouse")

    @property
    def extra(self) -> tuple[str, ...]:
        """The requirements that every stack gets."""
        return (*self.added, *self.overrides)
