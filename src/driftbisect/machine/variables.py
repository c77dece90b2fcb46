"""Tells the environment variables that can change a result from those that only describe a session.

Compiled code and shells read variables where nothing can observe it. So every variable is taken to
matter, except those listed here, which differ between two terminals or two CI runs.
"""

import os
import re

_SHELL = (
    r"_|OLDPWD|PWD|SHLVL|PATH|VIRTUAL_ENV(_PROMPT)?|NOX_\w+|PS\d|COLUMNS|LINES|LS_COLORS|DISPLAY"
    r"|XAUTHORITY|WINDOW(ID)?|STY|TMUX\w*|TERM\w*|COLORTERM|SSH_\w+|GPG_TTY|KRB5CCNAME|MOTD_SHOWN"
    r"|DBUS_\w+|XDG_SESSION_\w+|(VSCODE|GNOME_TERMINAL|KITTY|ITERM|WT|WSL)_\w+"
)
_CI = (
    r"(GITHUB|RUNNER|ACTIONS?|INPUT|CI|KUBERNETES|SYSTEMD|MEMORY_PRESSURE)_\w+|GH_TOKEN|HOSTNAME"
    r"|Image(OS|Version)|INVOCATION_ID|JOURNAL_STREAM|CREDENTIALS_DIRECTORY|TMPDIR"
)
# Which allocation this is. Its size, as in SLURM_NTASKS, does matter.
_SLURM = (
    r"SLURM\w*_(JOB_?ID|STEP_?ID|PID|PORT|TIME|NODELIST|NODENAME|HOST|IPADDR|ADDR|GPUS|COUNT)"
    r"|SRUN_\w+"
)
# The stack and the hardware, which are part of a result's key, already show what these select.
_OURS = (
    r"DRIFTBISECT_(CACHE|COMMAND|ARGUMENTS)|(SLACK|TEAMS)_WEBHOOK_URL|(UV|PIP)_\w+"
    r"|(CUDA|NVIDIA)_VISIBLE_DEVICES"
)
_VOLATILE = re.compile("|".join([_SHELL, _CI, _SLURM, _OURS]))
# The variables that change what a build produces.
_BUILD_FLAGS = re.compile(
    r"CUDA_HOME|TORCH_CUDA_ARCH_LIST|CXX$|CC$|DS_BUILD_|FLASH_ATTENTION_"
    r"|(C|CXX|CPP|LD)FLAGS$|NVCC_|FORCE_CUDA$|CMAKE_ARGS$|FLASH_ATTN_|NVTE_CUDA_ARCHS$"
)


def lasting() -> dict[str, str]:
    """Return the variables that are part of every result's key."""
    variables = sorted(os.environ.items())
    return {name: value for name, value in variables if not _VOLATILE.fullmatch(name)}


def build_flags() -> list[tuple[str, str]]:
    """Return the variables that are set and that change what a compiler builds."""
    return sorted(item for item in os.environ.items() if _BUILD_FLAGS.match(item[0]))
