"""What the harness is told before it reads any check: the user's choices, model and files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from . import config_files, hub, paths, trees
from .errors import UsageError

_WHOLE_RUNS = "convergence["
_DATA_FILES = (".txt", ".csv", ".json", ".jsonl", ".parquet")


@dataclass(frozen=True)
class Setup:
    ranks: int = 2
    jobs: int = 1
    seed: int = 0
    adapt: bool = False
    model: str | None = None
    layers: int | None = None
    # For whole training runs.
    dataset: Path | None = None
    steps: int | None = None
    axes: Mapping[str, Any] = field(default_factory=dict)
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
            "dataset": self.dataset and str(_require_data(self.dataset)),
            "axes": self.axes,
            **({"steps": self.steps} if self.steps else {}),
        }

    @cached_property
    def _choices(self) -> str:
        model = self.model and hub.identity(Path(self.settings["model"]))
        return paths.digest(self.seed, self.adapt, model, self.layers)

    @cached_property
    def _whole_runs(self) -> str:
        data = filter(
            Path.is_file, [self.dataset, *self.dataset.rglob("*")] if self.dataset else []
        )
        contents = [trees.content(file) for file in sorted(data)]
        return paths.digest(contents, self.steps, self.axes, self.settings["ds_configs"])

    def fingerprint(self, case: str) -> str:
        if case.startswith(_WHOLE_RUNS):
            return paths.digest(self._choices, self._whole_runs)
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
        given: dict[str, object] = {"--model": self.model, "--layers": self.layers}
        given["--seed"] = self.seed
        if case.startswith(_WHOLE_RUNS):
            given |= {"--dataset": self.dataset, "--steps": self.steps}
        words = [word for option, value in given.items() if value for word in (option, str(value))]
        return [*words, *["--adapt"] * self.adapt, *self.named_file(case)]


def _first_label(case: str) -> str:
    """Where a case has a config file, that is its first axis."""
    return case.partition("[")[2].partition(",")[0]


def _require_data(path: Path) -> Path:
    saved = any((path / name).is_file() for name in ("state.json", "dataset_dict.json"))
    if not saved and not (path.is_file() and path.suffix.lower() in _DATA_FILES):
        raise UsageError(
            f"The data set {path} must be a folder from save_to_disk(), or a file that exists and "
            f"ends in {', '.join(_DATA_FILES)}."
        )
    return path.resolve()
