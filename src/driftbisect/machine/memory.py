"""Says how much memory this process may use. A Slurm job or a container has less than its host."""

import re
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups: the folder, the file with the limit, and the line of memory.stat with
# what processes use, not counting the file cache.
_VERSIONS = {
    "": ("", "memory.max", "anon"),
    "memory": ("memory", "memory.limit_in_bytes", "total_rss"),
}


def total() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _cgroups())])


def available() -> int:
    return min([psutil.virtual_memory().available, *(limit - used for limit, used in _cgroups())])


def _cgroups() -> Iterator[tuple[int, int]]:
    """Yield the limit and the use of this process's cgroup, and of each above it that has one."""
    for controller, path in re.findall(r"^\d+:(memory|):/(.*)$", _text(MEMBERSHIPS), re.M):
        top, limit_file, use = _VERSIONS[controller]
        for group in (Path(path), *Path(path).parents):
            folder = CGROUPS / top / group
            if (limit := _text(folder / limit_file).strip()).isdigit():
                used = re.search(rf"^{use} (\d+)$", _text(folder / "memory.stat"), re.M)
                yield int(limit), int(used[1]) if used else 0


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
