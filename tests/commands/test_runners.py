"""Runners as clusters have them: a torch of their own, no network, an older driver."""

import io
import json
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from support import toy
from support.index import wheel
from support.tool import PYTHON

RUN = ["--python", PYTHON, "--run", "python -c 'import lib; exit(lib.VALUE)'"]
HOUSE = ["--wheelhouse", "my wheels"]


@pytest.fixture
def host(tool, index, tmp_path):
    """A vendor's Python. The index has since lost its torch, and gained a newer one."""
    code = "import helper\ndef main(): print('launched')"
    index.add("torch", "2.6.0a0+nv", code, requires=["helper"], scripts="torchrun = torch:main")
    index.add("helper", "1.0")
    index.add("bystander", "1.0")
    for arguments in (
        ["venv", "--python", sys.executable],
        ["pip", "install", "torch", "bystander"],
    ):
        where = [tmp_path / "host"] if "venv" in arguments else ["--python", tmp_path / "host"]
        subprocess.run([find_uv_bin(), *arguments, *where], env=tool.env, check=True)
    del index.pages["torch"], index.pages["helper"]
    index.add("torch", "3.0")
    return ["--host-torch", tmp_path / "host" / "bin" / "python"]


def test_the_hosts_torch_is_used_and_nothing_else_of_the_hosts(tool, index, host):
    index.series("lib", [0, 0, 1], requires=["torch>=2"])
    script = "torchrun && ! python -c 'import bystander' && " + RUN[-1]
    run = tool("bisect", "lib", "1.0", "1.2", *host, "--run", script)
    assert run.findings == [("lib", "regression", "1.1", "1.2")]
    assert {probe["versions"]["torch"] for probe in run.report["probes"]} == {"2.6.0a0+nv"}
    assert "torch==" not in run.report["findings"][0]["reproduce"]


def test_the_hosts_torch_meets_a_range_also_offline(tool, index, host):
    index.series("lib", [0, 0])
    for name, lines in [("old.txt", "torch\nlib==1.0"), ("new.txt", "torch>=2\nlib==1.1")]:
        tool.write(name, lines)
        assert tool("prefetch", "check", "--from", name, *host, *HOUSE, *RUN).code == 0
    manifest = json.loads((tool.folder / "my wheels/wheelhouse.json").read_text())
    manifest["releases"].pop("torch", None)
    tool.write("my wheels/wheelhouse.json", json.dumps(manifest))
    index.status = 503
    job = [*host, *HOUSE, "--run", "python -c 'import torch, lib'"]
    assert tool("check", "--from", "new.txt", *job).code == 0
    run = tool("compare", "old.txt", "new.txt", *job)
    assert [probe["versions"]["torch"] for probe in run.report["probes"][:2]] == ["2.6.0a0+nv"] * 2


def test_what_conflicts_with_the_host_is_refused(tool, host):
    for arguments, message in [
        (["torch==3.0", *host], "holds torch at 2.6.0a0+nv"),
        (["--python", "3.99", *host], f"is for Python {PYTHON}"),
        (["--host-torch", "no-such-python"], "Cannot run 'no-such-python'"),
        (["--host-torch", sys.executable], "torch is not installed"),
    ]:
        run = tool("check", *arguments, "--run", "true")
        assert (run.code, message in run.stderr) == (2, True)


def test_a_long_range_is_narrowed_offline_in_two_trips(tool, index):
    index.series("lib", [0, 0, 0, 1, 1, 1, 1, 1, 1])
    index.add("lib", "1.2.1", "VALUE = 0", "2024-02-03", build="")

    def trip(*ends, most):
        index.status = 200
        assert tool("prefetch", "bisect", "lib", *ends, "--most", most, *HOUSE, *RUN).code == 0
        index.status = 503
        return tool("bisect", "lib", *ends, *HOUSE, *RUN)

    first = trip("1.0", "1.8", most=3)
    assert first.report["findings"][0]["untested"] == ["1.1", "1.2", "1.2.1"]
    assert "prefetch and bisect lib 1.0 1.3" in first.stdout
    second = trip("1.0", "1.3", most=9)
    assert second.findings == [("lib", "regression", "1.2.1", "1.3")]
    assert second.report["findings"][0]["untested"] == []


def test_a_wheelhouse_gives_each_date_its_own_stack(tool, index):
    index.series("dep", [0, 1])
    index.series("lib", [0, 0], requires=["dep"])
    tool.write("version_matrix.toml", "[cells.both]\nversions.lib = ['1.0', '1.1']")
    assert tool("prefetch", "matrix", *HOUSE, *RUN).code == 0
    index.status = 503
    run = tool("matrix", *HOUSE, *RUN)
    assert [probe["versions"]["dep"] for probe in run.report["probes"]] == ["1.0", "1.1"]


def test_cases_that_a_wheelhouse_cannot_serve_are_skipped_with_a_note(tool, index):
    index.series("lib", [1])
    cases = toy.install(tool)
    assert tool("prefetch", "check", "lib==1.0", *HOUSE, "--python", PYTHON, *cases).code == 0
    tool.write("mine/later.py", toy.CHECK.replace('("lib",)', '("lib", "trl")'))
    run = tool("check", "lib==1.0", *HOUSE, "--python", PYTHON, "-k", "toy or later")
    assert {case: result["outcome"] for case, result in run.by_case.items()} == {
        "toy[a]": "pass",
        "toy[b]": "pass",
        "later[a]": "skip",
        "later[b]": "skip",
    }
    assert "The wheelhouse has no trl" in run.stdout + run.stderr


def test_the_hosts_torch_is_not_prefetched(tool, index, host):
    index.series("lib", [0], requires=["torch"])
    assert tool("prefetch", "check", "lib==1.0", *host, *HOUSE, *RUN).code == 0
    wheels = sorted(wheel.name.split("-")[0] for wheel in tool.folder.glob("my wheels/*.whl"))
    index.status = 503
    assert (wheels, tool("check", "lib==1.0", *host, *HOUSE, *RUN).code) == (
        ["lib", "setuptools"],
        0,
    )


@pytest.mark.parametrize("manifest", [None, "{", json.dumps({"format": 99, "index": ""})])
def test_a_folder_that_is_no_wheelhouse_is_named(tool, manifest):
    if manifest:
        tool.write("my wheels/wheelhouse.json", manifest)
    run = tool("check", *HOUSE, *RUN)
    assert (run.code, "my wheels" in run.stderr) == (2, True)


def test_an_override_overrules_a_pin(tool, index):
    index.series("dep", [0, 0, 0])
    index.series("lib", [0], requires=["dep<1.1"])
    assert tool("check", "lib==1.0", "--with", "dep==1.2", *RUN).code == 3
    run = tool("check", "lib==1.0", "--override", "dep==1.2", *RUN)
    assert (run.code, run.report["probes"][0]["versions"]["dep"]) == (0, "1.2")


def test_without_a_gpu_kernels_are_skips_and_that_is_no_success(tool, index):
    index.series("lib", [1])
    tool.write("mine/toy.py", toy.CHECK.replace("    needs =", "    kernels = True\n    needs ="))
    tool.write("version_matrix.toml", "checks = ['mine']")
    run = tool("check", "-k", "toy")
    assert (run.code, {result["message"] for result in run.results}) == (3, {"needs a GPU"})
    refused = tool("check", "--device", "cuda")
    assert (refused.code, "none is visible" in refused.stderr) == (2, True)


def test_jobs_run_side_by_side(tool, index):
    """Each case waits for the other to start."""
    meet = f"""
import pathlib, time
class Meeting(dict):
    def get(self, name, default):
        folder = pathlib.Path({str(tool.folder)!r})
        (folder / f"{{name}}.here").touch()
        while len(list(folder.glob("*.here"))) < 2:
            time.sleep(0.05)
        return 1
VALUE = Meeting()"""
    index.add("lib", "1.0", meet)
    tool.write("mine/toy.py", toy.CHECK)
    tool.write("version_matrix.toml", "checks = ['mine']")
    assert tool("check", "-k", "toy", "--jobs", "2", "--timeout", "30").code == 0


def test_the_hosts_packages_are_the_same_for_every_run(tmp_path):
    """A set of extras has another order in each process."""
    extras = {f"extra{number}": f"part{number}" for number in range(8)}
    requires = {
        "torch": [f"toolkit[{','.join(extras)}]"],
        "toolkit": [f"{part}; extra == '{extra}'" for extra, part in extras.items()],
        **{part: [] for part in extras.values()},
    }
    for name, own in requires.items():
        built = wheel(name, "1.0", {f"{name}/__init__.py": ""}, own)
        zipfile.ZipFile(io.BytesIO(built)).extractall(tmp_path / "site")
    code = "from driftbisect.packages.host_torch import *; print(inspect(sys.executable).folder)"
    env = {"PYTHONPATH": str(tmp_path / "site"), "DRIFTBISECT_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", f"import sys; {code}"]
    seeds = [{**env, "PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output(command, env=variables) for variables in seeds}) == 1
