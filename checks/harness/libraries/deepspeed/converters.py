"""Runs DeepSpeed's two scripts that convert a checkpoint, as their command lines do."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from ...cases import Skip
from ...stack import deepspeed


def to_fp32(checkpoints: str, folder: str, *options: str) -> None:
    """Write the whole model's weights into the folder, with the script beside the checkpoints."""
    script = Path(checkpoints, "zero_to_fp32.py")
    Path(folder).mkdir()
    takes_a_file = b'"output_file"' in script.read_bytes()
    _run(script, checkpoints, f"{folder}/pytorch_model.bin" if takes_a_file else folder, *options)


def to_universal(checkpoints: str) -> None:
    """Add a universal checkpoint, made from the latest one."""
    latest = Path(checkpoints, Path(checkpoints, "latest").read_text())
    _run(
        Path(deepspeed.__file__).with_name("checkpoint") / "ds_to_universal.py",
        f"--input_folder={latest}",
        f"--output_folder={latest}_universal",
        "--num_extract_workers=1",
        "--num_merge_workers=1",
        "--inject_missing_state",  # which only Megatron's own scripts save
    )


def _run(script: Path, *arguments: str) -> None:
    if not script.exists():
        raise Skip(f"this release has no {script.name}")
    for option in (word.partition("=")[0] for word in arguments if word.startswith("--")):
        if option not in script.read_text("utf-8"):
            raise Skip(f"this release's {script.name} has no {option}")
    sys.argv = [str(script), *arguments]
    runpy.run_path(str(script), run_name="__main__")
