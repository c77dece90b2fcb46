"""A run says which of the watched packages ran in it, on each Python that is installed."""

import json
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from driftbisect.environments.recording import Recording
from driftbisect.packages import uv
from support.job import Job
from support.tool import PYTHON

LIB = """
import atexit, os
def work(*arguments): return 1
def is_available(): return work()
def get_version(): return work()
def __getattr__(name): raise AttributeError(work())
work()
atexit.register(work)
os.register_at_fork(after_in_child=work)
"""
EXTENSION = """
#include <Python.h>
static PyObject *work(PyObject *self, PyObject *none) { Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"work", work, METH_NOARGS}, {"version", work, METH_NOARGS}, {0}};
static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"builtins.Thing", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT, slots};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddObject(module, "Thing", PyType_FromSpec(&spec));
    return module;
}
"""


def compile_library(source):
    flags = ["-shared", "-fPIC", "-DPy_LIMITED_API=0x03090000", "-I", sysconfig.get_path("include")]
    subprocess.run(["gcc", *flags, "-xc", "-", "-o", "out.so"], input=source.encode(), check=True)
    return Path("out.so").read_bytes()


# The oldest Python, this one, and the first with sys.monitoring.
@pytest.fixture(params=dict.fromkeys(["3.9", PYTHON, "3.12"]))
def job(request, job):
    if request.param not in uv.pythons():
        pytest.skip(f"Python {request.param} is not installed")
    job = Job(job.environment.root.with_name("two"), uv.pythons()[request.param])
    job.install("work", "1", {"work/__init__.py": LIB})
    return job


def watch(job, *names):
    variant = replace(job.environment.variant, watched=frozenset(names), subjects=frozenset())
    job.environment = replace(job.environment, variant=variant, manifests={})


def ran(job, script, *watched):
    watch(job, *watched or ["work"])
    job.write("job.py", script)
    result = job("python job.py")
    assert result.outcome == "pass"
    return [name for name, has_run in result.ran.items() if has_run]


def test_imports_questions_and_handlers_do_not_count(job):
    job.install("user", "1", {"user.py": "import work; work.work()"})
    script = """
import multiprocessing, work, user
work.is_available(), work.get_version(), hasattr(work, "anything")
multiprocessing.Process(target=print).start()
"""
    assert ran(job, script) == []


def test_a_call_counts_in_any_thread_or_process(job):
    ways = {
        "thread": "threading.Thread(target=thread.work).start()",
        "pool": "with multiprocessing.Pool(1) as workers: workers.apply(pool.work)",
        "child": "os.system('python -c \"import child; child.work()\"')",
        "killed": "if not os.fork(): killed.work(); os.kill(os.getpid(), 9)\nos.wait()",
        "imported": "import mine",
        "last": "last.is_available(); last.work()",
    }
    for name in [*ways, "idle"]:
        job.install(name, "1", {f"{name}.py": "def work(): ...\ndef is_available(): ..."})
    job.write("mine.py", "import imported; imported.work()")
    imports = f"import multiprocessing, os, threading, idle, {', '.join(ways)}"
    assert ran(job, "\n".join([imports, *ways.values()]), *ways, "idle") == sorted(ways)


def test_namespace_and_editable_packages_are_told_apart(job, tmp_path):
    for name in "ab":
        job.install(name, "1", {f"space/{name}.py": LIB})
    job.write(tmp_path / "fork" / "forked.py", LIB)
    origin = {"url": (tmp_path / "fork").as_uri(), "dir_info": {"editable": True}}
    files = {"c.pth": f"{tmp_path}/fork", "c-1.dist-info/direct_url.json": json.dumps(origin)}
    job.install("c", "1", files)
    script = "import forked, space.a, space.b; space.b.work(); forked.work()"
    assert ran(job, script, "a", "b", "c") == ["b", "c"]


def test_compiled_functions_and_methods_count(job):
    job.install("fast", "1", {"fast.abi3.so": compile_library(EXTENSION)})
    assert ran(job, "import fast; fast.version(); len([])", "fast") == []
    assert ran(job, "from fast import work; work()", "fast") == ["fast"]
    assert ran(job, "import fast; fast.Thing().work()", "fast") == ["fast"]


def test_a_loaded_library_counts_only_on_a_gpu(job, tmp_path):
    library = compile_library("int one(void) { return 1; }")
    job.install("blas", "1", {"blas/__init__.py": "", "blas/libblas.so.1": library})
    watch(job, "blas")
    script = f"import blas, ctypes; ctypes.CDLL('{job.site}/blas/libblas.so.1')"
    for gpus in ("", "0"):
        recording = Recording(job.environment, tmp_path)
        variables = {"DRIFTBISECT_CASE": "case", "CUDA_VISIBLE_DEVICES": gpus}
        subprocess.run(
            [job.environment.python, "-c", script], env=recording.variables() | variables
        )
        assert recording.ran("case") == {"blas": bool(gpus)}


def test_the_job_keeps_its_locals_its_profiler_and_its_debugger(job):
    script = """
import cProfile, sys, work

def settings(self, rate):
    found = locals()
    found.pop("self")
    return sorted(found)

assert settings(0, 1) == ["rate"]
lines = []
def debugger(frame, event, value):
    lines.append(event)
    return debugger
with cProfile.Profile() as profile:
    sys.settrace(debugger)
    import lib
    settings(0, 1)
    sys.settrace(None)
assert "line" in lines and "settings" in str(profile.getstats())
import datasets
work.work()
assert sys.getprofile() is None
"""
    assert ran(job, script) == ["work"]


def test_nothing_is_watched_while_torchs_profiler_starts(job):
    script = """
import sys, work

def is_watched():
    return bool(sys.monitoring.get_events(4) if hasattr(sys, "monitoring") else sys.getprofile())

def _start_trace():
    return is_watched()

assert [is_watched(), _start_trace(), is_watched()] == [True, False, True]
work.work()
assert not is_watched()
"""
    assert ran(job, script) == ["work"]


def test_a_process_that_runs_several_cases_credits_each(job, tmp_path):
    watch(job, "work", "lib")
    script = """
import lib, sys, work
coverage = sys.modules["_driftbisect_startup.coverage"]
for case, ignored, calls in [("a", [], 2), ("b", [], 0), ("c", ["work"], 1), ("d", [], 1)]:
    coverage.measure(case, ignored)
    for _ in range(calls):
        work.work()
    coverage.measure(None)
"""
    recording = Recording(job.environment, tmp_path)
    subprocess.run([job.environment.python, "-c", script], env=recording.variables(), check=True)
    assert [case for case in "abcd" if recording.ran(case)["work"]] == ["a", "d"]
