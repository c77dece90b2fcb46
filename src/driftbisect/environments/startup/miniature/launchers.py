"""Makes torchrun, deepspeed and accelerate start two ranks here, whatever they are asked for.

The first two only hand out ranks, and take seconds to import, so they are replaced. accelerate also
turns its config into variables, which is code under test, so it runs up to where it starts ranks.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..patching import Function, after_import, wrap, wrap_on_import
from . import ranks
from .sizes import RANKS

# Their flags that take no value.
_SWITCHES = {
    *("m", "module", "no_python", "run_path", "standalone", "use_env", "virtual_local_rank"),
    *("bind_cores_to_rank", "elastic_training", "force_multi", "no_local_rank", "no_ssh"),
    *("no_ssh_check", "q", "quiet", "save_pid"),
}
# Each script or module, with the flag by which it tells a rank its number.
_LAUNCHERS = {
    "torchrun": "",
    "torch.distributed.run": "",
    "torch.distributed.launch": "--local-rank",
    "deepspeed": "--local_rank",
    "deepspeed.launcher.runner": "--local_rank",
}


def take_over() -> None:
    """If this process is a launcher, do its work and exit."""
    words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    program = words[-len(sys.argv)] if sys.argv[0] == "-m" else Path(sys.argv[0]).name
    if program in _LAUNCHERS and not {"-h", "--help"} & {*sys.argv[1:2]}:
        _launch(program, sys.argv[1:])
    if program == "accelerate.commands.launch":  # as the main module, it could not be wrapped
        code = f"from {program} import main; main()"
        os.execv(sys.executable, [sys.executable, "-c", code, *sys.argv[1:]])
    after_import("accelerate.commands.launch", _shrink_accelerate)
    wrap_on_import("torch.distributed.launcher.api", "launch_agent", _agent)
    wrap_on_import("torch.distributed.distributed_c10d", "init_process_group", ranks.join_here)


def _launch(launcher: str, arguments: Sequence[str]) -> NoReturn:
    flags, script, rest = _read(arguments)
    ranks.note_asked(launcher, _count(flags))
    rank_flag = "" if {"use_env", "no_local_rank"} & flags.keys() else _LAUNCHERS[launcher]
    python = [sys.executable, "-u", *(["-m"] if {"m", "module"} & flags.keys() else [])]
    command = [*([] if "no_python" in flags else python), script]
    if launcher.startswith("deepspeed"):
        os.environ["PYTHONPATH"] = os.pathsep.join([str(Path.cwd()), os.environ["PYTHONPATH"]])
    os._exit(ranks.run(command, rank_flag, rest))


def _read(arguments: Sequence[str]) -> tuple[dict[str, str], str, list[str]]:
    """Return a launcher's own flags, the script, and the script's arguments."""
    flags, words = {}, list(arguments)
    while words and words[0].startswith("-"):
        name, equals, value = words.pop(0).lstrip("-").partition("=")
        name = name.replace("-", "_")
        # A variable that is set only on the cluster leaves its flag without a value.
        has_a_value = words and not (words[0].startswith("-") or words[0].endswith(".py"))
        flags[name] = words.pop(0) if has_a_value and not (equals or name in _SWITCHES) else value
    if not words:
        print("The launcher was given no script.", file=sys.stderr, flush=True)
        os._exit(2)
    return flags, words[0], words[1:]


def _count(flags: dict[str, str]) -> int | None:
    """Return how many ranks the flags ask for, unless that depends on the machine."""
    if slots := re.findall(r":([\d,]+)", flags.get("include") or flags.get("i", "")):
        return sum(len(one.split(",")) for one in slots)
    each = flags.get("nproc_per_node") or flags.get("nproc") or flags.get("num_gpus", "")
    nodes = (flags.get("nnodes") or flags.get("num_nodes", "")).rpartition(":")[2]
    return int(each) * (int(nodes) if nodes.isdigit() else 1) if each.isdigit() else None


def _agent(usual: Function, config: Any, entrypoint: Any, arguments: Sequence[Any]) -> Any:
    """Stands in for the agent of torchrun, where accelerate or the job itself calls that."""
    if "DRIFTBISECT_ASKED_RANKS" not in os.environ:
        ranks.note_asked("torch.distributed", config.nproc_per_node * config.max_nodes)
    if callable(entrypoint):
        config.min_nodes = config.max_nodes = 1
        config.nproc_per_node, config.rdzv_backend = RANKS, "c10d"
        config.rdzv_endpoint, config.local_addr = f"{ranks.LOOPBACK}:0", ranks.LOOPBACK
        return usual(config, entrypoint, arguments)
    if code := ranks.run([entrypoint, *map(str, arguments)]):
        sys.exit(code)
    return {}


def _shrink_accelerate(launch: Any) -> None:
    from . import settings

    def validate(usual: Function, flags: Any) -> Any:
        given = flags.num_processes
        flags.num_processes, flags.gpu_ids = RANKS, "all"
        flags, config, *rest = usual(flags)  # which adds what the config file says
        ranks.note_asked("accelerate", given or getattr(config, "num_processes", None))
        flags.num_machines, flags.machine_rank, flags.same_network = 1, 0, True
        flags.main_process_ip, flags.main_process_port = (
            ranks.LOOPBACK,
            int(os.environ["PET_MASTER_PORT"]),
        )
        flags.rdzv_backend, flags.deepspeed_hostfile, flags.mpirun_hostfile = "static", None, None
        flags.deepspeed_multinode_launcher = "standard"
        flags.multi_gpu, flags.cpu = not (flags.use_deepspeed or flags.use_fsdp), False
        in_use = {k: v for k, v in vars(flags).items() if flags.use_fsdp or "fsdp" not in k}
        settings.cut(in_use)
        vars(flags).update(in_use)
        return flags, config, *rest

    wrap(launch, "_validate_launch_command", validate)
