"""Words the part of a job's signature that tells apart failures with one exit code and type.

It must stay the same while the failure does, so numbers, paths and printed values are masked.
"""

import re

from driftbisect.util.redact import clean
from driftbisect.workloads.tracebacks import Raised

MOST_CHARACTERS = 120
_IN_BRACKETS = re.compile(r"\[[^][]*\]|\{[^{}]*\}|<[^<>]* at 0x\w+>")
# A path, or a word with a digit in it.
_VARYING = re.compile(r"[\w.~-]*/[\w./-]+|[-+]?[\w.+-]*\d[\w.+-]*%?|-?\b(?:nan|inf)\b")
# The statement of each frame. Python may underline a part of it.
_STATEMENT = re.compile(r'^  File ".*\n(?:    (.*))?', re.M)
# How pytest and unittest name a test that failed.
_FAILED_TEST = re.compile(r"^(?:FAILED|ERROR|FAIL:|ERROR:) (?:\S+::)?(test\w*)", re.M)
# Libraries print these at any time, and other ones in each release.
_LOGGING = re.compile(r"warn|\b(info|debug)\b|^\s|^\[\S*(rank|[IWE]\d)|\d+%\|", re.I)


def of_exception(exception: Raised, raised_in: str) -> str:
    """Return the message and the function. A message without words gives way to the statement."""
    words = _masked(exception.summary)
    if not re.search(r"[^\W\d]", words):
        statements = _STATEMENT.findall(exception.frames)
        words = statements[-1].strip()[:MOST_CHARACTERS] if statements else ""
    return f"{words} (in {raised_in})".strip()


def of_output(output: str) -> str:
    """For a job that raised nothing: return the tests that failed, or the last thing it said."""
    if tests := _FAILED_TEST.findall(output):
        return ", ".join(sorted(set(tests)))
    said = (line for line in reversed(output.splitlines()) if line and not _LOGGING.search(line))
    return _masked(next(said, "no message"))


def _masked(text: str) -> str:
    # Secrets go first, since masking and cutting would leave parts of them unrecognised.
    text = clean(text)[: 20 * MOST_CHARACTERS]
    while _IN_BRACKETS.search(text):
        text = _IN_BRACKETS.sub("#", text)
    text = re.sub(r"#([\s,;]*#)+", "#", _VARYING.sub("#", text))
    return " ".join(text.split())[:MOST_CHARACTERS]
