"""Which flags each command takes, what it says to a wrong one, and the reference in the docs."""

import runpy
import shlex
from pathlib import Path

import click
import pytest

from driftbisect.cli import driftbisect
from driftbisect.config.matrix_file import Cell

DOCS = Path(__file__).parents[3] / "docs"
REFERENCE = runpy.run_path(str(DOCS / "options.py"))
TAKERS = REFERENCE["takers"]()
COMMANDS = dict(REFERENCE["commands"](driftbisect))

OF_A_RUN = """
    -k --keywords --suite --model --layers --tiny --dataset --steps --ds-config --accelerate-config
    --seed --adapt --ranks --nodes --jobs --config --run --metric --trace --tolerance --from --with
    --override --python --host-torch --wheelhouse --device --slurm --parallel --timeout --repeat
    --rerun --out
"""
RELEASED_FLAGS = {
    "audit": "--ds-config --accelerate-config --ignore --out",
    "bisect": f"{OF_A_RUN} --dry-run --commits --repo",
    "blame": f"{OF_A_RUN} --dry-run --commits --repo",
    "cache": "--limit",
    "check": f"{OF_A_RUN} --dry-run --as-of",
    "compare": f"{OF_A_RUN} --dry-run --commits --repo --no-blame",
    "init": "--action",
    "list": "-k --suite --model --layers --tiny --ds-config --accelerate-config --ranks --config",
    "matrix": f"{OF_A_RUN} --dry-run --base --no-blame",
    "prefetch bisect": f"{OF_A_RUN} --most",
    "prefetch check": f"{OF_A_RUN} --as-of",
    "prefetch matrix": OF_A_RUN,
    "scan": f"{OF_A_RUN} --dry-run --commits --repo",
    "watch": f"{OF_A_RUN} --dry-run --state --as-of",
}
RELEASED_KEYS = """
    compare pins as_of versions exclude pull_requests runner suite k model layers ds_config
    accelerate_config run metric tolerance trace from with override python host_torch adapt device
    ranks jobs slurm nodes parallel
"""


def test_the_reference_is_written_from_the_declarations():
    assert (DOCS / "options.md").read_text() == REFERENCE["page"](), "run nox -s docs"


@pytest.mark.parametrize("option", TAKERS, ids=lambda option: option.flags[0])
def test_an_entry_has_an_example_that_works_and_a_page_that_exists(option):
    if not option.is_switch:
        assert option.example and option.read(option.example) != option.default
    assert (DOCS / option.see.partition("#")[0]).exists()


@pytest.mark.parametrize("option", [o for o in TAKERS if o.key], ids=lambda option: option.key)
def test_a_key_gives_what_its_flag_gives(option, load):
    needed = "compare = 'uv.lock'\n"
    if option.name in ("metrics", "trace", "tiny"):
        needed += "run = 'true'\n"
    cell = load(f"[cells.a]\n{needed}{REFERENCE['as_key'](option)}").cells["a"]
    expected = option.is_switch or option.read(option.example)
    if option.kind is Path:
        expected = "ci" / expected
    assert getattr(cell, option.name) == ((expected,) if option.repeats else expected)


@pytest.mark.parametrize("name", RELEASED_FLAGS)
def test_a_command_keeps_its_released_flags(name):
    taken = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
    assert set(RELEASED_FLAGS[name].split()) <= taken


def test_a_cell_keeps_its_released_keys():
    keys = {field.alias or name for name, field in Cell.model_fields.items()}
    assert set(RELEASED_KEYS.split()) <= keys


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bisect lib==1.0 1.0 1.2", "is not a package name"),
        ("bisect lib 1.0", "Missing argument 'B'"),
        ("check lib=1.0", "is not a requirement"),
        ("check lib 1.0", "Write a pin as NAME==1.0"),
        ("check lib===latest", "'latest' is not a version number"),
        ("check --rerunn", "--rerun"),
        ("check --suite fast", "'fast' is not one of 'quick', 'full'"),
        ("check --ranks 17", "'17' is not a whole number from 1 to 16"),
        ("check --layers 1.5", "'1.5' is not a whole number of 1 or more"),
        ("check --timeout nan", "not a number of seconds"),
        ("check --python 2.7", "from 3.9 on"),
        ("check --as-of 2024-13-01", "is not a date"),
        ("check --from ''", "The path is empty"),
        ("check --wheelhouse a.txt", "'a.txt' is a file, and not a folder"),
        ("watch --state .", "'.' is a folder, and not a file"),
        ("compare a b --untested torch==2", "is not a package name"),
        ("check --untested torch", "No such option"),
        ("list --rerun", "No such option"),
    ],
)
def test_a_bad_argument_is_named_with_its_fault(line, message):
    Path("a.txt").touch()
    name, *words = shlex.split(line)
    with pytest.raises(click.UsageError) as refusal:
        COMMANDS[name].make_context(name, words)
    assert message in refusal.value.format_message()
