"""A run of the user's command proves that it imported the stack's packages."""

import os
import sys
from pathlib import Path

import pytest

from driftbisect.environments.environment import NotTheStack

OTHER_PYTHON = Path(sys.executable).resolve()


def test_a_result_has_the_version_and_place_of_what_was_imported(job):
    result = job("python -c 'import lib, importlib.util as u; u.find_spec(\"datasets\")'")
    assert (list(result.imported), result.warnings) == (["lib"], [])
    assert result.imported["lib"].version == "1.0"
    assert result.imported["lib"].place.startswith("environments/one/lib/python3")


@pytest.mark.parametrize(
    ("copy", "line"),
    [
        ("lib.py", "python -c 'import lib'"),
        ("lib.py", "python -m lib"),
        ("../checkout/lib/__init__.py", "PYTHONPATH=../checkout python -c 'import lib'"),
        ("third/lib.py", "python -I -c 'import sys; sys.path.insert(0, \"third\"); import lib'"),
        ("lib.py", "python -c 'import os; os.system(\"python -m lib\")'"),
        ("lib.py", f"python -c pass; {OTHER_PYTHON} -c 'import lib'"),
    ],
)
def test_a_second_copy_is_refused_and_named(job, copy, line):
    job.write(copy, "")
    with pytest.raises(NotTheStack, match=copy.removeprefix("../")):
        job(line)


def test_a_copy_in_the_wheel_of_the_users_project_is_refused(job):
    job.install("mine", "0.1", {"lib/__init__.py": ""})
    with pytest.raises(NotTheStack, match="not from lib==1"):
        job("python -c 'import lib'")


def test_a_module_that_hides_a_package_not_under_test_is_only_noted(job):
    job.write("datasets.py", "")
    result = job("python -c 'import lib, datasets'")
    assert (result.outcome, list(result.imported)) == ("pass", ["lib"])
    assert result.warnings[0].endswith("datasets.py, so the stack's datasets was not tested.")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{OTHER_PYTHON} -c pass", "never the stack's Python"),
        ("python -m pip install lib==2.0; python -c 'import lib'", "started pip"),
    ],
)
def test_a_run_that_goes_around_the_stack_is_refused(job, line, cause):
    with pytest.raises(NotTheStack, match=cause):
        job(line)


def test_a_job_that_is_no_python_program_is_judged_by_its_exit_code(job):
    result = job("test -e .")
    assert (result.outcome, result.ran, len(result.warnings)) == ("pass", {}, 1)


def test_another_python_may_run_a_tool_beside_the_job(job):
    job.write("tool.py", "try: import lib\nexcept ImportError: pass")
    result = job(f"{OTHER_PYTHON} tool.py && python -c 'import lib'")
    assert (result.outcome, result.warnings) == ("pass", [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("python -c 'import datasets'", "never imported lib"),
        ("test -e . || python job.py", "never started the stack's Python"),
        ("true || torchrun train", "never started the stack's Python"),
        (
            "python job.py & until test -e up; do sleep 0.01; done; python -c 'import lib'",
            "`python job.py` was still running",
        ),
        (
            f"python -c 'import lib'; {OTHER_PYTHON} elsewhere/train.py",
            "ran elsewhere/train.py in a Python that is not the stack's",
        ),
    ],
)
def test_a_pass_that_says_nothing_about_the_stack_is_not_judged(job, line, reason):
    job.write("job.py", "import lib, time; open('up', 'w'); time.sleep(60)")
    job.write("elsewhere/train.py", "import lib")
    job.write("elsewhere/lib.py", "")
    result = job(line)
    assert (result.outcome, reason in result.message) == ("skip", True)


def test_a_server_beside_the_job_may_be_left_running(job):
    serves = "s = socket.create_server(('127.0.0.1', 0)); open('up', 'w'); s.accept()"
    job.write("server.py", f"import socket; {serves}")
    result = job("python server.py & until test -e up; do sleep 0.01; done; python -c 'import lib'")
    assert (result.outcome, result.warnings) == ("pass", [])


def test_the_users_sitecustomize_still_runs(job):
    job.write("custom/sitecustomize.py", "print('customized')")
    assert job("PYTHONPATH=$PYTHONPATH:custom python -c 'import lib'").log == "customized\n"


def test_half_a_file_of_bytecode_is_replaced(job):
    os.utime(job.site / "lib" / "__init__.py", (0, 0))
    file = Path(job("python -c 'import lib; print(lib.__cached__)'").log.strip())
    file.write_bytes(file.read_bytes()[:20])
    assert job("python -c 'import lib'").outcome == "pass"


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("echo 'VALUE = 2' > lib/__init__.py", "lib/__init__.py"),
        ("rm -r datasets", "datasets/__init__.py"),
        ("touch new.pth", "new.pth"),
        ("mkdir new; touch new/__init__.py", "new/__init__.py"),
    ],
)
def test_a_change_to_the_environment_is_noticed_and_stays_in_it(job, edit, named):
    Path("in uv's cache").hardlink_to(job.site / "lib" / "__init__.py")
    job(f'cd "$VIRTUAL_ENV"/lib/*/site-packages; {edit}')
    with pytest.raises(NotTheStack, match=named):
        job.environment.require_unchanged()
    assert Path("in uv's cache").read_text() == "VALUE = 1"


def test_code_that_a_library_generates_in_its_own_folder_is_cleared_away(job):
    job('python -c \'import lib; open(lib.__path__[0] + "/tables.py", "w")\'')
    job.environment.require_unchanged()
    assert not (job.site / "lib" / "tables.py").exists()


def test_ops_that_a_job_compiles_are_kept_apart_by_gpu_architecture(job, monkeypatch):
    folders = []
    for architectures in ("9.0", "8.0", "9.0"):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", architectures)
        folders.append(job.environment.variables()["TORCH_EXTENSIONS_DIR"])
    assert folders[0] == folders[2] != folders[1]
