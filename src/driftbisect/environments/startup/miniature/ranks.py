"""Starts two ranks on this machine, and keeps them from looking for any other host."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from ..patching import Function
from .reporting import altered
from .sizes import RANKS

LOOPBACK = "127.0.0.1"
# How many ranks the job has asked for. Its global batch size is meant for that many.
_ASKED = "DRIFTBISECT_ASKED_RANKS"


def asked() -> int:
    return int(os.environ.get(_ASKED, os.environ.get("WORLD_SIZE", 1)))


def note_asked(launcher: str, count: int | None) -> None:
    """`count` is None if the launcher was to start a rank for each GPU."""
    os.environ.setdefault(_ASKED, str(count or RANKS))
    altered("ranks", launcher, count or "one for each GPU", RANKS)


def run(command: Sequence[str], rank_flag: str = "", arguments: Sequence[str] = ()) -> int:
    """Run the command as each rank, and return the exit code.

    With a `rank_flag`, each is told its local rank before the other `arguments`.
    """
    with socket.create_server((LOOPBACK, 0)) as server:
        port = server.getsockname()[1]
    ranks = []
    for rank in range(RANKS):
        variables = {**os.environ, **_variables(rank), "MASTER_PORT": str(port)}
        flag = [f"{rank_flag}={variables['LOCAL_RANK']}"] if rank_flag else []
        ranks.append(subprocess.Popen([*command, *flag, *arguments], env=variables))

    while True:
        codes = [rank.poll() for rank in ranks]
        if any(codes) or None not in codes:
            break
        time.sleep(0.05)
    for rank_process in ranks:
        rank_process.kill()
    if failure := next(filter(None, codes), 0):
        # In DeepSpeed's words, which `workloads/command/exit_status.py` reads.
        print(f"A rank exits with return code = {failure}", file=sys.stderr, flush=True)
    return 1 if failure else 0


def _variables(rank: int) -> dict[str, str]:
    """Ranks that must share a GPU are two nodes with one each. NCCL accepts nothing else."""
    share_a_gpu = len(list(filter(None, os.environ["DRIFTBISECT_GPUS"].split(",")))) == 1
    node, local_rank, local_size = (rank, 0, 1) if share_a_gpu else (0, rank, RANKS)
    variables = {
        **dict.fromkeys(["RANK", "ROLE_RANK"], rank),
        **dict.fromkeys(["WORLD_SIZE", "ROLE_WORLD_SIZE"], RANKS),
        **dict.fromkeys(["GROUP_RANK", "CROSS_RANK"], node),
        **dict.fromkeys(["GROUP_WORLD_SIZE", "CROSS_SIZE"], RANKS // local_size),
        **dict.fromkeys(["LOCAL_WORLD_SIZE", "LOCAL_SIZE"], local_size),
        **dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo"),
        **({"NCCL_HOSTID": f"rank{rank}", "NCCL_NET": "Socket"} if share_a_gpu else {}),
        "LOCAL_RANK": local_rank,
        "MASTER_ADDR": LOOPBACK,
        "CUDA_VISIBLE_DEVICES": os.environ["DRIFTBISECT_GPUS"],
        "OMP_NUM_THREADS": 1,
        "TORCHELASTIC_RUN_ID": "none",
    }
    return {name: str(value) for name, value in variables.items()}


def join_here(
    usual: Function, backend: Any = None, init_method: Any = None, *rest: Any, **options: Any
) -> Any:
    """Stands in for `init_process_group`, whose address may be written into the job's code."""
    if address := os.environ.get("MASTER_ADDR"):
        altered("ranks", "MASTER_ADDR", address.replace("localhost", LOOPBACK), LOOPBACK)
        os.environ["MASTER_ADDR"] = LOOPBACK
    if str(init_method).startswith("tcp://"):
        parts = urlsplit(init_method)
        altered("ranks", "init_method", parts.hostname, LOOPBACK)
        init_method = parts._replace(netloc=f"{LOOPBACK}:{parts.port}").geturl()
    if _ASKED in os.environ and options.get("world_size", -1) != -1:
        options["world_size"] = RANKS
    return usual(backend, init_method, *rest, **options)
