"""A finding's reproduce command installs the same stack and fails again."""

import shlex
import subprocess

import pytest

from support import toy
from support.index import wheel
from support.tool import PYTHON

RUN = ["--run", "python -c 'import lib; assert lib.VALUE == 1'"]


def reproduced(tool, search):
    """Run the command of the search's only finding, and check that it shows the same failure."""
    (finding,) = search.report["findings"]
    words = shlex.split(finding["reproduce"])
    start = words.index("driftbisect")
    tool.env |= dict(assignment.split("=", 1) for assignment in words[:start])
    again = tool(*words[start + 1 :])
    (probe,) = again.report["probes"]
    assert {"python": probe["python"], **probe["versions"]} == finding["stack_after"]
    assert (again.code, list(again.by_case)) == (1, finding["cases"][:1])
    return finding["reproduce"]


def test_a_package_that_only_the_last_release_holds_back_is_pinned(tool, index):
    index.series("dep", [0, 0])
    index.series("idle", [0])
    for minor, (value, dep) in enumerate([(1, "dep"), (2, "dep"), (2, "dep<1.1")]):
        date = f"2024-03-0{minor + 1}"
        index.add("lib", f"1.{minor}", f"VALUE = {value}", date, requires=[dep, "idle"])
    command = reproduced(tool, tool("bisect", "lib", "1.0", "1.2", *RUN))
    assert command.startswith("driftbisect check lib==1.1 dep==1.0 --as-of")


def test_the_matrix_file_that_names_a_check_is_named(tool, index):
    index.series("lib", [1, 2])
    tool.write("réglages/mine/toy.py", toy.CHECK)
    tool.write("réglages/my matrix.toml", 'checks = ["mine"]')
    options = ["-k", "toy", "--config", "réglages/my matrix.toml"]
    reproduced(tool, tool("bisect", "lib", "1.0", "1.1", *options))


@pytest.mark.parametrize("line", ["-f ./wheels\nlib=={}", "./wheels/lib-{}-py3-none-any.whl"])
def test_wheels_that_only_the_blamed_files_name_are_found(tool, line):
    (tool.folder / "wheels").mkdir()
    for name, version, value in [("good.txt", "1.0", 1), ("bad.txt", "1.1", 2)]:
        content = wheel("lib", version, {"lib/__init__.py": f"VALUE = {value}"})
        (tool.folder / f"wheels/lib-{version}-py3-none-any.whl").write_bytes(content)
        tool.write(name, line.format(version))
    reproduced(tool, tool("blame", "good.txt", "bad.txt", *RUN))


def test_a_wheel_that_a_blamed_file_names_by_its_address_is_found(tool, index):
    index.series("lib", [1, 2])
    tool.write("good.txt", "lib==1.0")
    tool.write("bad.txt", f"lib @ {index.url}/files/lib-1.1-py3-none-any.whl")
    reproduced(tool, tool("blame", "good.txt", "bad.txt", *RUN))


def test_between_two_dates_the_pins_of_the_users_file_do_not_come_back(tool, index):
    index.add("dep", "1.0", date="2024-01-01")
    index.add("dep", "2.0", date="2024-06-01")
    index.add("late", "1.0", date="2024-01-01")
    index.add("late", "2.0", date="2024-07-01")
    index.series("lib", [1, 2], requires=["dep"])
    tool.write("requirements.txt", "lib==1.0\nlate==2.0")
    search = tool("blame", "2024-02-01", "2024-02-02", "--from", "requirements.txt", *RUN)
    reproduced(tool, search)


def test_the_users_file_stands_for_its_packages(tool, index):
    index.series("dep", [0, 0])
    index.series("lib", [1, 2], requires=["dep"])
    tool.write("my requirements.txt", "lib==1.0\ndep==1.0")
    search = tool("bisect", "lib", "1.0", "1.1", "--from", "my requirements.txt", *RUN)
    assert "dep" not in reproduced(tool, search)


def test_a_move_that_a_new_package_causes_is_shown_by_comparing_two_stacks(tool, index):
    index.series("lib", [1])
    index.series("plugin", [1])
    tool.write("good.txt", "lib==1.0")
    tool.write("bad.txt", "lib==1.0\nplugin==1.0")
    has_plugin = "bool(importlib.util.find_spec('plugin'))"
    tool.write("job.py", f"import importlib.util, lib; print('loss:', 1 + {has_plugin})")
    search = tool("blame", "good.txt", "bad.txt", "--run", "python job.py", "--metric", "loss")
    (finding,) = search.report["findings"]
    program = shlex.join(tool.program)
    script = finding["reproduce"].replace("driftbisect", program, 1)
    again = subprocess.run(["bash", "-c", script], cwd=tool.folder, env=tool.env, check=False)
    (difference,) = search.report["differences"]  # the second run has replaced the report
    assert (again.returncode, difference["kind"]) == (1, "moved")
    assert {"python": PYTHON, **search.report["probes"][-1]["versions"]} == finding["stack_after"]


def test_a_date_stands_for_the_packages_that_a_lock_file_has_as_of_one_day(tool, index):
    names = [f"dep{number}" for number in range(9)]
    for name in names:
        index.add(name, "1.0", date="2023-01-01")
        index.add(name, "2.0", date="2024-01-01")
        index.add(name, "3.0", date="2024-01-20")
    index.add("lib", "0.9", date="2023-01-01", requires=names)
    index.series("lib", [1, 2], requires=names)
    others = ["dep0==1.0", *(f"{name}==2.0" for name in names[1:])]
    tool.write("good.txt", "\n".join(["lib==1.0", *others]))
    tool.write("bad.txt", "\n".join(["lib==1.1", *others]))
    command = reproduced(tool, tool("compare", "good.txt", "bad.txt", *RUN))
    assert command.startswith("driftbisect check lib==1.1 dep0==1.0 --as-of 2024-01-01T")
