"""Gathers what the harness is told before it reads any check: the user's choices and files."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from driftbisect.model import case_id
from driftbisect.util import files, paths
from driftbisect.util.errors import UsageError
from driftbisect.workloads.checks import user_model
from driftbisect.workloads.checks.library_configs import Config, Reader, label_of
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.selection import ListedCase

_DATA_FILES = (".txt", ".csv", ".json", ".jsonl", ".parquet")


@dataclass(frozen=True)
class ProjectChecks:
    """What the matrix file adds to the bundled checks."""

    # The folders with the user's own checks, and the one that holds the matrix file.
    folders: Sequence[str] = ()
    home: Path | None = None
    # For whole training runs: the data, the length, and the Trainer arguments to try.
    dataset: Path | None = None
    steps: int | None = None
    axes: Mapping[str, Any] = field(default_factory=dict)


class Settings:
    def __init__(
        self,
        options: CheckOptions,
        project: ProjectChecks,
        default_ranks: int,
        blamed: tuple[str, Path] | None = None,
    ) -> None:
        """`blamed` is a library and a config file of its, in place of those in the options."""
        if (options.layers or options.tiny) and not options.model:
            if options.layers:
                raise UsageError("--layers shrinks a model of yours, so it needs --model.")
            raise UsageError(
                "--tiny shrinks a model or a job of yours, so it needs --model or --run."
            )
        nodes = options.nodes or 1
        if options.ranks and options.ranks % nodes:
            raise UsageError(f"--ranks {options.ranks} cannot be spread evenly over {nodes} nodes.")

        reader = Reader(project.folders)
        named = [blamed] if blamed else _named_files(options, reader)
        self.named_files = {label_of(file) for _, file in named}
        self._configs = _configs(reader, named, project.home)
        own = [config for config in self._configs if config.label in self.named_files]
        # The libraries that the named files show to be in use.
        self.libraries = {name for config in own for name in config.libraries}
        self.bundled_files = [file for _, file in reader.in_folders(paths.DATA)]
        bundled = {file.name for file in self.bundled_files}
        self._most_like = {
            c.label: c.most_like for c in self._configs if c.most_like and c.label not in bundled
        }
        by_library: dict[str, dict[str, Any]] = {}
        for config in self._configs:
            by_library.setdefault(config.library, {})[config.label] = config.contents
        model = options.model and user_model.locate(options.model, shrunk=True)
        dataset, steps = options.dataset or project.dataset, options.steps or project.steps

        # Each becomes a constant of `harness.settings`.
        self.values: dict[str, Any] = {
            "ranks": options.ranks or default_ranks,
            "nodes": nodes,
            "seed": options.seed,
            "adapt": options.adapt,
            "ops": str(paths.cache() / "ops"),
            "configs": by_library,
            "model": model and str(model),
            "layers": options.layers,
            "tiny": options.tiny,
            "dataset": dataset and str(_require_data(dataset)),
            "axes": project.axes,
            **({"steps": steps} if steps else {}),
        }
        self._options = options
        self._training_run = paths.digest(_contents(dataset), steps, project.axes)

    def fetch_weights(self, memory_bytes: int) -> None:
        """Make sure that the user's model has its weights, unless it is to be shrunk."""
        options = self._options
        if options.model and not (options.layers or options.tiny):
            self.values["model"] = str(user_model.locate(options.model, False, memory_bytes))

    def bundled_case(self, case: str) -> str | None:
        """For a case of the user's config file, return that of the bundled file most like it."""
        for label in self._most_like.keys() & case_id.labels(case):
            return case.replace(label, self._most_like[label])
        return None

    def fingerprint(self, case: ListedCase) -> str:
        """Return a digest of the settings that the case reads."""
        configs = [c for c in self._configs if c.label in case.configs or not case.declared]
        return paths.digest(
            self._common,
            [(config.library, config.label, config.contents) for config in configs],
            (case.training_run or not case.declared) and self._training_run,
        )

    @functools.cached_property
    def _common(self) -> str:
        """A digest of the settings that every case reads."""
        model = self.values["model"] and user_model.identity(Path(self.values["model"]))
        names = ("seed", "adapt", "layers", "tiny", "nodes")
        return paths.digest(model, [self.values[name] for name in names])


def _named_files(options: CheckOptions, reader: Reader) -> list[tuple[str, Path]]:
    """Return the config files that the options name, each with its library."""
    named = [("deepspeed", file) for file in options.ds_configs]
    named += [("accelerate", file) for file in options.accelerate_configs]
    named += [(reader.require_library_of(file), file) for file in options.library_configs]
    if len({(name, label_of(file)) for name, file in named}) < len(set(named)):
        raise UsageError("Two config files have one name, and so would their cases.")
    return named


def _configs(reader: Reader, named: list[tuple[str, Path]], home: Path | None) -> list[Config]:
    """Return the bundled files, those beside the matrix file and the named ones.

    Of two with one name, the later counts.
    """
    # The bundled files are written as the checks take them, which saves starting the harness.
    bundled = [reader.parse(*found) for found in reader.in_folders(paths.DATA)]
    lying = reader.in_folders(home) if home else []
    own = reader.read([*lying, *named])
    # A broken file that is only lying in a folder stops its own cases, and no others.
    for config in own[len(lying) :]:
        config.require_usable()
    return list({(config.library, config.label): config for config in [*bundled, *own]}.values())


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
