"""Gathers what the harness is told before it reads any check: the user's choices and files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from driftbisect.model import case_id
from driftbisect.util import files, paths
from driftbisect.util.errors import UsageError
from driftbisect.workloads.checks import library_configs, user_model
from driftbisect.workloads.checks.options import CheckOptions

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
        if options.layers and not options.model:
            raise UsageError("--layers shrinks a model of yours, so it needs --model.")
        for named in (options.ds_configs, options.accelerate_configs):
            if len(library_configs.by_label(named)) < len(set(named)):
                raise UsageError("Two config files have one name, and so would their cases.")

        folders = filter(None, [paths.DS_CONFIGS, project.ds_config_folder])
        found = [file for folder in folders for file in sorted(folder.glob("[!.]*.json"))]
        deepspeed = library_configs.by_label([*found, *options.ds_configs])
        accelerate = library_configs.by_label(options.accelerate_configs)
        model = options.model and user_model.locate(options.model, shrunk=bool(options.layers))
        dataset, steps = options.dataset or project.dataset, options.steps or project.steps

        # Each becomes a constant of `harness.settings`.
        self.values: dict[str, Any] = {
            "ranks": options.ranks or default_ranks,
            "seed": options.seed,
            "adapt": options.adapt,
            "ops": str(paths.cache() / "ops"),
            "ds_configs": {k: library_configs.deepspeed(f) for k, f in deepspeed.items()},
            "accelerate_configs": {k: library_configs.accelerate(f) for k, f in accelerate.items()},
            "model": model and str(model),
            "layers": options.layers,
            "dataset": dataset and str(_require_data(dataset)),
            "axes": project.axes,
            **({"steps": steps} if steps else {}),
        }
        self._named = library_configs.by_label([*options.ds_configs, *options.accelerate_configs])
        model_files = model and user_model.identity(model)
        self._common = paths.digest(options.seed, options.adapt, model_files, options.layers)
        self._training_run = paths.digest(_contents(dataset), steps, project.axes)

    def fingerprint(self, case: str) -> str:
        """Return a digest of the settings that the case reads."""
        if case.startswith("convergence["):
            return paths.digest(self._common, self._training_run, self.values["ds_configs"])
        configs = self.values["ds_configs"] | self.values["accelerate_configs"]
        return paths.digest(self._common, configs.get(case_id.labels(case)[1]))

    def is_from_named_file(self, case: str) -> bool:
        """Return whether the case is built from a config file that the user named."""
        return case_id.labels(case)[1] in self._named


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
