"""Switches off experiment trackers and pushes to the hub, so that the job goes on without them.

Whatever else sends data is stopped by `uploads.py`.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from .. import events
from ..patching import Function, after_import, wrap, wrap_on_import
from .stopping import folder

_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}
# By module, the classes whose `push_to_hub` asks the hub something before it uploads.
_PUSHERS = {
    "transformers.utils.hub": "PushToHubMixin",
    "transformers.trainer": "Trainer",
    "datasets.arrow_dataset": "Dataset",
    "datasets.dataset_dict": "DatasetDict",
    "huggingface_hub.hub_mixin": "ModelHubMixin",
}
_WRITES_TO_THE_HUB = (
    *("create_branch", "create_commit", "create_tag"),
    *("upload_file", "upload_folder", "upload_large_folder"),
)


def switch_off() -> None:
    # Set here, they win over those of the job's shell script.
    os.environ.update(_VARIABLES, MLFLOW_TRACKING_URI=(folder() / "mlruns").as_uri())
    after_import("wandb", _switch_off_wandb)
    after_import("mlflow.tracking._tracking_service.utils", _keep_mlflow_local)
    after_import("huggingface_hub.hf_api", _switch_off_the_hub)
    wrap_on_import("huggingface_hub._login", "login", _nothing)
    after_import("huggingface_hub.repocard", _ask_for_no_model_card)
    for module, owner in _PUSHERS.items():
        wrap_on_import(module, f"{owner}.push_to_hub", _push_nothing)


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _report(name: str) -> None:
    """A job in miniature lists this among its alterations."""
    events.add("altered", "output", name, "on", "off", "")


def _push_nothing(*_: Any, **__: Any) -> None:
    _report("pushing to the hub")


def _switch_off_wandb(wandb: Any) -> None:
    """A mode in the job's own code would win over the variable, and compiled code then uploads."""

    def init(usual: Function, *arguments: Any, **options: Any) -> Any:
        _report("W&B")
        return usual(*arguments, **{**options, "mode": "disabled"})

    wrap(wandb, "init", init)
    wrap(wandb, "login", lambda *_, **__: True)


def _keep_mlflow_local(tracking: Any) -> None:
    local = (folder() / "mlruns").as_uri()
    tracking.set_tracking_uri(local)
    wrap(tracking, "set_tracking_uri", lambda *_, **__: _report("MLflow's server"))
    wrap(tracking, "_resolve_tracking_uri", lambda *_, **__: local)


def _ask_for_no_model_card(repocard: Any) -> None:
    """Before transformers pushes a model, it looks for the card that the repository has."""

    def load(usual: Function, cls: type, repo_id_or_path: Any, *rest: Any, **options: Any) -> Any:
        if cls is repocard.ModelCard and not Path(repo_id_or_path).exists():
            raise sys.modules["huggingface_hub.utils"].EntryNotFoundError("no request was sent")
        return usual(cls, repo_id_or_path, *rest, **options)

    wrap(repocard.RepoCard, "load", load)


def _switch_off_the_hub(hf_api: Any) -> None:
    def create_repo(_: Function, api: Any, repo_id: str, **__: Any) -> Any:
        owner = "" if "/" in repo_id else "nobody/"
        return hf_api.RepoUrl(f"{api.endpoint}/{owner}{repo_id}", endpoint=api.endpoint)

    def write(_: Function, api: Any, *__: Any, run_as_future: bool = False, **___: Any) -> Any:
        _push_nothing()
        return api.run_as_future(_nothing) if run_as_future else None

    for name, stand_in in {
        "create_repo": create_repo,
        **dict.fromkeys(_WRITES_TO_THE_HUB, write),
    }.items():
        wrap(hf_api.HfApi, name, stand_in)
        if hasattr(hf_api, name):
            setattr(hf_api, name, getattr(hf_api.api, name))
