"""Reads values from the lines that a command prints."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from driftbisect.workloads.command.metrics import numbers
from driftbisect.workloads.command.metrics.numbers import Number
from driftbisect.workloads.command.metrics.reading import (
    EVALUATION,
    OUTPUT,
    STEP_NAMES,
    Place,
    Reading,
    Source,
    of_record,
)

# How much of the text before a value says what kind of line it is.
LONGEST_LEAD = 300

# Some releases print numbers as strings, and some as tensors.
_FIELD = re.compile(
    r"""(?<![\w/.@-])(?P<name>[^\W\d][\w/.@-]{0,80})(?P<quote>["']?)"""
    r"""(?:(?: ?[:=]|\ +\.{3,})\s*(?:["']|tensor\(\[?|np\.float\d+\()?"""
    r"|(?P<bare> +)(?=-?\d+\.\d|nan\b))"
    rf"(?P<number>{numbers.PRINTED})"
)
_NUMBER = re.compile(rf"(?:(?<!\w)|(?![-+])){numbers.PRINTED}")
_TQDM = re.compile(r"(?<![\d.])(?P<count>\d{1,15})(?:/(?P<total>\d{1,15})|it) \[\d+:\d\d[^\]]*\]?")
_KERAS = re.compile(r"[\s\x08]*(?P<count>\d{1,15})/(?P<total>\d{1,15}) .*")
_COUNTER = r"""["']?\s*[:=#]?\s*[\["']?\s*(\d{1,3}(?:,\d{3})+|\d{1,15})(?!\.?\d|[a-zµ]{1,2}\b)"""
_STEPS = [
    re.compile(rf"(?<![a-z_]){name.replace('_', '[_ ]')}{_COUNTER}", re.I) for name in STEP_NAMES
]
_FRACTION = re.compile(r"\[\s*(\d{1,15})/\s*\d+\]")
_EPOCH = re.compile(r"""\bepoch["']?\s*[:=]?\s*[\["']?(\d+\.?\d*)""", re.I)
_RANK = re.compile(r"""(?:\b(?:local_|global_)?rank["']?\s*[:=]?\s*|^\[default)(\d{1,6})""", re.I)
_PHASE = re.compile(rf"(?<![\w/.-])(?:({EVALUATION})|train|training)(?![\w/-]|\.\w)", re.I)
_PHASE_AFTER = re.compile(rf"""(?:[(\[=]|:\ ?)["']?({EVALUATION})\b(?![\w/-]|\ \w+[:=])""", re.I)
# Words that differ between lines of one kind: those with digits, NaN, and parts of a date.
_VARYING = re.compile(
    r"\w*\d\w*|\b(?:nan|inf|tensor|[ap]m|[kmgt]i?b|[mu]?s|mon|tue|wed|thu|fri|sat|sun"
    r"|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b",
    re.I,
)

Patterns = Mapping[str, re.Pattern[str] | None]


def read(line: str, metrics: Patterns, seen: dict[str, None]) -> Iterator[Reading]:
    """Yield the values of the metrics in a line, and add the names of all others to `seen`."""
    for part in _parts(line):
        for name, pattern in metrics.items():
            if pattern:
                yield from _by_pattern(part, name, pattern)
        if record := _json_object(part):
            found = list(of_record(record, Source.PRINTED_DICT, OUTPUT, part.strip()))
            seen.update(dict.fromkeys(reading.name for reading in found))
            yield from (reading for reading in found if reading.name in metrics)
        else:
            yield from _by_name(part, metrics, seen)


def _parts(line: str) -> Iterator[str]:
    """Split a line into what was printed at once: a bar's redraws, and the lines of two ranks."""
    for drawn in re.split(r"[\r\n]", line):
        bar = _TQDM.search(drawn)
        if bar:
            yield drawn[: bar.end()]
            drawn = drawn[bar.end() :]
        if start := re.match(r"\D{4,40}?(?=\d)", drawn):
            yield from re.split(rf"(?<=[\d}}])(?={re.escape(start[0])})", drawn)
        elif drawn.strip():
            yield drawn


def _json_object(text: str) -> dict[str, Any] | None:
    if not text.lstrip().startswith('{"'):
        return None
    try:
        return dict(json.loads(text))
    except (ValueError, RecursionError):
        return None


def _by_pattern(text: str, name: str, pattern: re.Pattern[str]) -> Iterator[Reading]:
    """The user has said what to read, so all matches belong to one place."""
    step_group = pattern.groupindex.get("step") if pattern.groups == 2 else None
    value_group = 2 if step_group == 1 else 1
    for match in pattern.finditer(text):
        number = _captured_number(match, value_group, name)
        if number is None:
            continue
        position = _position(text)
        if step_group and (digits := re.sub(r"\D", "", match[step_group] or "")[:15]):
            position["step"] = int(digits)
        source = Source.PROGRESS_BAR if "total" in position else Source.TEXT
        yield Reading(name, number, Place(source, OUTPUT), text.strip(), **position)


def _captured_number(match: re.Match[str], group: int, name: str) -> Number | None:
    """Read the whole number, also if the pattern ends inside it, as `[\\d.]+` does in 1,990."""
    text, (start, end) = match.string, match.span(group)
    whole = next((n for n in _NUMBER.finditer(text) if n.end() > start and n.start() < end), None)
    if whole is None:
        return None
    # A pattern that goes on inside the number has picked out a part, as of 45/50 or of a CSV row.
    is_part = max(whole.start(), match.start()) < start or min(whole.end(), match.end()) > end
    if is_part or re.search("[/: ]", whole[0]):
        return numbers.parse(match[group].strip(" ."))
    return numbers.parse(whole[0], text[whole.end() :], name)


def _by_name(text: str, metrics: Patterns, seen: dict[str, None]) -> Iterator[Reading]:
    for field in _FIELD.finditer(text):
        if not field["bare"]:
            seen[field["name"]] = None
        lead = text[max(field.start() - LONGEST_LEAD, 0) : field.start()]
        # `val loss` also answers to val_loss.
        word_before = lead.removesuffix(" ").rpartition(" ")[2].lower()
        qualifier = word_before if word_before.isalpha() else ""
        for name in (field["name"], f"{qualifier}_{field['name']}"):
            if name not in metrics or metrics[name]:
                continue
            position, rest = _position(text), text[field.end() :]
            if "total" in position:
                source, kind = Source.PROGRESS_BAR, re.split(r"\d+%\||\d+(?:/\d+|it) ", text)[0]
            elif field["quote"]:
                source, kind = Source.PRINTED_DICT, _up_to_first_key(lead + field["name"])
            else:
                source, kind = Source.TEXT, lead
            place = Place(
                source,
                OUTPUT,
                words=" ".join(re.findall("[a-z_]+", _VARYING.sub("", kind).lower())),
                has_steps="step" in position,
                is_evaluation=_is_evaluation(lead, rest),
                is_partial=name == field["name"] and qualifier not in ("", "train", "training"),
            )
            number = numbers.parse(field["number"], rest, name)
            yield Reading(name, number, place, text.strip(), **position)


def _up_to_first_key(lead: str) -> str:
    """A printed dict is known by its first key, since later keys come and go."""
    outside, _, inside = lead.rpartition("{")
    return f"{outside} {inside.partition(':')[0]}"


def _position(text: str) -> dict[str, Any]:
    """Return what the line says of its step, epoch and rank, as fields of a Reading."""
    position: dict[str, Any] = {}
    if epoch := _EPOCH.search(text):
        position["epoch"] = float(epoch[1])
    if rank := _RANK.search(text):
        position["rank"] = int(rank[1])
    if bar := _TQDM.search(text) or _KERAS.match(text):
        return {**position, "step": int(bar["count"]), "total": int(bar["total"] or 0)}
    for pattern in _STEPS:
        if step := pattern.search(text):
            return {**position, "step": int(step[1].replace(",", ""))}
    if fraction := _FRACTION.search(_EPOCH.sub("", text)):
        position["step"] = int(fraction[1])
    return position


def _is_evaluation(before: str, after: str) -> bool:
    """The nearest word such as "train" or "eval" before a value says which it belongs to."""
    if phases := _PHASE.findall(before):
        return bool(phases[-1])
    return bool(_PHASE_AFTER.search(after))
