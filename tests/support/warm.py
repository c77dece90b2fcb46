"""Runs the planted unruly cases in warm processes, and in fresh ones."""

import json
import subprocess
import tempfile
from pathlib import Path

from driftbisect.environments.environment import with_bytecode
from driftbisect.util.paths import CHECKS

FILE = Path(__file__).parents[1] / "real" / "planted" / "unruly.py"
DEEDS = ["patch", "compiled_setting", "bad_index", "die", "hang"]
CASES = [f"unruly[stage2,fp32,sgd,accum1,ranks2,{x}]" for d in DEEDS for x in (d, f"after_{d}")]


def verdicts(python, warm, gpus=(), timeout=10):
    """Return each case's outcome and error, in order."""
    request = {
        "settings": {},
        "folders": [],
        "files": [str(FILE)],
        "cases": CASES,
        "warm": CASES if warm else [],
        "device": "cuda" if gpus else "cpu",
        "gpus": list(gpus),
        "jobs": 1,
        "timeout": timeout,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "request.json").write_text(json.dumps(request))
        variables = with_bytecode() | {"PYTHONPATH": str(CHECKS), "TMPDIR": folder}
        command = [python, "-m", "harness", "request.json"]
        answers = subprocess.check_output(command, env=variables, cwd=folder).splitlines()
    return [(answer["outcome"], answer["error"]) for answer in map(json.loads, answers)]
