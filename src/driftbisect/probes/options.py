"""The options that say where and how a probe runs."""

from dataclasses import dataclass

from driftbisect.model import parsing
from driftbisect.model.flags import option


@dataclass(frozen=True)
class ProbeOptions:
    device: str | None = option(
        "--device cpu|cuda",
        "Where to run.",
        example="cpu",
        otherwise="cuda if there is a GPU",
        read=parsing.one_of("cpu", "cuda"),
        key="device",
        lists_cases=True,
    )
    slurm: str | None = option(
        "--slurm OPTIONS",
        "Run probes as Slurm jobs, with these options of sbatch.",
        example="-p gpu -G 2",
        key="slurm",
        may_be_empty=True,
        lists_cases=True,
        see="slurm.md",
    )
    parallel: int | None = option(
        "--parallel N",
        "Let a search run up to N probes at once.",
        example="4",
        otherwise="1 with --run or --slurm, and otherwise as many as fit",
        read=parsing.whole_number(1, parsing.MOST_JOBS),
        key="parallel",
        see="slurm.md#several-probes-at-once",
    )
    timeout: float | None = option(
        "--timeout SECONDS",
        "Time limit for one case, such as 90 or 5m.",
        example="20m",
        otherwise="the matrix file's timeout, or else 5m, or 1h with --run or --model",
        read=parsing.seconds,
    )
    repeat: int = option(
        "--repeat N",
        "Run each case up to N times, and count it as failed if any run fails. Use this for a "
        "failure that comes and goes.",
        example="10",
        default=1,
        read=parsing.whole_number(1, 1000),
        see="verdicts.md#chance",
    )
    rerun: bool = option(
        "--rerun",
        "Run everything again, and ignore stored results. Environments are kept.",
        default=False,
        reproduced=False,
        see="commands.md#the-cache",
    )
