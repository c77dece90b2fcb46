"""The options that describe the user's job."""

from dataclasses import dataclass
from typing import Any

from driftbisect.model import parsing
from driftbisect.model.flags import option
from driftbisect.search.sequential import FEWEST_TURNS
from driftbisect.util import shell

FOLLOW_SECONDS, FOLLOW_SECONDS_FOR_COST = 30.0, 5.0
COST_LIMIT, COST_RUNS = 0.1, 50


def tiny_option() -> Any:
    """Declare --tiny, which the options of the checks have too."""
    return option(
        "--tiny",
        "With --run: run the job in miniature, also on a CPU, and trace it unless a --metric is "
        "given. With --model: shrink that in depth and width, with random weights.",
        default=False,
        key="tiny",
        lists_cases=True,
        allowed_with_run=True,
        see="tiny.md",
    )


@dataclass(frozen=True)
class CommandOptions:
    run: str | None = option(
        "--run CMD",
        "Run this job, a shell command, in place of the checks. Its exit code is the verdict: 0 is "
        "good, 125 means that the stack cannot be tested, and any other is bad.",
        example="python train.py",
        read=shell.remember_secrets,
        key="run",
        may_be_empty=True,
        see="own-job.md",
    )
    metrics: tuple[str, ...] = option(
        "--metric NAMES_OR_REGEX",
        "Judge the job by the numbers that it logs, as in: --metric loss,grad_norm.",
        example="loss",
        default=(),
        key="metric",
        cleared_by="trace",
        see="metrics.md",
    )
    trace: bool = option(
        "--trace",
        "Judge the job by its tensors: hold it to the rules of training, and say where two runs "
        "part and which is right.",
        default=False,
        key="trace",
        see="trace.md",
    )
    tiny: bool = tiny_option()
    tiny_length: int | None = option(
        "--tiny-length TOKENS",
        "With --tiny: the length that the job's rows are cut to.",
        example="1024",
        otherwise="256",
        read=parsing.whole_number(16, 1 << 16),
        key="tiny_length",
        see="tiny.md",
    )
    cost: bool = option(
        "--cost",
        "Also judge the job's time and peak memory, from runs of two stacks in turns.",
        default=False,
        key="cost",
        see="cost.md",
    )
    cost_limit: float | None = option(
        "--cost-limit SHARE",
        "With --cost: by how much time or memory may grow.",
        example="5%",
        otherwise=f"{COST_LIMIT:.0%}",
        read=parsing.share,
        key="cost_limit",
        see="cost.md",
    )
    cost_runs: int | None = option(
        "--cost-runs N",
        "With --cost: the most runs of each stack that one comparison may take.",
        example="10",
        otherwise=str(COST_RUNS),
        read=parsing.whole_number(FEWEST_TURNS, 1000),
        key="cost_runs",
        see="cost.md",
    )
    follow: float | None = option(
        "--follow SECONDS",
        "With --trace, --tiny or --cost: how long the job may go on after its first steps.",
        example="10m",
        otherwise=f"{FOLLOW_SECONDS:g} s, or {FOLLOW_SECONDS_FOR_COST:g} s in a run for --cost",
        read=parsing.seconds_or_zero,
        key="follow",
        see="trace.md",
    )
    may_post_to: tuple[str, ...] = option(
        "--may-post-to HOST",
        "With --trace, --tiny or --cost: let the job send data to this host, such as its vLLM "
        "server.",
        example="localhost",
        default=(),
        read=parsing.host,
        key="may_post_to",
        see="trace.md",
    )
    tolerance: float | None = option(
        "--tolerance SHARE",
        "Ignore shifts of a metric, or gaps in a trace, below this share, such as 0.05 or 5%.",
        example="5%",
        otherwise="1% for a metric",
        read=parsing.share,
        key="tolerance",
        see="metrics.md",
    )

    @property
    def is_traced(self) -> bool:
        """In miniature, an exit code alone would say little."""
        return self.trace or (self.tiny and not self.metrics)

    @property
    def is_guarded(self) -> bool:
        """Whether the job is kept from replacing files and from uploading."""
        return self.trace or self.tiny or self.cost

    @property
    def seconds_to_follow(self) -> float:
        usual = FOLLOW_SECONDS_FOR_COST if self.cost else FOLLOW_SECONDS
        return usual if self.follow is None else self.follow
