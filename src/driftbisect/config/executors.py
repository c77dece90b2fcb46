"""Gives a command the executor that its options ask for, and ends that when the command ends."""

import contextlib
from collections.abc import Iterator

from driftbisect.machine import hardware, slurm
from driftbisect.probes.cluster.executor import Cluster
from driftbisect.probes.cluster.jobs import Jobs
from driftbisect.probes.executor import Executor, ThisMachine

_to_close = contextlib.ExitStack()
# The cells of a matrix share these, by the options of sbatch and by the device.
_jobs: dict[tuple[str, ...], Jobs] = {}
_clusters: dict[tuple[Jobs, str | None], Cluster] = {}


@contextlib.contextmanager
def closing() -> Iterator[None]:
    """Surround a command. However that ends, none of its Slurm jobs is left in the queue."""
    try:
        with _to_close:
            yield
    finally:
        _jobs.clear()
        _clusters.clear()


def get(slurm_options: str | None, nodes: int | None, device: str | None) -> Executor:
    if slurm_options is None:
        return ThisMachine(hardware.detect(device))
    words = tuple(slurm.parse_options(slurm_options, nodes))
    if words not in _jobs:
        _jobs[words] = _to_close.enter_context(Jobs(words))
    return _clusters.setdefault((_jobs[words], device), Cluster(_jobs[words], device))
