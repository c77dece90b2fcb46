"""The NVIDIA GPUs that this process may use, as nvidia-smi describes them."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field

from driftbisect.util.errors import MachineError

# With less than this free, a GPU is busy with someone else's job.
LEAST_FREE_MIB = 3000
_QUERY = "--query-gpu=index,uuid,name,driver_version,compute_cap,memory.free"


@dataclass(frozen=True)
class Gpu:
    """Its repr is part of a result's key, and so leaves out which one of its kind it is."""

    name: str
    driver: str
    capability: float
    # What selects it in CUDA_VISIBLE_DEVICES.
    address: str = field(repr=False)
    busy: bool = field(repr=False)


def visible(setting: str | None) -> list[Gpu]:
    if setting in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    return parse(_nvidia_smi(_QUERY, "--format=csv,noheader,nounits"), setting)


def parse(table: str, setting: str | None) -> list[Gpu]:
    """The GPUs that a CUDA_VISIBLE_DEVICES leaves. As in CUDA, it ends at its first wrong entry."""
    rows = [line.split(", ") for line in table.splitlines()]
    addresses = [row[1] for row in rows] if setting is None else setting.split(",")
    gpus = []
    for address in map(str.strip, addresses):
        sliced = address.startswith("MIG-")  # has no row of its own
        matches = [r for r in rows if address == r[0] or (address and r[1].startswith(address))]
        if not matches and not sliced:
            break
        _, _, name, driver, capability, free = (matches or rows)[0]
        busy = not sliced and free.isdigit() and int(free) < LEAST_FREE_MIB
        gpus.append(Gpu(name, driver, float(capability), address, busy))
    return gpus


def driver_cuda() -> int | None:
    """The newest major version of CUDA that the driver runs."""
    found = re.search(r"CUDA[\w ]* Version\s*: (\d+)", _nvidia_smi())
    return int(found[1]) if found else None


def _nvidia_smi(*arguments: str) -> str:
    answer = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    if answer.returncode:
        problem = (answer.stdout + answer.stderr).strip()
        raise MachineError(f"nvidia-smi failed: {problem}\nTo do without a GPU, add --device cpu.")
    return answer.stdout
