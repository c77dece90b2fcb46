"""A finding of a check gets a stand-alone script, if that shows the finding when it is run."""

import subprocess
import sys

from driftbisect.model.result import Result
from driftbisect.util import paths
from harness.runner import catalogue
from harness.script import write
from support import toy
from support.scripts import one_of_each_class, script_of

LIBRARY = """
import os
from harness.libraries import Library

def needed():
    os.environ["ADAPTED"] = "1"
    return True

def not_needed():
    return False

LIBRARY = Library(
    "lib",
    modules=("lib",),
    cpu_import_adapters=(needed, not_needed),
    start_rank=lambda case: os.environ.update(STARTED="1"),
)
"""


def test_a_script_starts_a_library_of_the_users_as_the_harness_does(tool, index):
    index.series("lib", [1, 2])
    prepared = "import os; os.environ['ADAPTED'], os.environ['STARTED']; from lib import"
    options = toy.install(tool, toy.CHECK.replace("from lib import", prepared))
    tool.write("mine/libraries/lib/library.toml", "")
    tool.write("mine/libraries/lib/__init__.py", LIBRARY)
    run = tool("bisect", "lib", "1.0", "1.1", *options)
    script = (run.out / run.report["findings"][0]["script"]).read_text()
    assert '"lib==1.1"' in script and "not_needed" not in script


def test_a_check_that_needs_a_path_of_the_users_has_no_script(tool, index):
    index.series("lib", [1, 2])
    reading = f"value=int(open({str(tool.write('expected.txt', '1'))!r}).read()))"
    options = toy.install(tool, toy.CHECK.replace("value=1)", reading))
    (finding,) = tool("bisect", "lib", "1.0", "1.1", *options).report["findings"]
    assert finding["script"] is None


def test_the_scripts_of_the_bundled_checks_define_what_they_use(tmp_path):
    by_check = {case.partition("[")[0]: case for case in one_of_each_class()}
    for check, case in by_check.items():
        script = script_of(Result(case=case, outcome="mismatch"))
        assert "***" not in script and "driftbisect" not in script, case
        (tmp_path / f"{check}.py").write_text(script)
    rules = ["--isolated", "--no-cache", "--select=F821,F823"]
    subprocess.run([sys.executable, "-m", "ruff", "check", *rules, tmp_path], check=True)


def test_writing_a_script_neither_reads_nor_writes_the_files_of_its_case(tmp_path, monkeypatch):
    case = catalogue.load([paths.CHECKS / "saving.py"])["saving[to_fp32,stage2,fp32,ranks2]"].case
    monkeypatch.chdir(tmp_path)
    assert "read(EXPORTED" in write(case, [], "cpu", hangs=False)
    assert list(tmp_path.iterdir()) == []
