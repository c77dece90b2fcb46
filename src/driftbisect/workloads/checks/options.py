"""The options that select cases, and say which model, data and config files they use."""

from dataclasses import dataclass
from pathlib import Path

from driftbisect.model.flags import flag


@dataclass(frozen=True)
class CheckOptions:
    matrix_file: Path | None = flag("--config")
    ranks: int | None = flag("--ranks")
    nodes: int | None = flag("--nodes")
    jobs: int | None = flag("--jobs")
    model: str | None = flag("--model")
    layers: int | None = flag("--layers")
    tiny: bool = flag("--tiny", False)
    seed: int = flag("--seed", 0)
    dataset: Path | None = flag("--dataset")
    steps: int | None = flag("--steps")
    adapt: bool = flag("--adapt", False)
    ds_configs: tuple[Path, ...] = flag("--ds-config", ())
    accelerate_configs: tuple[Path, ...] = flag("--accelerate-config", ())
    suite: str | None = flag("--suite")
    expression: str | None = flag("-k")
