"""Recognises secrets: by their name, by their shape, or by the text around them."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

# These three patterns see a name as upper-case words, joined by underscores.
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|WEBHOOK|CONNECTION_STRING|TOKEN(?![A-Z])"
    r"|(API|ACCESS|AUTH|PRIVATE|ACCOUNT|LICENSE)_?(KEY|TOKENS)|_PWD$|(^|_)(KEY|PASS)(_?\d+)?$"
    r"|(^|_)(PAT|AUTH|AUTHORIZATION|BEARER|JWT|COOKIE|DSN|SAS|CREDS)(_|$)"
)
# A name that says where a secret is or how it is used, as in HF_TOKEN_PATH.
_ABOUT_A_SECRET = re.compile(
    r"_(PATH|FILE|DIR|SOCK|NAME|USER|USERNAME|ENV|TYPE|MODE|METHOD|PROVIDER|HELPER|ENDPOINT"
    r"|IDS?|INDEX|LEN|LENGTH|SIZE|LIMIT|COUNT|BUDGET|POLICY)$"
)
# In machine learning, "token", "key" and "pass" often mean no secret, as in --pad_token.
_OF_A_MODEL = re.compile(
    r"(^|_)(PAD|EOS|BOS|UNK|SEP|CLS|MASK|STOP|END|START|SPECIAL|IMAGE|VIDEO|AUDIO|PER|MAX|MIN|NEXT"
    r"|FIRST|LAST|PLACEHOLDER|TEXT|LABEL|INPUT|OUTPUT|PROMPT|RESPONSE|ANSWER|METRIC|LOSS|DATASET"
    r"|JSON|COLUMN|CACHE|SORT|PARTITION|PUBLIC|FORWARD|BACKWARD|SINGLE)_(TOKEN|KEY|PASS)(_|$)"
)
_SWITCH = re.compile(r"true|false|none|null|yes|no|on|off|auto|enabled|disabled|\d|\*+", re.I)
_NUMBER = re.compile(r"[\d_.]+(e-?\d+)?")
# A shell variable or a substitution, which stands for a secret without showing it.
_REFERENCE = re.compile(r"""^["'\\]*(\$[A-Za-z_]|`)|\$(\{\w+|[A-Z_][A-Z0-9_]+\b|\()""")

# In each pattern the group is the secret. A reproduce command shows $KEY in its place.
_PATTERNS = {
    "URL_CREDENTIALS": r"://(?!git@)([^/\s]+)@",
    "URL_SIGNATURE": (
        r"(?i)[?&;](?:[\w-]{0,40}(?:signature|credential|token|secret|password|api[_-]?key)"
        r"""|sig|key|auth|jwt)=([^\s&#"'<>]{4,})"""
    ),
    "AUTH_TOKEN": (
        r"""(?i)\b(?:authorization["']?[:=] ?["']?(?:bearer|basic|token) """
        r"|bearer (?=[a-z]*[\d_.-]\w))([\w.~+/=-]{4,})"
    ),
    "WEBHOOK_PATH": r"(?:hooks\.slack\.com|\.webhook\.office\.com|discord\.com/api)/([\w/@-]{20,})",
    "PRIVATE_KEY": (r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?:[\w+/=\s:,]|\\+[rn]|-(?!-)){16,})"),
    "TOKEN": (
        r"\b((?:hf|gh[pousr]|npm|api_org)_[A-Za-z0-9]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
        r"|(?:github_pat_|glpat-|wandb_v1_|nvapi-|xox[abeprs]-|pypi-Ag|AIza|ya29\.)[\w-]{20,}"
        r"|sk[-_](?=[\w-]{0,40}[A-Za-z0-9]{16})[\w-]{20,}|eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]+)"
    ),
}
# NAME=value, name: value and "name": "value". The value is not consumed, as it may hold another.
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80})\\?["']? ?[=:] ?"""
    r"""(?=(?P<quote>\\?["'])?(?P<value>(?(quote)[^"'\n\x1e\x1f]|[^\s"',;&)}\]]){4,4000}))"""
)
# Alone, these words are too common in logs to prove that a secret follows.
_EVERYDAY_NAMES = ("key", "pass", "auth", "token")


class Secret(NamedTuple):
    """Where a secret lies in a text, and a name for the variable that could hold it."""

    start: int
    end: int
    name: str


def is_secret(name: str, value: str) -> bool:
    """Return whether a variable, an option or a config key of this name holds a secret."""
    name = variable_name(name)
    if not _SECRET_NAME.search(name) or _ABOUT_A_SECRET.search(name) or _OF_A_MODEL.search(name):
        return False
    if _NUMBER.fullmatch(value) and not re.search("PASS|PWD|SECRET|API", name):
        return False
    return bool(value.strip()) and not _SWITCH.fullmatch(value) and not _is_path(value)


def is_a_word(name: str, value: str) -> bool:
    """Tell `monitor_key: val_loss`, and a vocabulary's `"secret": 123456`, from a secret."""
    is_certain = re.search("PASS|PWD|SECRET|API|ACCESS|AUTH|CREDENTIAL", variable_name(name))
    return value.isdigit() or not (is_certain or re.search(r"\d.*\d|[A-Za-z0-9]{16}", value))


def variable_name(name: str) -> str:
    """Spell --api-key or apiKey as API_KEY."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).strip("_").upper()


def is_reference(value: str) -> bool:
    """Return whether the text names a variable, such as $HF_TOKEN, in place of a value."""
    return bool(_REFERENCE.search(value))


def find(text: str) -> Iterator[Secret]:
    """Yield the secrets known by their shape, or by a name before them. They may overlap."""
    for name, pattern in _PATTERNS.items():
        for match in re.finditer(pattern, text):
            if not is_reference(match[1]):
                yield Secret(*match.span(1), name)
    for match in _NAMED.finditer(text):
        name, value = match["name"], match["value"]
        if is_secret(name, value) and _is_literal(match) and not is_reference(value):
            yield Secret(*match.span("value"), variable_name(name))


def _is_literal(match: re.Match[str]) -> bool:
    """Tell a value from prose and from source code, as in a traceback's `token=args.token`."""
    name, value = match["name"], match["value"]
    looks_random = len(value) >= 8 and bool(re.fullmatch(r"[\w+/=-]*\d[\w+/=-]*", value))
    if name.lower() in _EVERYDAY_NAMES and not (name.isupper() and match[0].endswith("=")):
        return looks_random and len(value) >= 20
    if re.match(r"(?i)(bearer|basic|token)\b|<\w+>", value):
        return False
    return bool(match["quote"]) or (name.isupper() and match[0].endswith("=")) or looks_random


def _is_path(value: str) -> bool:
    """Return whether the value is a path. A slash proves nothing, since base64 has them too."""
    if re.fullmatch(r"(~|\.{0,2})/[\w./-]*\.\w{1,5}|(~|\.{1,2})/[\w./-]+|(/[a-z_.-]+){2,}", value):
        return True
    return (
        value.isprintable()
        and bool(re.search("[/.]", value))
        and os.access(value.split(os.pathsep)[0], os.F_OK)
    )
