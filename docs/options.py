"""Writes options.md from the declarations of the options: nox -s docs"""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from driftbisect.cli import driftbisect
from driftbisect.model.flags import Option

HEAD = """\
# Options

Every flag of [the commands](commands.md). `nox -s docs` writes this page from their declarations.

An option with a key can also be set in a cell of [the matrix file](matrix.md), and the flag then
overrides it. A key that takes a list also takes one string. An option with no default is off.

"All that run cases" stands for {runners}.
"""


def commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def takers() -> dict[Option, list[str]]:
    """Return every option, with the commands that take it."""
    found: dict[Option, list[str]] = {}
    for name, command in commands(driftbisect):
        for flag in command.params:
            if isinstance(flag, click.Option):
                found.setdefault(flag.declared, []).append(name)
    return found


def as_typed(option: Option) -> str:
    return shlex.join(filter(None, [option.flags[0], option.example]))


def as_key(option: Option) -> str:
    value = option.is_switch or option.example
    if option.kind in (int, float):
        value = option.read(option.example)
    return f"{option.key} = {json.dumps([value] if option.repeats else value)}"


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def entry(option: Option, names: list[str], runners: list[str], by_name: dict[str, Option]) -> str:
    taken_by = listed(names)
    if set(runners) <= set(names):
        others = listed([name for name in names if name not in runners])
        taken_by = ", and ".join(filter(None, ["all that run cases", others]))
    sentences = [option.help, "May be repeated." if option.repeats else ""]
    sentences.append(f"See [{option.see.partition('#')[0]}]({option.see})." if option.see else "")
    lines = [" ".join(filter(None, sentences)), "", f"- Commands: {taken_by}"]
    lines += [f"- Default: {option.default_in_words}"] if option.default_in_words else []
    lines += [] if option.is_switch else [f"- Example: `{as_typed(option)}`"]
    if option.key:
        remarks = [f"`{as_key(option)}`"]
        if option.kind is Path:
            remarks.append("relative to the matrix file")
        if option.adds_to_cell:
            remarks.append("to which the flag adds")
        if option.cleared_by:
            remarks.append(f"which `{by_name[option.cleared_by].flags[0]}` sets aside")
        lines.append(f"- In a cell: {', '.join(remarks)}")
    return "\n".join(lines)


def page() -> str:
    options = takers()
    by_name = {option.name: option for option in options}
    runners, uses = options[by_name["run"]], Counter(option.usage for option in options)
    parts = [HEAD.format(runners=listed(runners))]
    for option in sorted(options, key=lambda option: option.flags[0].lstrip("-")):
        names = options[option]
        # A few commands have a flag of their own under a common name.
        whose = f" for {names[0]}" if uses[option.usage] > 1 and len(names) == 1 else ""
        parts.append(f"## `{option.usage}`{whose}\n\n{entry(option, names, runners, by_name)}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
