import os

import pytest

from driftbisect.environments.startup.gpus import confine
from driftbisect.machine import gpus, hardware
from driftbisect.machine.gpus import Gpu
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
    with pytest.raises(cuda_support.Misfit, match="no fault of the release") as caught:
        cuda_support.require({"torch": "2.0", "nvidia-cuda-runtime": runtime}, machine)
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
        ("2,0", {"CUDA_VISIBLE_DEVICES": "2,0"}),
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
