"""Reads the exceptions out of the text that a Python process printed."""

import re
from dataclasses import dataclass

# A traceback's frames, and then the first line that is not indented.
_TRACEBACK = re.compile(
    r'^(?P<frames>  File ".*\n(?:[ \t].*\n)*)(?P<kind>(?:[\w<>]+\.)*\w+)(?:: ?(?P<summary>.*))?$',
    re.M,
)
_LINK = re.compile(
    r"\n\n(?:The above exception was the (?P<direct>direct cause) of the following exception"
    r"|During handling of the above exception, another exception occurred):\n\n"
    r"Traceback \(most recent call last\):\n\Z"
)
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.M)


@dataclass(frozen=True)
class Raised:
    """One exception, as it was printed."""

    # Its type as the traceback names it, such as "urllib.error.HTTPError".
    kind: str
    # The first line of its message.
    summary: str
    # What was printed after that line: the rest of the message, and perhaps unrelated output.
    following: str = ""
    frames: str = ""
    # The exception that was being handled, and whether this one was raised `from` it.
    earlier: "Raised | None" = None
    caused_by_earlier: bool = False

    @property
    def name(self) -> str:
        """The name of its type, without the module."""
        return self.kind.rpartition(".")[2]

    @property
    def chain(self) -> list["Raised"]:
        """This exception, and then each earlier one that led to it."""
        chain = [self]
        while chain[-1].earlier:
            chain.append(chain[-1].earlier)
        return chain


def without_rank_prefixes(output: str) -> str:
    """Remove the "[rank1]: " that torch puts before each line of a rank's traceback."""
    return _RANK_PREFIX.sub("", output)


def parse(output: str) -> list[Raised]:
    """Return the exceptions in the output, in the order in which they were printed."""
    matches = list(_TRACEBACK.finditer(output))
    ends = [match.start() for match in matches[1:]] + [len(output)]
    exceptions: list[Raised] = []
    link = None
    for match, end in zip(matches, ends, strict=False):
        following = output[match.end() : end]
        exceptions.append(
            Raised(
                kind=match["kind"],
                summary=match["summary"] or "",
                following=following,
                frames=match["frames"],
                earlier=exceptions[-1] if link else None,
                caused_by_earlier=bool(link and link["direct"]),
            )
        )
        link = _LINK.search(following)
    return exceptions
