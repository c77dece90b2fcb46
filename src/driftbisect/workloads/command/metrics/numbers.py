"""Reads a number as programs print it: with thousands separators, a multiplier or a unit."""

import re
from typing import NamedTuple

# Everything that might belong to a printed number. `parse` decides whether it is one.
PRINTED = (
    r"[-+]?(?:(?i:nan|inf(?:inity)?)\b|\d{1,3}(?: \d{3})+\b(?![.:/%])"
    r"|\.?\d(?:[.,_':/\u00a0\u202f]?\d)*\.?(?:[eE][-+]?\d+)?)"
)
_NUMBER = re.compile(
    r"[-+]?(?:nan|inf(?:inity)?|(?:(?:[1-9]\d{0,2}(?:[,_'\u00a0\u202f]\d{3})+|\d+)\.?\d*|\.\d+)"
    r"(?:e[-+]?\d+)?)",
    re.I,
)
_SUFFIX = re.compile(r"(?P<gap> ?)(?P<unit>[A-Za-zµμ]+)(?P<per>/[a-z]+)?(?P<rest> ?[:=]|\w)?")
_MULTIPLIERS = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
# Programs change the unit as a value grows, so each is converted: its factor, and its base unit.
_UNITS = {
    "ns": (1e-9, "seconds"),
    **dict.fromkeys(["us", "µs", "μs"], (1e-6, "seconds")),
    **dict.fromkeys(["ms", "msec"], (1e-3, "seconds")),
    **dict.fromkeys(["s", "sec", "secs", "seconds"], (1.0, "seconds")),
    **dict.fromkeys(["min", "mins", "minutes"], (60.0, "seconds")),
    **dict.fromkeys(["h", "hours"], (3600.0, "seconds")),
    **{f"{prefix}iB": (1024.0**power, "bytes") for power, prefix in enumerate("KMGT", start=1)},
    **{f"{prefix}B": (factor, "bytes") for prefix, factor in _MULTIPLIERS.items()},
    **{
        prefix + counted: (factor, "")
        for prefix, factor in _MULTIPLIERS.items()
        for counted in ("", "tok", "tokens", "FLOP", "FLOPs", "FLOPS")
    },
}


class Number(NamedTuple):
    # None if the text cannot be read with certainty, as with 0,5 or 1:30 or 3/10.
    value: float | None
    unit: str = ""


def parse(printed: str, following: str = "", name: str = "") -> Number:
    """Read the number in `printed`. The text `following` it may start with its unit."""
    if re.fullmatch(r"-?\d*\.\d+/\d*\.\d+", printed):  # the newest value, and a running mean
        printed = printed.partition("/")[0]
    if not _NUMBER.fullmatch(printed):
        return Number(None)
    value = float(re.sub(r"[,_'\s]", "", printed))
    suffix = _SUFFIX.match(following)
    if not suffix:
        return Number(value)
    if suffix["rest"]:
        # Either the next field begins, or the number goes on, as in 1m30s and 0x1f.
        goes_on = not suffix["gap"] and suffix["rest"].isdigit()
        return Number(None if goes_on else value)
    if suffix[0].strip() == "s/it" and value and not re.search("time|latency|duration", name):
        return Number(1 / value)  # tqdm prints a rate below 1 it/s upside down
    factor, unit = _UNITS.get(suffix["unit"], (1.0, ""))
    return Number(value * factor, unit)
