"""The options that say how a probe runs."""

from dataclasses import dataclass

from driftbisect.model.flags import flag


@dataclass(frozen=True)
class ProbeOptions:
    device: str | None = flag("--device")
    slurm: str | None = flag("--slurm")
    parallel: int | None = flag("--parallel")
    timeout: float | None = flag("--timeout")
    repeat: int = flag("--repeat", 1)
    rerun: bool = flag("--rerun", False)
