"""Makes the tiny checkpoints that stand in for pretrained models and adapters.

The first stack to need one saves it, and the others load it, as they would a published one. A
process of its own does the saving, which no seed, sharding or tracer of the job's can reach.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .reporting import refuse

# These say where a config came from, or how it is run, and not what the model is.
_INCIDENTAL = ("_commit_hash", "_name_or_path", "transformers_version", "_attn_implementation")
_KEPT_VARIABLES = (
    "DRIFTBISECT_HOOK",
    "DRIFTBISECT_BYTECODE",
    "DRIFTBISECT_HARNESS",
    "DRIFTBISECT_TINY",
)
_OF_A_RANK = ("DRIFTBISECT_", "ACCELERATE_", "FSDP_", "RANK", "LOCAL_RANK", "WORLD_SIZE")


def of_a_model(cls: type, fields: dict[str, Any], generation: str | None) -> Path:
    """Return a folder with the model of this config.json, which the job loads as a `cls`."""
    fields = {name: value for name, value in fields.items() if name not in _INCIDENTAL}
    files = {"config.json": json.dumps(fields, indent=2), "generation_config.json": generation}
    return _folder(files, {"fields": fields, "class": _importable(cls)})


def of_an_adapter(base: Any, adapter: Any) -> Path:
    """Return a folder with an adapter of this config, for a model like this one."""
    with tempfile.TemporaryDirectory() as folder:
        adapter.save_pretrained(folder)
        config = Path(folder, "adapter_config.json").read_text("utf-8")
    fields = {**base.config.to_dict(), "architectures": None}
    fields.pop("quantization_config", None)
    request = {"fields": fields, "class": _importable(type(base)), "adapter": json.loads(config)}
    # Other releases write other keys into both configs, and must still find this folder.
    targets = (
        adapter.target_modules
        if isinstance(adapter.target_modules, str)
        else sorted(adapter.target_modules or ())
    )
    identity = [
        base.name_or_path,
        base.config.to_dict().get("vocab_size"),
        adapter.peft_type,
        getattr(adapter, "r", None),
        targets,
        sorted(getattr(adapter, "modules_to_save", None) or ()),
    ]
    return _folder({}, request, identity)


def _importable(cls: type) -> tuple[str, str]:
    """Return the module and name of the class, or else of its nearest base outside the script."""
    return next((c.__module__, c.__name__) for c in cls.__mro__ if c.__module__ != "__main__")


def _folder(files: dict[str, str | None], request: dict[str, Any], identity: object = None) -> Path:
    digest = hashlib.sha256(json.dumps(identity or files, default=str).encode()).hexdigest()
    folder = Path(os.environ["DRIFTBISECT_CHECKPOINTS"], digest[:24])
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            _save_apart({**request, "folder": str(unfinished), "path": sys.path})
            # Saving has spelled them in this stack's way, and added its defaults.
            for name, text in files.items():
                (unfinished / name).unlink(missing_ok=True)
                if text:
                    (unfinished / name).write_text(text, "utf-8")
            unfinished.rename(folder)
    return folder


def _save_apart(request: dict[str, Any]) -> None:
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_VARIABLES or not name.startswith(_OF_A_RANK)
    }
    variables |= {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    code = f"from {__package__} import save_checkpoint; save_checkpoint.main()"
    done = subprocess.run(
        [sys.executable, "-c", code],
        input=json.dumps(request, default=str),
        env=variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        print(done.stderr, file=sys.stderr, flush=True)
        cause = done.stderr.strip().rpartition("\n")[2]
        refuse(f"a {request['fields'].get('model_type')} model cannot be built small: {cause}")
