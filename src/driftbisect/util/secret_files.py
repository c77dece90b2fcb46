"""Reads the secrets out of a file: a .env file, a script, a config file, or a token on its own."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from dotenv.parser import parse_stream

from driftbisect.util import secrets

LARGEST = 256_000
# The path of a file that exists to hold secrets, from its last folder on.
_FOR_SECRETS = re.compile(
    r"[/.]env(rc)?\b(?!/)|netrc$|/(secrets?|\.secrets?)/[^/]+$"
    r"|[/._-](secrets?|credentials?|creds|passwords?|token|(api_?)?keys?)([._-][^/]*)?$",
    re.I,
)
SCRIPTS = (".sh", ".bash", ".sbatch", ".slurm", ".env", "")
_SETTINGS = (*SCRIPTS, ".py", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".txt")
# Such a name explains a value that looks random.
_AN_IDENTIFIER = re.compile(r"sha|hash|commit|rev|head|refs/|version|digest|(\b|_)(uu)?id\b", re.I)
_ASSIGNMENT = re.compile(
    r"""^[\s-]*["']?([\w.-]{3,80})["']? *[=:] *([^\s"'#,]+) *(?:#.*)?$""", re.M
)


def is_for_secrets(file: Path) -> bool:
    """Return whether the name says that the file holds secrets, as .env and hf_token.txt do."""
    is_sample = file.suffix in (".example", ".sample", ".template")
    return bool(_FOR_SECRETS.search(str(file))) and file.suffix != ".py" and not is_sample


def text_of(file: Path) -> str:
    """Return the text of a small file. Any other path gives an empty text."""
    try:
        content = file.read_bytes() if file.is_file() and file.stat().st_size <= LARGEST else b""
    except (OSError, ValueError):
        return ""
    is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    return "" if "\0" in text else text.replace("\r\n", "\n")


def read(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each secret in the file."""
    for_secrets = is_for_secrets(file)
    if not for_secrets and file.suffix not in _SETTINGS:
        return
    text = text_of(file)
    if re.fullmatch(r"[^\s=]+=*", word := text.strip()):
        if for_secrets or _is_unexplained(f"{file.parent.name}/{file.name}", word, file):
            yield secrets.variable_name(file.name), word
        return
    found = [(secret.name, text[secret.start : secret.end]) for secret in secrets.find(text)]
    if file.suffix != ".py":  # there, a value without quotes is code
        found += [pair for pair in _ASSIGNMENT.findall(text) if secrets.is_secret(*pair)]
    if for_secrets:
        yield from found
        yield from _variables(text)
        yield from (("PASSWORD", word) for word in re.findall(r"\bpassword\s+([^\s=:]\S*)", text))
    else:
        yield from (pair for pair in found if not secrets.is_a_word(*pair))


def _variables(text: str) -> Iterator[tuple[str, str]]:
    """Yield the variables of a .env file that are named like secrets, or look like them."""
    for name, value, *_ in parse_stream(io.StringIO(text)):
        if name and value and (secrets.is_secret(name, value) or _is_unexplained(name, value)):
            yield name, value


def _is_unexplained(name: str, value: str, file: Path | None = None) -> bool:
    """Return whether the value looks random, and its name gives no reason for that."""
    if _AN_IDENTIFIER.search(name) or (file and {".git", "refs"} & set(file.parts)):
        return False
    if not re.fullmatch(r"[\w+/=-]{20,}", value) or value.startswith("/"):
        return False
    runs = re.findall(r"[A-Za-z0-9]{12,}", value)
    return any(len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]", run)) >= 3 for run in runs)
