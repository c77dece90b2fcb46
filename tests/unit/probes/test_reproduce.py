"""A reproduce command, read by the real commands, must give the same stack and workload."""

import copy
import shlex
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftbisect.cli import driftbisect
from driftbisect.commands import flags
from driftbisect.config.matrix_file import MatrixFile
from driftbisect.model import case_id, parsing
from driftbisect.model.flags import options_of
from driftbisect.model.stack import Recipe, Stack, name_of
from driftbisect.probes.options import ProbeOptions
from driftbisect.probes.reproduce import Reproducer
from driftbisect.stacks.options import StackOptions
from driftbisect.util import shell
from driftbisect.util.redact import clean
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.command.options import CommandOptions

VERSIONS = {
    "lib": "1.1",
    "numpy": "2.0",
    "other": "3.0+cpu",
    "tool": "git+https://example.org/t@a1",
}
DATE = datetime(2024, 2, 1, 12, tzinfo=timezone.utc)
TEXT = st.text("ab -='\"$\\[](),*~#;é\n", min_size=1, max_size=8)
# Values for the options that do not take just any text. The rest are tried with their examples.
VALUES = {
    parsing.requirement: st.sampled_from(["numpy", "other[gpu]", "other<4", "lib[extra]"]),
    parsing.seconds: st.floats(1e-6, 1e6),
    parsing.share: st.floats(1e-9, 0.99),
    parsing.path: TEXT.map(lambda name: parsing.path(f"{name}.x")),
    shell.remember_secrets: TEXT,
    str: TEXT,
}


class Resolver:
    """Gives each package its pinned version, or else the one that it had at the date."""

    def __init__(self, at_the_date, variables=None):
        self.at_the_date = at_the_date
        self.sources = SimpleNamespace(
            is_from_host=lambda name, version: False,
            variables_for_files=lambda: variables or {},
            index=SimpleNamespace(release=lambda name, version: SimpleNamespace(uploaded=DATE)),
        )

    def first_met(self, requirement):
        return DATE

    def dated(self, wanted, date, python):
        pinned = {name_of(pin): pin.partition("==")[2] for pin in wanted if "==" in pin}
        return Stack(Recipe(tuple(wanted), python, date), self.at_the_date | pinned)


def values_of(option):
    if option.is_switch:
        return st.booleans()
    value = VALUES.get(option.read, st.just(option.read(option.example)))
    return st.lists(value, max_size=2).map(tuple) if option.repeats else value


def any_options(options_class):
    """Any choice of the class's flags. A flag that is added later is tried too."""
    fields = {option.name: values_of(option) for option in options_of(options_class)}
    return st.fixed_dictionaries({}, optional=fields).map(lambda given: options_class(**given))


def parsed(line):
    """Return the Options that the command line gives, and its other arguments."""
    _, name, *words = shlex.split(line)
    given = driftbisect.get_command(None, name).make_context(name, words).params
    return flags.run_options()(lambda options, **rest: (options, rest))(**given)


@pytest.fixture(scope="module")
def workloads():
    """Listing the checks takes a process, so each kind of workload is built once."""
    built = {}
    for kind, extra in {CheckOptions: "", CommandOptions: "--run true"}.items():
        options, _ = parsed(f"driftbisect check --device cpu {extra}")
        built[kind] = options.workload(MatrixFile())
    return built


def with_options(workloads, options):
    workload = copy.copy(workloads[type(options)])
    workload.job = workload._options = options
    return workload


@settings(max_examples=80)
@given(
    stack_options=any_options(StackOptions),
    probe=any_options(ProbeOptions),
    chosen=any_options(CheckOptions) | any_options(CommandOptions),
    config=st.none() | st.just(Path("-my matrix.toml")),
    date=st.none() | st.datetimes(datetime(2020, 1, 1), timezones=st.just(timezone.utc)),
    shows_a_move=st.booleans(),
)
def test_any_reproduce_command_parses_back(
    workloads, stack_options, probe, chosen, config, date, shows_a_move
):
    if isinstance(chosen, CheckOptions):
        config = chosen.matrix_file
    workload, from_file = with_options(workloads, chosen), bool(stack_options.from_path)
    case = next(iter(workload.cases))
    stack = Stack(Recipe(("lib", "numpy", "tool"), "3.10", date), VERSIONS, date)
    reproducer = Reproducer(stack_options, probe, workload, Resolver(VERSIONS), from_file, config)

    if shows_a_move:
        before = replace(stack, versions=VERSIONS | {"lib": "1.0"})
        options, rest = parsed(clean(reproducer.bisect((before, stack), case, "lib")))
        assert (rest["package"], rest["a"], rest["b"]) == ("lib", "1.0", "1.1")
        pins = [*options.stack.added, "lib==1.1"]
    else:
        options, rest = parsed(clean(reproducer.check_of_finding(stack, case, "lib")))
        assert (name_of(rest["pins"][0]), rest["as_of"]) == ("lib", date)
        pins = rest["pins"]

    # The variant: whatever the date or the file would not give is pinned at the stack's version.
    pinned = {name_of(pin): pin for pin in pins}
    asked = {"lib", "tool", *map(name_of, stack_options.added)}
    assert pinned.keys() == (asked if date or from_file else VERSIONS.keys())
    assert all(pin.endswith(VERSIONS[name]) for name, pin in pinned.items())
    overrides = [r for r in stack_options.overrides if not (shows_a_move and name_of(r) == "lib")]
    expected = replace(stack_options, added=(), overrides=tuple(overrides), python="3.10")
    assert replace(options.stack, added=()) == expected

    # The workload.
    assert options.probe == replace(probe, device="cpu", rerun=False)
    assert options.checks.matrix_file == config
    if isinstance(chosen, CheckOptions):
        assert options.checks == replace(chosen, expression=case, suite=None, jobs=None)
    else:
        assert options.command == chosen


@given(st.lists(st.text("aA []()'", min_size=1) | st.just("not"), min_size=1, unique=True))
def test_an_id_selects_its_own_case_alone(ids):
    assert [case_id.select(case, ids) for case in ids] == [[case] for case in ids]


def reproducer_of(workloads, resolver):
    workload = with_options(workloads, CommandOptions(run="HF_TOKEN=abc python job.py"))
    return Reproducer(StackOptions(), ProbeOptions(), workload, resolver, from_user_stack=False)


def test_what_the_date_would_not_give_is_pinned_but_may_move_in_a_bisect(workloads):
    at_the_date = {"lib": "1.0", "held": "2", "moves": "1", "same": "1"}
    old = Stack(Recipe(("lib",), "3.10", DATE), at_the_date | {"held": "1"}, DATE)
    new = replace(old, versions=old.versions | {"lib": "1.1", "moves": "2"})
    reproducer = reproducer_of(workloads, Resolver(at_the_date))
    _, arguments = parsed(reproducer.check_of_finding(new, "run", "lib"))
    assert arguments["pins"] == ("lib==1.1", "held==1", "moves==2")
    options, _ = parsed(reproducer.bisect((old, new), "run", "lib"))
    assert options.stack.added == ("held==1",)


def test_secrets_become_variables_and_indexes_come_first(workloads):
    stack = Stack(Recipe(("lib",), "3.10", None), {"lib": "git+https://me:pw@example.org/lib@a1"})
    resolver = Resolver({}, {"UV_INDEX": "https://example.org/a https://example.org/b"})
    assert clean(reproducer_of(workloads, resolver).check(stack, "run")) == (
        "UV_INDEX='https://example.org/a https://example.org/b' "
        """driftbisect check 'lib @ git+https://'"$URL_CREDENTIALS"'@example.org/lib@a1' """
        "--python 3.10 --device cpu --run 'HF_TOKEN=$HF_TOKEN python job.py'"
    )
