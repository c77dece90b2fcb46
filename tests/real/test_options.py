"""Each option of the libraries is set by a check, or is listed with the reason why it is not."""

import ast
import json
import shlex

import pytest
import tomli

from driftbisect.util.paths import CHECKS
from support.stack import RECENT

pytestmark = [pytest.mark.real, pytest.mark.slow]

DEEPSPEED = """harness/ds_config harness/libraries/deepspeed/* harness/libraries/accelerate/setups
accumulation hybrid moe optimizers pipeline_stages resume saving schedules sequence_parallel
tensor_parallel zero"""
ACCELERATE = "harness/libraries/accelerate/* accelerator dataloader fsdp saving schedules"
# The files in which a name counts as an option of each class.
FILES = {
    "DeepSpeedConfig": DEEPSPEED,
    "zero_optimization": DEEPSPEED,
    "Accelerator": ACCELERATE,
    "DataLoaderConfiguration": "dataloader",
    "TrainingArguments": "harness/libraries/transformers/* evaluation fsdp schedules trainer",
    "IterableDataset": "harness/libraries/datasets/streams stream",
    "SFTConfig": "harness/libraries/trl/examples packing sft",
    "DPOConfig": "dpo",
    "GRPOConfig": "grpo",
}
LIST_OPTIONS = f"""
import json, sys
sys.path.insert(0, {str(CHECKS)!r})
from harness.__main__ import options
libraries = ["deepspeed", "accelerate", "transformers", "datasets", "trl"]
listed = {{owner: names for name in libraries for owner, names in options(name).items()}}
with open(sys.argv[1], "w") as file:
    json.dump(listed, file)
"""


def names_in(node, owner):
    """Return the names that this piece of code sets or, for a stream, the method that it calls."""
    if owner == "IterableDataset":
        is_method_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        return [node.func.attr] if is_method_call else []
    if isinstance(node, ast.keyword):
        return [node.arg]
    if isinstance(node, ast.Dict):
        return [key.value for key in node.keys if isinstance(key, ast.Constant)]
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return [node.slice.value] if isinstance(node.slice, ast.Constant) else []
    return []


def set_by_checks(owner):
    files = [file for pattern in FILES[owner].split() for file in CHECKS.glob(f"{pattern}.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    return {name for node in nodes for name in names_in(node, owner)}


def test_each_option_is_covered_or_has_a_reason(real):
    script, listing = real.write("list_options.py", LIST_OPTIONS), real.folder / "options.json"
    assert (
        real("check", *RECENT, "--run", shlex.join(["python", str(script), str(listing)])).code == 0
    )
    options = json.loads(listing.read_text())
    assert options.keys() == FILES.keys()

    reasons = tomli.loads((CHECKS / "uncovered_options.toml").read_text())
    for owner, names in options.items():
        explained = {name for group in reasons.get(owner, {}).values() for name in group.split()}
        assert set(names) - set_by_checks(owner) - explained == set(), f"{owner}: in neither"
        assert explained - set(names) == set(), f"{owner}: listed, but no option"
