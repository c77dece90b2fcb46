"""Finds the NVIDIA GPUs that this process may use, by asking nvidia-smi."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field

from driftbisect.util.errors import MachineError

# With less than this free, a GPU is busy with someone else's work.
LEAST_FREE_MIB = 3000
_QUERY = "--query-gpu=index,uuid,name,driver_version,compute_cap,memory.free,mig.mode.current"
# With this exit code, nvidia-smi warns of a damaged infoROM. The GPU works all the same.
_ONLY_A_WARNING = 14


@dataclass(frozen=True)
class Gpu:
    """One GPU. Its repr is part of a result's key, so two GPUs of one kind have the same repr."""

    name: str
    driver: str
    capability: float
    # What selects it in CUDA_VISIBLE_DEVICES.
    address: str = field(repr=False)
    # None where nvidia-smi does not say, as for a slice or for memory that the processor shares.
    free_mib: int | None = field(repr=False)

    @property
    def busy(self) -> bool:
        return self.free_mib is not None and self.free_mib < LEAST_FREE_MIB


def visible(setting: str | None) -> list[Gpu]:
    """Return the GPUs that this value of CUDA_VISIBLE_DEVICES leaves visible."""
    if setting in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    return parse(_nvidia_smi(_QUERY, "--format=csv,noheader,nounits"), setting)


def parse(table: str, setting: str | None) -> list[Gpu]:
    """Pick the visible GPUs from nvidia-smi's table.

    As in CUDA, the setting ends at its first wrong entry. A GPU is addressed by its index even if
    the setting has its UUID, because some releases of DeepSpeed read the variable as numbers.

    With MIG, many drivers show a process one slice and nothing else. So the first slice, or the
    first GPU that is cut into slices, counts as the only GPU.
    """
    rows = [line.split(", ") for line in table.splitlines() if re.match(r"\d+, ", line)]
    addresses = [row[0] for row in rows] if setting is None else setting.split(",")
    gpus = []
    for address in map(str.strip, addresses):
        is_slice = address.startswith("MIG-")  # a part of a GPU, with no row of its own
        matches = [r for r in rows if address == r[0] or (address and r[1].startswith(address))]
        if not matches and not is_slice:
            break
        sliced = [row for row in rows if row[-1] == "Enabled"]
        index, _, name, driver, capability, free, mig = (matches or sliced or rows)[0]
        if is_slice or mig == "Enabled":
            chosen = address if is_slice else index
            return [Gpu(f"a slice of {name}", driver, float(capability), chosen, None)]
        free_mib = int(free) if free.isdigit() else None
        gpus.append(Gpu(name, driver, float(capability), index, free_mib))
    return gpus


def driver_cuda() -> int | None:
    """Return the newest major version of CUDA that the driver runs."""
    found = re.search(r"CUDA[\w ]* Version\s*: (\d+)", _nvidia_smi())
    return int(found[1]) if found else None


def _nvidia_smi(*arguments: str) -> str:
    answer = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    if answer.returncode not in (0, _ONLY_A_WARNING):
        problem = (answer.stdout + answer.stderr).strip()
        raise MachineError(f"nvidia-smi failed: {problem}\nTo do without a GPU, add --device cpu.")
    return answer.stdout
