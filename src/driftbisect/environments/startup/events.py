"""Appends events to the one file that all the processes of a probe share.

An event is a kind and some texts. Each is written at once, so a process that is killed loses none.
"""

import os

BETWEEN_FIELDS = b"\0,"
AFTER_AN_EVENT = b"\0\n"

_FILE = os.environ.get("DRIFTBISECT_EVENTS", "")


def add(kind: str, *fields: object) -> int:
    """Append the event, and return the size that the file has then."""
    texts = [str(field).replace("\0", "") for field in (kind, *fields)]
    encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
    try:
        # Opened each time, because a program may close descriptors that it does not know.
        file = os.open(_FILE, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, BETWEEN_FIELDS.join(encoded) + AFTER_AN_EVENT)
            return os.lseek(file, 0, os.SEEK_CUR)
        finally:
            os.close(file)
    except OSError:
        return 0  # the probe is over, or the disk is full, which the tool notices by itself


def folders(variable: str) -> "tuple[str, ...]":
    """Return the folders that the variable lists, each with a slash at its end."""
    return tuple(folder + "/" for folder in os.environ.get(variable, "").splitlines())
