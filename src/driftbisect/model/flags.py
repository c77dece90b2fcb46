"""Declares an option, as a field of a dataclass of options.

The one declaration gives the flag and its help (commands/flags.py), the key in a cell of the matrix
file (config/option_keys.py), the entry in docs/options.md, and the words in a reproduce command.
"""

import dataclasses
import typing
from collections.abc import Callable
from typing import Any, TypeVar

Group = TypeVar("Group")


@dataclasses.dataclass(frozen=True)
class Option:
    # The flag as the help shows it, such as "--ranks N" or "-k, --keywords EXPR".
    usage: str
    help: str
    # A value, as it would be typed after the flag. A switch has none.
    example: str = ""
    # False makes the option a switch, and () makes it one that may be repeated.
    default: Any = None
    # What happens without the option, if the default does not say.
    otherwise: str = ""
    # Turns typed text into the value, or raises a ValueError that says what a right value is.
    read: Callable[[str], Any] = str
    # The page of the docs that says more.
    see: str = ""

    # The key that sets the option in a cell, if there is one. The flag overrides the key.
    key: str = ""
    # Takes the place of `read` for the key.
    read_key: Callable[[str], Any] | None = None
    # Whether the flag's values are added to the cell's, and do not replace them.
    adds_to_cell: bool = False
    # Another option of the group, whose flag sets the cell's value of this one aside.
    cleared_by: str = ""
    # Whether the flag may be repeated, and the key be a list, to give several files as one stack.
    joins_files: bool = False
    # Whether empty text is a value. Otherwise it is taken for a shell variable that was not set.
    may_be_empty: bool = False

    # Whether it changes which cases there are, so that `list` takes it.
    lists_cases: bool = False
    # For an option of the checks: whether --run may be given beside it.
    allowed_with_run: bool = False
    # Whether a reproduce command repeats it.
    reproduced: bool = True

    # The field's name, and the type of one value: bool, int, float, str or Path.
    name: str = ""
    kind: type = str

    @property
    def flags(self) -> list[str]:
        return [word.rstrip(",") for word in self.usage.split() if word.startswith("-")]

    @property
    def metavar(self) -> str | None:
        return None if self.is_switch else self.usage.split()[-1]

    @property
    def is_switch(self) -> bool:
        return self.default is False

    @property
    def repeats(self) -> bool:
        return isinstance(self.default, tuple)

    @property
    def has_default(self) -> bool:
        return not (self.default is None or self.is_switch or self.repeats)

    @property
    def default_in_words(self) -> str:
        return self.otherwise or (str(self.default) if self.has_default else "")

    def is_given(self, group: object) -> bool:
        value = getattr(group, self.name)
        return value != self.default and (value != "" or self.may_be_empty)


def option(usage: str, help: str, **details: Any) -> Any:
    """Declare a field of a dataclass of options. The details are the fields of `Option`."""
    declared = Option(usage, help, **details)
    return dataclasses.field(default=declared.default, metadata={Option: declared})


def options_of(*groups: Any) -> list[Option]:
    """Return the options that these dataclasses declare. Fields of one name are one option."""
    fields = {field.name: field for group in groups for field in dataclasses.fields(group)}
    return [
        # The annotation is one of `X`, `X | None` and `tuple[X, ...]`.
        dataclasses.replace(
            field.metadata[Option], name=name, kind=(typing.get_args(field.type) or [field.type])[0]
        )
        for name, field in fields.items()
    ]


def over_cell(given: Group, cell: object) -> Group:
    """Combine a group of options from the command line with a cell's values of the same names."""
    declared = options_of(given)
    on_command_line = {each.name for each in declared if each.is_given(given)}
    values = {}
    for each in (each for each in declared if each.key):
        if each.adds_to_cell:
            values[each.name] = (*getattr(cell, each.name), *getattr(given, each.name))
        elif on_command_line.isdisjoint([each.name, each.cleared_by]):
            values[each.name] = getattr(cell, each.name)
    return dataclasses.replace(given, **values)  # type: ignore[type-var]


def as_flags(group: object) -> list[str]:
    """Return the words with which a reproduce command gives this group of options again."""
    words: list[str] = []
    for each in options_of(group):
        if not (each.reproduced and each.is_given(group)):
            continue
        flag, value = each.flags[0], getattr(group, each.name)
        if each.is_switch:
            words.append(flag)
        else:
            for item in value if each.repeats else [value]:
                words += [flag, str(item)]
    return words
