"""`check`, and the harness on checks that need no torch."""

import pytest

from support import toy
from support.tool import PYTHON, alive

CHECK = """
import os, subprocess, time
from dataclasses import dataclass
from harness import Case, Skip, grid, trace

@dataclass(frozen=True)
class Toy(Case):
    how: str
    ranks: int = 2
    needs = ("lib",)

    def plain(self, precision, device):
        return trace.of(value=1.0)

    def subject(self, rank, device):
        import lib
        return trace.of(value=getattr(self, self.how)(rank, lib))

    def right(self, rank, lib): return lib.VALUE
    def wrong(self, rank, lib): return 1.0 + rank
    def raises(self, rank, lib): return lib.divide(rank) if rank == 0 else time.sleep(600)
    def dies(self, rank, lib): return os.abort() if rank else 1.0
    def unfit(self, rank, lib): return lib.renamed()
    def inactive(self, rank, lib): raise Skip("the feature was off")
    def leaks(self, rank, lib): lib.VALUE += 1; return 1.0
    def hangs(self, rank, lib):
        print("child", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        time.sleep(600)

FULL = grid(Toy, how="leaks right wrong raises dies unfit inactive hangs".split())
"""


@pytest.fixture
def check(tool, index):
    index.add("lib", "1.0", "VALUE = 1.0\ndef divide(n): return 1 / n")
    toy.install(tool, CHECK)
    return lambda *options: tool("check", "lib==1.0", "--python", PYTHON, *options)


def test_each_outcome_has_its_signature(check):
    run = check("-k", "toy and not hangs")
    assert run.code == 1
    assert {case: (r["outcome"], r["signature"]) for case, r in run.by_case.items()} == {
        "toy[leaks]": ("pass", ""),
        "toy[right]": ("pass", ""),
        "toy[wrong]": ("mismatch", "value off"),
        "toy[raises]": ("crash", "ZeroDivisionError in lib:divide"),
        "toy[dies]": ("crash", "SIGABRT"),
        "toy[unfit]": ("skip", ""),
        "toy[inactive]": ("skip", ""),
    }


def test_a_hung_case_shows_where_and_leaves_no_process(check):
    run = check("-k", "toy[hangs]", "--timeout", "2")
    (result,) = run.results
    log = (run.out / result["log_file"]).read_text()
    assert (run.code, result["outcome"]) == (1, "hang")
    assert "rank 1 is stuck at" in log and "in hangs" in log
    children = [line.split()[1] for line in log.splitlines() if line.startswith("child")]
    assert children and not any(map(alive, children))


def test_a_run_of_skips_is_no_answer(check):
    assert check("-k", "toy[inactive]").code == 3


def test_a_check_that_cannot_load_is_bad_input(check, tool):
    tool.write("mine/broken.py", "import torch")
    run = check()
    assert run.code == 2
    assert "broken.py: ModuleNotFoundError" in run.stderr


def test_a_bisect_reports_lost_coverage_and_no_finding(check, tool, index):
    index.add("lib", "0.9", "VALUE = 1.0\ndef renamed(): return 1.0")
    run = tool("bisect", "lib", "0.9", "1.0", "--python", PYTHON, "-k", "toy[right] or unfit")
    assert (run.code, run.findings) == (0, [])
    assert "Lost coverage: 1 case ran at lib 0.9 but not at lib 1.0" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "dep"),
    [
        (["lib==1.1"], "1.1"),
        (["lib<1.3"], "1.2"),
        (["lib==1.3", "--as-of", "2024-02-01"], "1.0"),
        (["--with", "lib"], "1.4"),
    ],
)
def test_unpinned_packages_are_as_of_the_newest_pin(tool, index, arguments, dep):
    index.series("dep", range(5))
    index.series("lib", range(4), requires=["dep"])
    run = tool("check", *arguments, "--run", "python -c 'import dep, lib, setuptools'")
    assert (run.code, run.report["probes"][0]["versions"]["dep"]) == (0, dep)


def test_the_stack_is_isolated_from_the_tools_own_packages(tool):
    assert tool("check", "--run", "python -c 'import click'").code == 1


def test_a_job_that_does_not_import_a_pin_passes_a_check_and_not_a_cell(tool, index):
    index.series("lib", [1])
    run = tool("check", "lib==1.0", "--run", "python -c pass")
    assert (run.code, "never imported lib" in run.stdout) == (0, True)
    tool.write("version_matrix.toml", '[cells.a]\npins = ["lib==1.0"]\nrun = "python -c pass"')
    assert tool("matrix").code == 3
