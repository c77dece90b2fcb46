"""A stand-alone script computes what its check does, whatever way the check is written in."""

import subprocess
import sys
import textwrap

import pytest

from driftbisect.workloads.checks import harness_process

CHECK = """\
from dataclasses import dataclass
from harness import Case, Skip, settings, trace
{top}

@dataclass(frozen=True)
class Mine(Case):
    way: object = None
    ranks: int = 1
    needs = ()

    def plain(self, precision, device):
        return trace.of(number=6)

    def subject(self, rank, device):
        return trace.of(number={number})

    def spare(self):
        return 6

FULL = [Mine({fields})]
"""


@pytest.fixture
def write(tmp_path):
    def write(number, top="", fields="", labels="", settings=None, **helpers):
        folder = tmp_path / "checks"
        folder.mkdir()
        check = CHECK.format(top=textwrap.dedent(top), number=number, fields=fields)
        for name, text in {"mine": check, **helpers}.items():
            (folder / f"{name}.py").write_text(textwrap.dedent(text))
        script = {"case": f"mine[{labels}]", "adapters": [], "device": "cpu", "hangs": False}
        request = {"folders": [str(folder)], "files": [str(folder / "mine.py")], "script": script}
        return harness_process.ask_without_a_stack({"settings": settings or {}, **request})

    return write


def run(answer, folder):
    (folder / "alone.py").write_text(answer["program"])
    command = [sys.executable, "-I", "alone.py"]
    variables = {"TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


WAYS = {
    "names that clash": {
        "top": """
        import _a
        from _b import value as other, compare
        from json import loads
        def value():
            a_value = _a.value()
            return a_value * other() * compare() * loads("1") * _a.one()
        """,
        "number": "value()",
        "_a": """
        from ast import literal_eval as loads
        def value(): return 2
        one = lambda: loads("1")
        """,
        "_b": "def value(): return 3\ndef compare(): return 1",
    },
    "imports of every kind": {
        "top": """
        from _a import *
        try:
            import no_such_module as fast
        except ImportError:
            import math as fast
        def value():
            from _b import three
            import os.path
            return fast.floor(two * three) + len(os.path.basename(""))
        """,
        "number": "value()",
        "_a": "two = 2.1",
        "_b": "three = 3",
    },
    "globals that change": {
        "top": """
        import os
        os.environ["ONE"] = "1"
        TABLE, count = {}, 0
        TABLE["a"] = 1
        for key in "bc":
            TABLE.update({key: 1})
        def register(function):
            TABLE[function.__name__] = function()
        @register
        def d():
            return 1
        def value():
            global count
            count += int(os.environ["ONE"])
            return sum(TABLE.values()) + count + 1
        if __name__ == "__main__":
            raise SystemExit(9)
        """,
        "number": "value()",
    },
    "a field that holds objects": {
        "top": """
        import enum
        class Size(enum.Enum):
            LARGE = 3
        @dataclass(frozen=True)
        class Times:
            by: tuple
            def __format__(self, _):
                return "s"
        """,
        "fields": "Times((2, Size.LARGE, float('inf')))",
        "labels": "ways",
        "number": "min(self.way.by[0] * self.way.by[1].value, self.way.by[2])",
    },
    "a method that is chosen by name": {
        "number": "getattr(self, 'spa' + self.way)()",
        "fields": "'re'",
        "labels": "re",
    },
    "a constant that a later function needs": {
        "top": """
        def make():
            return Box(SIDE).area
        SIDE = 2
        class Box:
            SIDE = 3
            def __init__(self, side, other=SIDE):
                self.area = side * other * SIDE // 2
        AREAS = [make() for SIDE in [SIDE]]
        """,
        "number": "AREAS[0]",
    },
    "settings": {
        "number": "settings.SEED + settings.RANKS",
        "settings": {"seed": 4},
        "fields": "ranks=2",
        "labels": "ranks2",
    },
}


@pytest.mark.parametrize("way", WAYS)
def test_a_script_computes_what_the_check_does(write, tmp_path, way):
    done = run(write(**WAYS[way]), tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["OK"]), done.stderr


@pytest.mark.parametrize(
    ("number", "code", "printed"),
    [
        ("6 + rank", 1, "WRONG: number off on rank 1"),
        ("6 // (1 - rank)", 1, "ZeroDivisionError"),
        ("os.abort()", 1, "SIGABRT"),
        ("skip()", 2, "SKIP: not here"),
    ],
)
def test_a_script_says_how_it_failed(write, tmp_path, number, code, printed):
    top = "import os\ndef skip(): raise Skip('not here')"
    done = run(write(number, top, "ranks=2", "ranks2"), tmp_path)
    assert done.returncode == code and printed in done.stdout + done.stderr


def test_a_script_starts_with_the_case_and_leaves_out_what_that_does_not_reach(write):
    program = write("6", "def unrelated(): pass", "ranks=2", "ranks2")["program"]
    assert (
        program.index("Mine(ranks=2)") < program.index("class Mine") < program.index("class Trace")
    )
    assert not any(word in program for word in ("unrelated", "spare", "FULL", "harness"))


def test_a_script_has_only_the_public_part_of_its_own_config_file(write):
    ours = {"stage": 6, "device": "nvme", "nvme_path": "/mnt/acme", "wandb": {"team": "acme"}}
    settings = {"configs": {"deepspeed": {"ours.json": ours, "acme.json": {}}}}
    program = write(
        "settings.DS_CONFIGS[self.way]['stage']", "", "'ours.json'", "ours.json", settings
    )["program"]
    assert "'stage': 6, 'device': 'nvme'" in program and "acme" not in program


@pytest.mark.parametrize(
    ("number", "reason"), [("len(settings.MODEL)", "user's model"), ("len(__file__)", "__file__")]
)
def test_a_case_that_needs_the_users_files_has_no_script(write, number, reason):
    assert reason in write(number, settings={"model": "/models/ours"})["why_not"]
