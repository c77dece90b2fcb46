"""A check's failure is put down to the right party: the library, the check or the machine."""

import pytest

from support import toy
from support.tool import PYTHON

LIBRARY = """
import functools

def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return function(*args, **kwargs)
    return wrapper

class Engine:
    def __getattr__(self, name): raise AttributeError(f"'Engine' object has no attribute '{name}'")
    @traced
    def step(self): return None

def refuse(): raise ValueError("stage 4 is not supported")
def removed(): raise ValueError("the option has been removed")
def unwritten(): raise NotImplementedError
def compare(): return 1 > None
def format(): return "%y" % 1
def misuse(): return Engine().step(fast=True)
def lose_gpu(): raise RuntimeError("CUDA error: unknown error. It is not supported")
def overrun(): raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""
CHECK = """
from dataclasses import dataclass
from harness import Case, Skip, grid, trace
from harness.failures import refusal_is_a_skip

CALLS = {
    "no_function": "lib.newer()",
    "no_method": "lib.Engine().newer()",
    "no_argument": "lib.Engine().step(fast=True)",
    "no_module": "__import__('lib.newer')",
    "refused": "lib.refuse()",
    "removed": "lib.removed()",
    "unwritten": "lib.unwritten()",
    "compares": "lib.compare()",
    "formats": "lib.format()",
    "misuses": "lib.misuse()",
    "overruns": "lib.overrun()",
    "gets_none": "lib.Engine().step().loss",
    "adds_none": "lib.Engine().step() + 1",
    "own_call": "trace.of(1)",
    "own_name": "trace.off",
    "gpu": "lib.lose_gpu()",
}

@dataclass(frozen=True)
class Toy(Case):
    call: str
    where: str = "subject"
    ranks = 2
    needs = ("lib",)

    def run(self, where):
        import lib
        if where == self.where:
            with refusal_is_a_skip():
                eval(compile(CALLS[self.call], __file__, "eval"))
        return trace.of(value=1)

    def plain(self, precision, device):
        return self.run("plain")

    def subject(self, rank, device):
        if self.where == "beside_a_skip" and rank == 0:
            raise Skip("not active")
        return self.run("beside_a_skip" if self.where == "beside_a_skip" else "subject")

FULL = [
    *grid(Toy, call=CALLS),
    *grid(Toy, call=["compares", "no_function", "gpu"], where=["plain"]),
    Toy("compares", "beside_a_skip"),
]
"""


@pytest.fixture
def check(tool, index):
    index.add("lib", "1.0", LIBRARY)
    index.add("lib", "1.1", "raise OSError('no such op')", "2024-02-01")
    toy.install(tool, CHECK)
    return lambda cases, pin="lib==1.0": tool("check", pin, "--python", PYTHON, "-k", cases)


def test_only_an_explained_error_is_a_skip(check):
    run = check("toy and not gpu")
    assert run.code == 1
    assert {case: r["signature"] or r["outcome"] for case, r in run.by_case.items()} == {
        "toy[no_function]": "skip",
        "toy[no_method]": "skip",
        "toy[no_argument]": "skip",
        "toy[no_module]": "skip",
        "toy[refused]": "skip",
        "toy[removed]": "skip",
        "toy[unwritten]": "skip",
        "toy[no_function,plain]": "skip",
        "toy[compares]": "TypeError in lib:compare",
        "toy[formats]": "ValueError in lib:format",
        "toy[misuses]": "TypeError in lib:wrapper",
        "toy[overruns]": "RuntimeError in lib:overrun",
        "toy[gets_none]": "AttributeError in the check",
        "toy[adds_none]": "TypeError in the check",
        "toy[own_call]": "TypeError in the check",
        "toy[own_name]": "AttributeError in the check",
        "toy[compares,plain]": "TypeError in lib:compare, in the plain run",
        "toy[compares,beside_a_skip]": "TypeError in lib:compare",
    }
    assert {result["cause"] for result in run.results} == {None}


def test_a_package_with_no_folder_fails_on_import(check):
    (result,) = check("toy[refused]", "lib==1.1").results
    assert (result["signature"], result["cause"]) == ("OSError on import", "import")


@pytest.mark.parametrize("case", ["toy[gpu]", "toy[gpu,plain]"])
def test_a_lost_gpu_ends_the_run_and_is_not_stored(check, case):
    for _ in range(2):
        run = check(case)
        assert (run.code, run.results) == (3, [])
        assert "CUDA error: unknown error" in run.stderr
