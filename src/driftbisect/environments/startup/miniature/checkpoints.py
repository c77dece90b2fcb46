"""Makes the tiny checkpoints that stand in for pretrained models and adapters.

The first stack to need one saves it, and the others load it, as they would a published one. A
process of its own does the saving, which no seed, sharding or tracer of the job's can reach.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .reporting import refuse

FOLDER = Path(os.environ["DRIFTBISECT_CHECKPOINTS"])
# The program that saves gets none of these, except for what it needs to find its code.
_OF_THE_JOB = ("DRIFTBISECT_", "ACCELERATE_", "FSDP_", "RANK", "LOCAL_RANK", "WORLD_SIZE")
_KEPT = re.compile(r"DRIFTBISECT_(HOOK|BYTECODE|HARNESS|TINY)")

Fields = dict[str, Any]


def of_a_model(cls: type, published: Fields, fields: Fields, generation: Path | None) -> Path:
    """Return a folder with a model that the job loads as a `cls`.

    `published` is its real config.json, which every stack reads alike, and `fields` the shrunk one.
    """
    # The other keys say where a config was found.
    published, fields = (
        {k: v for k, v in one.items() if k[0] != "_"} for one in (published, fields)
    )
    files = {
        "config.json": json.dumps(fields, indent=2),
        "generation_config.json": generation.read_text("utf-8") if generation else "",
    }
    identity = [published, files["generation_config.json"], fields.get("sliding_window")]
    return _folder(identity, {"fields": fields, "class": _importable(cls)}, files)


def of_an_adapter(base: Any, adapter: Any) -> Path:
    """Return a folder with an adapter of this config, for a model like this one."""
    with tempfile.TemporaryDirectory() as folder:
        adapter.save_pretrained(folder)
        config = json.loads(Path(folder, "adapter_config.json").read_bytes())
    fields = {**base.config.to_dict(), "architectures": None}
    fields.pop("quantization_config", None)
    # Other releases write other keys into both configs, and must still find this folder.
    sets = [sorted(config.get(name) or ()) for name in ("target_modules", "modules_to_save")]
    shapes = [config.get(name) for name in ("peft_type", "r", "layers_to_transform", "use_dora")]
    identity = [base.name_or_path, fields.get("vocab_size"), sets, list(filter(None, shapes))]
    return _folder(
        identity, {"fields": fields, "class": _importable(type(base)), "adapter": config}, {}
    )


def _importable(cls: type) -> tuple[str, str]:
    """Return the module and name of the class, or else of its nearest base outside the script."""
    return next((c.__module__, c.__name__) for c in cls.__mro__ if c.__module__ != "__main__")


def _folder(identity: object, request: Fields, files: dict[str, str]) -> Path:
    folder = FOLDER / hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()[:24]
    FOLDER.mkdir(parents=True, exist_ok=True)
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
        if _KEPT.fullmatch(name) or not name.startswith(_OF_THE_JOB)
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
