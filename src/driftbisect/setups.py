"""What the harness is told before it reads any check: the user's choices, model and files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from . import config_files, hub, paths


@dataclass(frozen=True)
class Setup:
    ranks: int = 2
    jobs: int = 1
    seed: int = 0
    adapt: bool = False
    model: str | None = None
    layers: int | None = None
    # The user's own checks, and the folder that they drop DeepSpeed files into.
    folders: Sequence[str] = ()
    dropped: Path | None = None
    # Named on the command line.
    ds_configs: Sequence[Path] = ()
    accelerate_configs: Sequence[Path] = ()

    @cached_property
    def settings(self) -> dict[str, Any]:
        folders = filter(None, [paths.DS_CONFIGS, self.dropped])
        found = [file for folder in folders for file in sorted(folder.glob("[!.]*.json"))]
        deepspeed = config_files.by_label([*found, *self.ds_configs])
        accelerate = config_files.by_label(self.accelerate_configs)
        return {
            "ranks": self.ranks,
            "seed": self.seed,
            "adapt": self.adapt,
            "ops": str(paths.cache() / "ops"),
            "ds_configs": {k: config_files.deepspeed(file) for k, file in deepspeed.items()},
            "accelerate_configs": {k: config_files.accelerate(f) for k, f in accelerate.items()},
            "model": self.model and str(hub.locate(self.model, shrunk=bool(self.layers))),
            "layers": self.layers,
        }

    @cached_property
    def _choices(self) -> str:
        model = self.model and hub.identity(Path(self.settings["model"]))
        return paths.digest(self.seed, self.adapt, model, self.layers)

    def fingerprint(self, case: str) -> str:
        files = self.settings["ds_configs"] | self.settings["accelerate_configs"]
        return paths.digest(self._choices, files.get(_first_label(case)))

    def named_file(self, case: str) -> list[str]:
        """The option that brought the case in, if a file on the command line did."""
        for option, files in [
            ("--ds-config", self.ds_configs),
            ("--accelerate-config", self.accelerate_configs),
        ]:
            if file := config_files.by_label(files).get(_first_label(case)):
                return [option, str(file)]
        return []

    def arguments(self, case: str) -> list[str]:
        given = [("--model", self.model), ("--layers", self.layers), ("--seed", self.seed)]
        words = [word for option, value in given if value for word in (option, str(value))]
        return [*words, *["--adapt"] * self.adapt, *self.named_file(case)]


def _first_label(case: str) -> str:
    """Where a case has a config file, that is its first axis."""
    return case.partition("[")[2].partition(",")[0]
