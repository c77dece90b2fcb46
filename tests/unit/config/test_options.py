"""How flags and a cell's keys combine, and which combinations are refused."""

from pathlib import Path

import pytest

from driftbisect.config.matrix_file import MatrixFile
from driftbisect.config.options import Options
from driftbisect.model.flags import as_flags
from driftbisect.util.errors import UsageError


@pytest.mark.parametrize(
    ("keys", "line", "same_as"),
    [
        ("python = '3.10', ranks = 4", "--python 3.11", "--python 3.11 --ranks 4"),
        ("adapt = true", "", "--adapt"),
        ("with = ['a', 'b']", "--with c", "--with a --with b --with c"),
        ("override = 'a<2'", "--override b", "--override a<2 --override b"),
        ("ds_config = ['a.json']", "--ds-config b.json", "--ds-config b.json"),
        # A cell's suite goes with its own -k, and its layers with its own model.
        ("suite = 'quick', k = 'zero'", "-k ddp", "-k ddp"),
        ("suite = 'quick', k = 'zero'", "--suite full", "--suite full -k zero"),
        ("model = 'a', layers = 2", "--model b", "--model b"),
        ("model = 'a', layers = 2", "--layers 3", "--model a --layers 3"),
        # Empty text is an unset variable, but --slurm '' asks for sbatch's defaults.
        ("model = 'a', k = 'zero'", "--model '' -k ''", "--model a -k zero"),
        ("slurm = '-p gpu'", "--slurm ''", "--slurm ''"),
        # A job takes the place of the checks, and the other way round.
        ("run = 'a', metric = 'loss', jobs = 2", "", "--run a --metric loss"),
        ("run = 'a', metric = 'loss'", "--run a", "--run a --metric loss"),
        ("run = 'a', metric = 'loss', with = 'b'", "--run c", "--run c --with b"),
        ("run = 'a', metric = 'loss'", "--trace", "--run a --trace"),
        ("run = 'a', metric = 'loss'", "--metric lr", "--run a --metric lr"),
        ("run = 'a'", "--suite full", "--run a"),
        ("run = 'a', metric = 'loss', ranks = 4", "-k zero", "-k zero --ranks 4"),
        ("k = 'zero', device = 'cpu'", "--run a", "--run a --device cpu"),
    ],
)
def test_flags_over_a_cell(load, typed, keys, line, same_as):
    cell = load(f"cells.a = {{ {keys} }}").cells["a"]
    assert typed(line).over(cell) == typed(same_as)


def test_waived_packages_add_up_under_their_normal_names(load, typed):
    cell = load("cells.a = { compare = 'uv.lock', untested = ['Liger_Kernel'] }").cells["a"]
    merged = typed("--untested flash.attn").over(cell)
    assert merged.upgrade.untested == ("liger-kernel", "flash-attn")


def test_the_watch_takes_the_keys_of_a_run(load, typed):
    watch = load("watch = { k = 'zero', from = 'uv.lock' }").watch
    assert typed("").over(watch) == typed("-k zero --from ci/uv.lock")


def test_without_flags_every_option_has_its_default(typed):
    assert typed("") == Options()
    assert (typed("").probe.repeat, typed("").out) == (1, Path("driftbisect-out"))


def test_a_reproduce_command_leaves_out_defaults_and_what_changes_no_result(typed):
    options = typed("--seed 0 --jobs 2 --tiny --keywords a --rerun --slurm '' --with a --with b")
    assert as_flags(options.checks) == ["--tiny", "-k", "a"]
    assert as_flags(options.probe) == ["--slurm", ""]
    assert as_flags(options.stack) == ["--with", "a", "--with", "b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--run a -k zero", "cannot go with -k"),
        ("--run a --seed 1", "cannot go with --seed"),
        ("--run a --ds-config a.json", "cannot go with --ds-config"),
        ("--metric loss", "--metric needs a command to --run"),
        ("--run a --tolerance 5%", "--tolerance needs a --metric"),
        ("--run a --trace --metric loss", "takes the place of --metric"),
        ("--nodes 2", "--nodes needs --slurm"),
    ],
)
def test_options_that_do_not_go_together_are_refused(typed, line, message):
    with pytest.raises(UsageError, match=message):
        typed(line).workload(MatrixFile())
