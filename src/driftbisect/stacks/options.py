"""The options that choose a stack."""

from dataclasses import dataclass
from pathlib import Path

from driftbisect.model import parsing
from driftbisect.model.flags import option


@dataclass(frozen=True)
class StackOptions:
    from_path: Path | None = option(
        "--from PATH",
        "Start from your stack: a requirements or lock file, a project or an environment.",
        example="uv.lock",
        read=parsing.files_of_a_stack,
        key="from",
        joins_files=True,
        see="your-stack.md",
    )
    added: tuple[str, ...] = option(
        "--with REQ",
        "Add a package to every stack, or hold it at a version.",
        example="torch==2.5.1",
        default=(),
        read=parsing.requirement,
        key="with",
        adds_to_cell=True,
    )
    overrides: tuple[str, ...] = option(
        "--override REQ",
        "Like --with, but overrule packages that require another version.",
        example="numpy==1.26.4",
        default=(),
        read=parsing.requirement,
        key="override",
        adds_to_cell=True,
        see="gpus.md#the-hosts-own-torch",
    )
    without: tuple[str, ...] = option(
        "--without NAME",
        "Leave a package out of every stack, and with it what only it brings.",
        example="flash-attn",
        default=(),
        read=parsing.package,
        key="without",
        adds_to_cell=True,
        see="your-stack.md#what-is-left-out",
    )
    python: str | None = option(
        "--python X.Y",
        "The Python version to test on.",
        example="3.11",
        otherwise="one that suits the stack's date",
        read=parsing.python,
        key="python",
    )
    host_torch: str | None = option(
        "--host-torch PYTHON",
        "Use this interpreter and the torch installed for it, and install only the rest.",
        example="/usr/bin/python3",
        key="host_torch",
        see="gpus.md#the-hosts-own-torch",
    )
    wheelhouse: Path | None = option(
        "--wheelhouse DIR",
        "Install offline, from a folder that `driftbisect prefetch` has filled.",
        example="wheels",
        read=parsing.folder,
        see="gpus.md#no-network",
    )

    @property
    def extra(self) -> tuple[str, ...]:
        """The requirements that every stack gets."""
        return (*self.added, *self.overrides)
