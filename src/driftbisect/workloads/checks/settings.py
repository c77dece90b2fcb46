"""Gathers what the harness is told before it reads any check: the user's choices and files."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from driftbisect.util import files, paths
from driftbisect.util.errors import UsageError
from driftbisect.workloads.checks import library_configs, user_model
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.selection import CaseInfo

_DATA_FILES = (".txt", ".csv", ".json", ".jsonl", ".parquet")


@dataclass(frozen=True)
class ProjectChecks:
    """What the matrix file adds to the bundled checks."""

    # The folders with the user's own checks, and the one with their DeepSpeed files.
    folders: Sequence[str] = ()
    ds_config_folder: Path | None = None
    # For whole training runs: the data, the length, and the Trainer arguments to try.
    dataset: Path | None = None
    steps: int | None = None
    axes: Mapping[str, Any] = field(default_factory=dict)


class Settings:
    def __init__(self, options: CheckOptions, project: ProjectChecks, default_ranks: int) -> None:
        if (options.layers or options.tiny) and not options.model:
            shrinking = "--layers" if options.layers else "--tiny"
            raise UsageError(f"{shrinking} shrinks a model of yours, so it needs --model.")
        nodes = options.nodes or 1
        if options.ranks and options.ranks % nodes:
            raise UsageError(f"--ranks {options.ranks} cannot be spread evenly over {nodes} nodes.")
        for named in (options.ds_configs, options.accelerate_configs):
            if len(library_configs.by_label(named)) < len(set(named)):
                raise UsageError("Two config files have one name, and so would their cases.")

        folders = filter(None, [paths.DS_CONFIGS, project.ds_config_folder])
        found = [file for folder in folders for file in sorted(folder.glob("[!.]*.json"))]
        # A broken file that is only lying in the folder stops its own cases, and no others.
        deepspeed = {
            label: library_configs.deepspeed_or_problem(file)
            for label, file in library_configs.by_label(found).items()
        }
        for label, file in library_configs.by_label(options.ds_configs).items():
            deepspeed[label] = library_configs.deepspeed(file)
        accelerate = library_configs.by_label(options.accelerate_configs)
        model = options.model and user_model.locate(options.model, shrunk=True)
        dataset, steps = options.dataset or project.dataset, options.steps or project.steps

        # Each becomes a constant of `harness.settings`.
        self.values: dict[str, Any] = {
            "ranks": options.ranks or default_ranks,
            "nodes": nodes,
            "seed": options.seed,
            "adapt": options.adapt,
            "ops": str(paths.cache() / "ops"),
            "ds_configs": deepspeed,
            "accelerate_configs": {k: library_configs.accelerate(f) for k, f in accelerate.items()},
            "model": model and str(model),
            "layers": options.layers,
            "tiny": options.tiny,
            "dataset": dataset and str(_require_data(dataset)),
            "axes": project.axes,
            **({"steps": steps} if steps else {}),
        }
        self._options = options
        self._training_run = paths.digest(_contents(dataset), steps, project.axes)

    def fetch_weights(self) -> None:
        """Make sure that the user's model has its weights, unless it is to be shrunk."""
        options = self._options
        if options.model and not (options.layers or options.tiny):
            self.values["model"] = str(user_model.locate(options.model, shrunk=False))

    def fingerprint(self, case: CaseInfo) -> str:
        """Return a digest of the settings that the case reads."""
        deepspeed, accelerate = self.values["ds_configs"], self.values["accelerate_configs"]
        if not case.declared:
            return paths.digest(self._common, deepspeed, accelerate, self._training_run)
        return paths.digest(
            self._common,
            [deepspeed.get(label) for label in case.reads.ds_configs],
            [accelerate.get(label) for label in case.reads.accelerate_configs],
            case.reads.training_run and self._training_run,
        )

    @functools.cached_property
    def _common(self) -> str:
        """A digest of the settings that every case reads."""
        model = self.values["model"] and user_model.identity(Path(self.values["model"]))
        names = ("seed", "adapt", "layers", "tiny", "nodes")
        return paths.digest(model, [self.values[name] for name in names])


def _contents(dataset: Path | None) -> list[str]:
    if dataset is None:
        return []
    return [files.content(f) for f in sorted([dataset, *dataset.rglob("*")]) if f.is_file()]


def _require_data(path: Path) -> Path:
    saved = any((path / name).is_file() for name in ("state.json", "dataset_dict.json"))
    if not saved and not (path.is_file() and path.suffix.lower() in _DATA_FILES):
        raise UsageError(
            f"The data set {path} must be a folder from save_to_disk(), or a file that exists and "
            f"ends in {', '.join(_DATA_FILES)}."
        )
    return path.resolve()
