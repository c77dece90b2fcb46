"""Runs the tutorial's commands as they are written, and looks for the output that it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.slow]

TOP = Path(__file__).parents[2]
AUTHOR = {"NAME": "Test", "EMAIL": "test@example.invalid"}


def test_the_tutorial_does_what_it_says(tmp_path):
    shutil.copytree(TOP / "examples", tmp_path / "clone" / "examples")
    blocks = re.findall(
        r"^```(sh)?\n(.*?)^```", (TOP / "docs/tutorial.md").read_text(), re.M | re.S
    )
    script = "".join(f"{code}echo ended with $?\n" for is_code, code in blocks if is_code)
    variables = {
        f"GIT_{who}_{key}": value
        for who in ("AUTHOR", "COMMITTER")
        for key, value in AUTHOR.items()
    }
    variables |= {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": "",
    }
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=tmp_path / "clone",
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    )
    print(done.stdout)

    steps = re.findall(r"(.*?)^ended with (\d+)\n", done.stdout, re.M | re.S)
    assert [int(code) for _, code in steps] == [0, 0, 0, 1, 1, 0]
    outputs = (output for output, _ in steps)
    for is_code, text in blocks:
        if is_code:
            output = next(outputs)
        else:
            pieces = [re.escape(piece.strip()) for piece in re.split(r"\.\.\.|\n", text)]
            assert re.search(".*".join(filter(None, pieces)), output, re.S), text
