"""The default cells, with the list of known bugs, on a real release."""

import pytest

from driftbisect.util import paths

pytestmark = pytest.mark.real
LISTED = "zero[stage0,fp16,adamw,accum4,ranks2]"
# A check file whose import makes every engine take steps that are three times too large.
FAULT = """
from dataclasses import dataclass
from harness import Case, engines, trace

def start(*arguments, start=engines.start):
    engine, optimizer = start(*arguments)
    optimizer.param_groups[0]["lr"] *= 3
    return engine, optimizer

engines.start = start

@dataclass(frozen=True)
class Planted(Case):
    def plain(self, precision, device):
        return trace.of(value=1)

    subject = plain

FULL = [Planted()]
"""


@pytest.mark.slow
def test_a_default_cell_is_green_with_a_known_bug_and_red_with_a_fault_in_the_same_case(real):
    run = real("matrix", "spring-2024", "--device=cpu", "-k", LISTED)
    assert run.code == 0 and "KNOWN BUG stage0-fp16-adam-step-at-start" in run.stdout
    real.write("version_matrix.toml", paths.MATRIX.read_text())
    assert real("check", "deepspeed==0.14.1", "--device=cpu", "-k", LISTED).code == 1

    real.write("mine/planted.py", FAULT)
    real.write("version_matrix.toml", f"checks = ['mine']\n{paths.MATRIX.read_text()}")
    run = real("matrix", "spring-2024", "--device=cpu", "-k", f"{LISTED} or planted[]")
    assert run.code == 1 and run.by_case[LISTED]["signature"] == "weights off"
    assert "known to fail with an error of" in run.stdout and not run.report["advisories"]
