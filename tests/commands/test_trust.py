"""Environments and stored results stand for what a new run would find, or they are not used."""

import signal
from pathlib import Path

import pytest

from support.index import wheel
from support.tool import eventually

CHECK = ["check", "lib==1.0", "--rerun", "--run", "python -c 'import lib; assert lib.VALUE == 1'"]
WHEEL = "kernels-1.0-py3-none-any.whl"
PROJECT = """
project = { name = "kernels", version = "1.0" }
build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
"""
BUILDS_FOR_ONE_GPU = f"""
import os, shutil, zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(shutil.copy({WHEEL!r}, folder), "a") as wheel:
        wheel.writestr("kernels.py", "GPU = %r" % os.environ["TORCH_CUDA_ARCH_LIST"])
    return {WHEEL!r}
"""


@pytest.fixture
def cache(tool):
    return Path(tool.env["DRIFTBISECT_CACHE"])


@pytest.mark.parametrize("lost", ["driftbisect-manifest.json", "lib/*/*/lib/__init__.py"])
def test_an_environment_that_has_lost_a_file_is_built_anew(tool, index, cache, lost):
    index.series("lib", [1])
    tool(*CHECK)
    (module,) = cache.glob("environments/*/lib/*/*/lib/__init__.py")
    files = list(cache.glob(f"environments/*/{lost}"))
    for file in files:
        file.unlink()
    run = tool(*CHECK)
    assert (run.code, {file.exists() for file in files}) == (0, {True})
    imported = run.report["probes"][0]["imported"]
    assert imported == {"lib": {"version": "1.0", "place": str(module.relative_to(cache))}}


def test_a_job_that_edits_its_environment_gets_no_answer_and_harms_no_other(tool, index):
    index.series("lib", [1])
    edit = 'python -c \'import lib; open(lib.__file__, "w").write("VALUE = 2")\''
    run = tool("check", "lib==1.0", "--run", edit)
    assert (run.code, run.results, "lib/__init__.py" in run.stderr) == (3, [], True)
    assert tool(*CHECK).code == 0


def test_an_extension_is_built_again_for_another_gpu(tool):
    project = {"pyproject.toml": PROJECT, "backend.py": BUILDS_FOR_ONE_GPU}
    for name, text in project.items():
        tool.write(f"kernels/{name}", text)
    (tool.folder / "kernels" / WHEEL).write_bytes(wheel("kernels", "1.0", {}))
    tool.write("requirements.txt", "./kernels")
    tool.write(
        "job.py", "import kernels, os; assert kernels.GPU == os.environ['TORCH_CUDA_ARCH_LIST']"
    )
    runs = []
    for architectures in ("9.0", "8.0", "9.0"):
        tool.env["TORCH_CUDA_ARCH_LIST"] = architectures
        runs.append(
            tool("check", "--from", "requirements.txt", "--rerun", "--run", "python job.py")
        )
    assert [(run.code, "Building" in run.stderr) for run in runs] == [
        (0, True),
        (0, True),
        (0, False),
    ]


def test_a_jobs_results_serve_only_to_resume_an_interrupted_search(tool, index, tmp_path):
    index.series("lib", [0, 1])
    waits = f"touch {tmp_path}/waiting; until test -e {tmp_path}/go; do sleep 0.05; done"
    tool.write("job.sh", f"python -c 'import lib; exit(lib.VALUE)' || {{ {waits}; }}")
    bisect = ["bisect", "lib", "1.0", "1.1", "--run", "sh job.sh"]
    process = tool.start(*bisect)
    eventually((tmp_path / "waiting").exists)
    process.send_signal(signal.SIGINT)
    assert tool.finish(process).code == 3
    (tmp_path / "go").touch()
    resumed = tool(*bisect)
    assert [result["cached"] for result in resumed.results] == [True, False]
    assert "resumed an interrupted" in resumed.stdout
    assert [result["cached"] for result in tool(*bisect).results] == [False, False]


def test_a_baseline_is_measured_anew_by_each_command(tool, index):
    index.series("lib", [1, 1])
    tool.write("job.py", "import lib; print('loss=1.5')")
    bisect = ["bisect", "lib", "1.0", "1.1", "--run", "python job.py", "--metric", "loss"]
    tool(*bisect)
    baselines = [probe for probe in tool(*bisect).report["probes"] if probe["baseline"]]
    assert [probe["results"][0]["cached"] for probe in baselines] == [False] * 3
