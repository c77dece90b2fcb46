"""Finds the NVIDIA GPUs that this process may use, by asking nvidia-smi."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from driftbisect.util.errors import MachineError

# With less than this free, a GPU is busy with someone else's work.
LEAST_FREE_MIB = 3000
_FIELDS = "index,uuid,name,driver_version,compute_cap,memory.free,mig.mode.current,compute_mode"
# With this exit code, nvidia-smi warns of a damaged infoROM. The GPU works all the same.
_ONLY_A_WARNING = 14
_EXCLUSIVE = " in exclusive mode"


@dataclass(frozen=True)
class Gpu:
    """One GPU. Its repr is part of a result's key, so two GPUs of one kind have the same repr."""

    name: str
    driver: str
    # 0 where neither nvidia-smi nor the driver says.
    capability: float
    # What selects it in CUDA_VISIBLE_DEVICES, with CUDA_DEVICE_ORDER=PCI_BUS_ID.
    address: str = field(repr=False)
    # None where nvidia-smi does not say, as for a slice or for memory that the processor shares.
    free_mib: int | None = field(repr=False)

    @property
    def busy(self) -> bool:
        return self.free_mib is not None and self.free_mib < LEAST_FREE_MIB

    @property
    def exclusive(self) -> bool:
        """Whether only one process at a time may use it."""
        return self.name.endswith(_EXCLUSIVE)


class _Row(NamedTuple):
    number: str
    uuid: str
    name: str
    driver: str
    capability: str
    free: str
    mig: str
    compute_mode: str = "Default"


def visible(setting: str | None) -> list[Gpu]:
    """Return the GPUs that this value of CUDA_VISIBLE_DEVICES leaves visible."""
    if setting in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    table = _table()
    are_unlike = len({row.name for row in _rows(table)}) > 1
    if setting and setting[0].isdigit() and are_unlike:
        # By default, CUDA numbers the fastest GPU first, and nvidia-smi does not.
        setting = ",".join(_cuda_devices()) or setting
    return parse(table, setting)


def parse(table: str, setting: str | None) -> list[Gpu]:
    """Pick the visible GPUs from nvidia-smi's table.

    As in CUDA, the setting ends at its first wrong entry. A GPU is addressed by its index even if
    the setting has its UUID, because some releases of DeepSpeed read the variable as numbers.

    With MIG, many drivers show a process one slice and nothing else. So the first slice, or the
    first GPU that is cut into slices, counts as the only GPU.
    """
    rows = _rows(table)
    addresses = [row.number for row in rows] if setting is None else setting.split(",")
    gpus = []
    for address in map(str.strip, addresses):
        is_slice = address.startswith("MIG-")  # a part of a GPU, with no row of its own
        matches = [
            r for r in rows if address == r.number or (address and r.uuid.startswith(address))
        ]
        if not matches and not (is_slice and rows):
            break
        row = (matches or [row for row in rows if row.mig == "Enabled"] or rows)[0]
        capability = float(row.capability)
        if is_slice or row.mig == "Enabled":
            chosen = address if is_slice else row.number
            return [Gpu(f"a slice of {row.name}", row.driver, capability, chosen, None)]
        free = "0" if row.compute_mode == "Prohibited" else row.free
        is_exclusive = row.compute_mode == "Exclusive_Process" and not _has_mps()
        name = row.name + (_EXCLUSIVE if is_exclusive else "")
        gpus.append(
            Gpu(name, row.driver, capability, row.number, int(free) if free.isdigit() else None)
        )
    return gpus


def driver_cuda() -> int | None:
    """Return the newest major version of CUDA that the driver runs."""
    found = re.search(r"CUDA[\w ]* Version\s*: (\d+)", _nvidia_smi())
    return int(found[1]) if found else None


def _rows(table: str) -> list[_Row]:
    return [_Row(*line.split(", ")) for line in table.splitlines() if re.match(r"\d+, ", line)]


def _table() -> str:
    """Return nvidia-smi's table. That of the 470 series lacks capabilities, so CUDA is asked."""
    form = "--format=csv,noheader,nounits"
    try:
        return _nvidia_smi(f"--query-gpu={_FIELDS}", form)
    except MachineError as error:
        if "compute_cap" not in str(error):
            raise
    table = _nvidia_smi(f"--query-gpu={_FIELDS.replace('compute_cap,', '')}", form)
    capabilities = _cuda_devices()
    rows = [line.split(", ") for line in table.splitlines() if re.match(r"\d+, ", line)]
    return "\n".join(", ".join([*r[:4], capabilities.get(r[1], "0"), *r[4:]]) for r in rows)


def _cuda_devices() -> dict[str, str]:
    """Return the capabilities of the GPUs that a job would see, by UUID and in CUDA's order."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("cuda_devices.py"))]
    listed = subprocess.run(command, capture_output=True, text=True).stdout
    return dict(line.split() for line in listed.splitlines())


def _has_mps() -> bool:
    """Return whether the Multi-Process Service runs, through which processes share any GPU."""
    return os.access(
        Path(os.getenv("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control"), os.F_OK
    )


def _nvidia_smi(*arguments: str) -> str:
    answer = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    said = (answer.stdout + answer.stderr).strip()
    if answer.returncode not in (0, _ONLY_A_WARNING) and said != "No devices were found":
        raise MachineError(f"nvidia-smi failed: {said}\nTo do without a GPU, add --device cpu.")
    return answer.stdout
