"""Makes the keys of the matrix file's tables from the declarations of the options."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from driftbisect.model import parsing, stack_files
from driftbisect.model.flags import Option, options_of
from driftbisect.util.validation import Table


def table_of(*groups: type) -> Any:
    """Return a model of a table, with a field for each of these groups' options that has a key."""
    fields: dict[str, Any] = {
        option.name: (_annotation(option), Field(option.default, alias=option.key))
        for option in options_of(*groups)
        if option.key
    }
    return create_model("OptionKeys", __base__=Table, **fields)


def in_folder(read: Callable[[str], Path] = parsing.path) -> AfterValidator:
    """Read a path, and start it from the matrix file's folder: the context of the validation."""
    return AfterValidator(lambda text, info: Path(info.context or "", read(text.strip())))


def files_of_a_stack(kind: type) -> Any:
    """Annotate a key that takes one file or a list, and gives them as one path of this type."""
    files = Annotated[list[Annotated[str, in_folder()]], Field(min_length=1)]
    joined = AfterValidator(lambda paths: kind(stack_files.join(paths)))
    return Annotated[files, BeforeValidator(_as_list), joined] | None


def _annotation(option: Option) -> Any:
    """A key has the TOML type of its option, and is then read as the flag's text would be."""
    read = option.read_key or option.read
    one: Any
    if option.is_switch:
        return bool
    if option.joins_files:
        return files_of_a_stack(Path)
    if option.kind is Path:
        one = Annotated[str, in_folder(read)]
    else:
        one = Annotated[option.kind, AfterValidator(lambda value: read(str(value)))]
    if not option.repeats:
        return one | None
    return Annotated[list[one], BeforeValidator(_as_list), AfterValidator(lambda items: (*items,))]


def _as_list(value: object) -> object:
    """A list of one string may be written without the brackets."""
    return [value] if isinstance(value, str) else value
