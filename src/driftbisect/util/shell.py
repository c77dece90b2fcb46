"""Finds the secrets in a shell command, and rewrites it to take them from variables."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from driftbisect.util import redact, secrets
from driftbisect.util.secrets import Secret

# In unquoted text these stand for a gap between words, and for a $ or ` that the shell acts on.
# Regular expressions count both as white space.
_GAP, _EXPANSION = "\x1f", "\x1e"
_VALUE = r"(?P<value>[^\x1e\x1f]+)"
_NAMED = (
    re.compile(rf"(?<![^\x1f=,])[-+]*(?P<name>[A-Za-z_][\w.-]*)=(?={_VALUE})"),
    re.compile(rf"(?<![^\x1f])--?(?P<name>[A-Za-z][\w.-]*)\x1f+(?!-)(?={_VALUE})"),
)
# The options and programs whose next argument is itself a command.
_TAKES_A_COMMAND = r"-[a-z]{0,3}c|--run|--wrap|eval|ssh\x1f+[^\x1f]+"
# Programs that take a secret by its position.
_UNNAMED = {
    "WANDB_API_KEY": re.compile(rf"\bwandb\x1f+login\x1f+(?:--\w+\x1f+)*(?!-){_VALUE}"),
    "CREDENTIALS": re.compile(rf"\bcurl\x1f[^\n]*?(?<=\x1f)(?:-u|--user)\x1f+{_VALUE}"),
}


@dataclass
class _Unquoted:
    """A command as the shell reads it: without its quotes and backslashes."""

    text: str = ""
    # For each character: its span in the command as typed, and the quote that is open there.
    spans: list[tuple[int, int]] = field(default_factory=list)
    quotes: list[str] = field(default_factory=list)


def remember_secrets(command: str) -> str:
    """Hide the secrets that the command holds from all later output. Return it unchanged."""
    for name, value in secrets_in(command):
        redact.remember(name, value)
    return command


def secrets_in(command: str) -> list[tuple[str, str]]:
    """Return the name and the value of each secret that the command holds."""
    text = _unquote(command).text
    return [(secret.name, text[secret.start : secret.end]) for secret in _find(text)]


def with_variables(command: str) -> str:
    """Replace each secret with a variable: `KEY=abc cmd` becomes `KEY=$KEY cmd`."""
    unquoted = _unquote(command)
    values: dict[str, str] = {}
    parts: list[str] = []
    copied = 0
    for secret in redact.merged(_find(unquoted.text)):
        name = _free_name(secret.name, unquoted.text[secret.start : secret.end], values)
        start, end = unquoted.spans[secret.start][0], unquoted.spans[secret.end - 1][1]
        # The variable goes between the quotes that are open at the two ends of the secret.
        close, reopen = unquoted.quotes[secret.start], unquoted.quotes[secret.end - 1]
        if close and command[start - 1] == close and _is_quote(unquoted, start - 1):
            start, close = start - 1, ""
        if reopen and command[end : end + 1] == reopen:
            end, reopen = end + 1, ""
        before = command[copied:start]
        # An assignment at the start needs no quotes. An argument does, as it may hold spaces.
        is_assignment = re.fullmatch(r"\s*(\w+=[\w$./,-]*\s+)*\w+=", "".join(parts) + before)
        ends_word = not reopen and command[end : end + 1].isspace()
        variable = f"${name}" if is_assignment and ends_word else f'"${name}"'
        parts += [before, close, variable, reopen]
        copied = end
    return "".join(parts) + command[copied:]


def _is_quote(unquoted: _Unquoted, position: int) -> bool:
    """Return whether the typed character is a quote of the shell's, and not part of a word."""
    return not any(start <= position < end for start, end in unquoted.spans)


def _free_name(wanted: str, value: str, values: dict[str, str]) -> str:
    """Return a variable name for the value. Two different values never share one."""
    name, number = wanted, 1
    while values.setdefault(name, value) != value:
        number += 1
        name = f"{wanted}_{number}"
    return name


def _find(text: str) -> Iterator[Secret]:
    """Yield the secrets in unquoted text, also those in a quoted command, as after `bash -c`."""
    for pattern in _NAMED:
        for match in pattern.finditer(text):
            name, value = match["name"], match["value"]
            if secrets.is_secret(name, value) and not _is_inner_command(match):
                yield Secret(*match.span("value"), secrets.variable_name(name))
    for name, pattern in _UNNAMED.items():
        for match in pattern.finditer(text):
            yield Secret(*match.span("value"), name)
    for secret in redact.find(text):
        if not re.search("[\x1e\x1f]", text[secret.start : secret.end]):
            yield secret
    for word in re.finditer(r"[^\x1f]+", text):
        if re.search(r"[ \t\n;]", word[0]) and (inner := _unquote(word[0])).text != word[0]:
            for start, end, name in _find(inner.text):
                first, last = inner.spans[start][0], inner.spans[end - 1][1]
                yield Secret(word.start() + first, word.start() + last, name)


def _is_inner_command(match: re.Match[str]) -> bool:
    """Return whether the match lies in a quoted command, as in `sh -c 'KEY=abc cmd'`.

    That word looks like one assignment, but the value ends at the space.
    """
    before = match.string[: match.start()]
    return bool(re.search(rf"(?<![^\x1f])({_TAKES_A_COMMAND})[\x1f=]+[^\x1f]*$", before))


def _unquote(command: str) -> _Unquoted:
    """Read the command's quotes as a POSIX shell does, and keep where each character came from."""
    unquoted, quote = _Unquoted(), ""
    position = 0
    while position < len(command):
        start, character = position, command[position]
        following = command[position + 1 : position + 2]
        position += 1
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
            continue
        if (
            character == "\\"
            and following
            and (not quote or (quote == '"' and following in '"\\$`'))
        ):
            character = _GAP if following == "\n" else following
            position += 1
        elif character in "$`" and quote != "'":
            character = _EXPANSION
        elif character in " \t\n;&|()<>" and not quote:
            character = _GAP
        unquoted.text += character
        unquoted.spans.append((start, position))
        unquoted.quotes.append(quote)
    return unquoted
