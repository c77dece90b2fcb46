"""The options that select cases, and say which model, data and config files they use."""

from dataclasses import dataclass
from pathlib import Path

from driftbisect.model import parsing
from driftbisect.model.flags import option
from driftbisect.workloads.command.options import tiny_option


@dataclass(frozen=True)
class CheckOptions:
    matrix_file: Path | None = option(
        "--config FILE",
        "The matrix file to read.",
        example="ci/matrix.toml",
        otherwise="version_matrix.toml in the current folder, or else the bundled one",
        read=parsing.path,
        lists_cases=True,
        allowed_with_run=True,
        see="matrix.md",
    )
    ranks: int | None = option(
        "--ranks N",
        "Number of processes for multi-rank cases.",
        example="4",
        otherwise="2, or 4 or 8 if there are that many GPUs",
        read=parsing.whole_number(1, parsing.MOST_RANKS),
        key="ranks",
        lists_cases=True,
        see="gpus.md#ranks",
    )
    nodes: int | None = option(
        "--nodes N",
        "With --slurm, spread each case's ranks over N nodes. A job of yours asks for its nodes in "
        "--slurm.",
        example="2",
        read=parsing.whole_number(1, parsing.MOST_RANKS),
        key="nodes",
        lists_cases=True,
        see="slurm.md",
    )
    jobs: int | None = option(
        "--jobs N",
        "Number of cases to run at once, on each GPU or on the CPU.",
        example="1",
        otherwise="as many as the cores and the free memory allow",
        read=parsing.whole_number(1, parsing.MOST_JOBS),
        key="jobs",
        allowed_with_run=True,
        reproduced=False,
        see="gpus.md#what-runs-at-once",
    )
    model: str | None = option(
        "--model NAME_OR_DIR",
        "Use this model in place of the built-in tiny ones.",
        example="Qwen/Qwen2.5-0.5B",
        key="model",
        lists_cases=True,
        see="own-checks.md",
    )
    layers: int | None = option(
        "--layers N",
        "Shrink the --model to N layers, with random weights.",
        example="2",
        read=parsing.whole_number(1),
        key="layers",
        cleared_by="model",
        lists_cases=True,
        see="own-checks.md",
    )
    tiny: bool = tiny_option()
    seed: int = option(
        "--seed N",
        "Seed for the random weights and data of the checks.",
        example="7",
        default=0,
        read=parsing.whole_number(0, 2**31),
    )
    dataset: Path | None = option(
        "--dataset PATH",
        "Training data for the convergence check: a file, or a folder from save_to_disk().",
        example="data/train.jsonl",
        read=parsing.path,
        lists_cases=True,
        see="checks.md#convergence",
    )
    steps: int | None = option(
        "--steps N",
        "Number of training steps in the convergence check.",
        example="200",
        otherwise="40",
        read=parsing.whole_number(parsing.FEWEST_STEPS, parsing.MOST_STEPS),
        see="checks.md#convergence",
    )
    adapt: bool = option(
        "--adapt",
        "Put back names that torch or numpy has removed, so that old releases still import.",
        default=False,
        key="adapt",
        see="gpus.md#the-hosts-own-torch",
    )
    ds_configs: tuple[Path, ...] = option(
        "--ds-config FILE",
        "Check training with this DeepSpeed config file.",
        example="configs/zero2.json",
        default=(),
        read=parsing.path,
        key="ds_config",
        lists_cases=True,
        see="own-checks.md",
    )
    accelerate_configs: tuple[Path, ...] = option(
        "--accelerate-config FILE",
        "Check training with this accelerate config file.",
        example="configs/fsdp.yaml",
        default=(),
        read=parsing.path,
        key="accelerate_config",
        lists_cases=True,
        see="own-checks.md",
    )
    library_configs: tuple[Path, ...] = option(
        "--library-config FILE",
        "Check with this config file of any library, which is recognised by its keys.",
        example="configs/ours.yaml",
        default=(),
        read=parsing.path,
        key="library_config",
        lists_cases=True,
        see="own-checks.md",
    )
    suite: str | None = option(
        "--suite quick|full",
        "The set of cases to select from.",
        example="full",
        otherwise="quick, or full with -k",
        read=parsing.one_of("quick", "full"),
        key="suite",
        cleared_by="expression",
        lists_cases=True,
        reproduced=False,
        see="checks.md",
    )
    expression: str | None = option(
        "-k, --keywords EXPR",
        "Select cases by words in their ids, as in: -k 'zero and not fp16'.",
        example="zero and not fp16",
        key="k",
        # The flag is read once the cases are known, since it may also be any case's whole id.
        read_key=parsing.expression,
        lists_cases=True,
        see="checks.md",
    )

    @property
    def names_config_files(self) -> bool:
        return bool(self.ds_configs or self.accelerate_configs or self.library_configs)
