import os

import pytest

from driftbisect.environments.startup.gpus import confine
from driftbisect.machine import gpus, hardware
from driftbisect.machine.gpus import Gpu
from driftbisect.model.stack import Recipe, Stack
from driftbisect.stacks import cuda_support

TABLE = """0, GPU-aaaa, NVIDIA H100 80GB HBM3, 580.178.04, 9.0, 81000, Disabled
1, GPU-bbbb, NVIDIA H100 80GB HBM3, 580.178.04, 9.0, 900, Disabled
2, GPU-cccc, NVIDIA GB10, 580.178.04, 12.1, [N/A], [N/A]"""


@pytest.mark.parametrize(
    ("setting", "found"),
    [
        (None, [("0", False), ("1", True), ("2", False)]),
        ("2, 0", [("2", False), ("0", False)]),
        ("GPU-bb", [("1", True)]),
        ("GPU-cccc,GPU-aaaa", [("2", False), ("0", False)]),
        ("0,7,2", [("0", False)]),
        ("0,", [("0", False)]),
        ("MIG-dddd,MIG-eeee", [("MIG-dddd", False)]),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(setting, found):
    assert [(gpu.address, gpu.busy) for gpu in gpus.parse(TABLE, setting)] == found


def test_two_gpus_of_a_kind_share_their_results():
    one, other, _ = gpus.parse(TABLE, None)
    assert repr(one) == repr(other)


def test_many_ranks_follow_the_machine():
    assert [hardware.many_ranks(count) for count in (1, 2, 3, 4, 7, 8, 16)] == [2, 2, 2, 4, 4, 8, 8]


@pytest.mark.parametrize(
    ("runtime", "capability", "driver", "too_new"),
    [("13.0.96", 9.0, 12, True), ("13.0.96", 7.0, 13, True), ("12.1.105", 10.0, 13, False)],
)
def test_a_torch_that_the_machine_cannot_run_is_its_limit(runtime, capability, driver, too_new):
    machine = hardware.Hardware("cuda", "", "", [Gpu("GPU", "", capability, "0", None)], driver)
    stack = Stack(Recipe((), "3.12", None), {"torch": "2.0", "nvidia-cuda-runtime": runtime})
    with pytest.raises(cuda_support.Misfit, match="no fault of the release") as caught:
        cuda_support.require(stack, machine)
    assert caught.value.too_new == too_new


def test_a_warning_of_nvidia_smi_does_not_hide_the_gpus(tmp_path, monkeypatch):
    warning = "WARNING: infoROM is corrupted at gpu 0000:00:04.0"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{TABLE}\n{warning}'\nexit 14")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    machine = hardware.detect.__wrapped__("cuda")
    assert str(machine) == "2 x NVIDIA H100 80GB HBM3"
    assert machine.gpu_variables() == {
        "CUDA_VISIBLE_DEVICES": "0,2",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


@pytest.mark.parametrize(
    ("setting", "given"),
    [
        ("2,0", {"CUDA_VISIBLE_DEVICES": "2,0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}),
        ("GPU-cccc", {"CUDA_VISIBLE_DEVICES": "2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}),
    ],
)
def test_libraries_get_numbers_that_select_the_users_gpus(monkeypatch, setting, given):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert hardware.Hardware("cuda", "", "", gpus.parse(TABLE, setting)).gpu_variables() == given


def test_a_gpu_that_is_cut_into_slices_is_the_only_one():
    sliced = TABLE.replace("900, Disabled", "[Insufficient Permissions], Enabled")
    assert [(gpu.address, gpu.busy) for gpu in gpus.parse(sliced, None)] == [("1", False)]


@pytest.mark.parametrize(("free", "jobs"), [(81000, 6), (20000, 3), (4000, 1), (None, 1)])
def test_cases_fill_a_gpu_by_its_free_memory(monkeypatch, free, jobs):
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: list(range(16)))
    monkeypatch.setattr(hardware, "HOST_BYTES_PER_JOB", 1)
    monkeypatch.setattr(hardware, "CPU_BYTES_PER_JOB", 1)
    assert hardware.Hardware("cuda", "", "", [Gpu("GPU", "", 9.0, "0", free)]).jobs == jobs


@pytest.mark.parametrize(
    ("allowed", "from_the_launcher", "seen"),
    [
        ("2,5", "0,1", "2,5"),
        ("1,2", "0,1", "1,2"),
        ("2,5", "5", "5"),
        ("3", "0,1", "3"),
        ("", "0,1", ""),
    ],
)
def test_a_launcher_cannot_take_other_gpus(monkeypatch, allowed, from_the_launcher, seen):
    monkeypatch.setenv("DRIFTBISECT_GPUS", allowed)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", from_the_launcher)
    confine()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == seen


@pytest.fixture
def detect(tmp_path, monkeypatch):
    """Detects the machine whose nvidia-smi is this script, and whose driver lists these GPUs."""

    def run(script, setting=None, in_cudas_order=()):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting or "0")
        monkeypatch.setattr(gpus, "_cuda_devices", lambda: dict(in_cudas_order))
        return hardware.detect.__wrapped__(None)

    return run


def test_a_node_that_shows_no_device_is_a_cpu(detect):
    assert detect("echo 'No devices were found'; exit 6").device == "cpu"


def test_among_unlike_gpus_a_number_means_what_it_means_to_cuda(detect):
    table = "0, GPU-a, T400, 580, 7.5, 1800, [N/A], Default\n"
    table += "1, GPU-b, A100, 580, 8.0, 40000, Disabled, Default"
    machine = detect(f"echo '{table}'", "0", {"GPU-b": "8.0"})
    assert str(machine) == "1 x A100"
    assert list(machine.gpu_variables().values()) == ["1", "PCI_BUS_ID"]


def test_an_nvidia_smi_that_knows_no_capability_will_do(detect):
    refusal = """echo 'Field "compute_cap" is not a valid field to query.'; exit 2"""
    row = "0, GPU-a, V100, 470.82.01, 16000, [N/A], Default"
    machine = detect(
        f"case $1 in *compute_cap*) {refusal};; esac; echo '{row}'", "0", {"GPU-a": "7.0"}
    )
    assert machine.gpus == [Gpu("V100", "470.82.01", 7.0, "0", 16000)]


def test_a_gpu_in_exclusive_mode_takes_one_case_unless_mps_runs(detect, tmp_path):
    script = "echo '0, GPU-a, A100, 580, 8.0, 80000, Disabled, Exclusive_Process'"
    machine = detect(script)
    assert (machine.jobs, machine.gpu_variables()["DRIFTBISECT_EXCLUSIVE_GPUS"]) == (1, "1")
    (tmp_path / "control").touch()
    assert not detect(script).exclusive
