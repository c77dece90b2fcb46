"""The options that describe the user's command."""

from dataclasses import dataclass

from driftbisect.model.flags import flag


@dataclass(frozen=True)
class CommandOptions:
    run: str | None = flag("--run")
    metrics: tuple[str, ...] = flag("--metric", ())
    trace: bool = flag("--trace", False)
    tolerance: float | None = flag("--tolerance")
