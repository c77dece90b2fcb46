"""Compares what no rounding can change in two traces: settings, shapes, counts and saved names."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from driftbisect.util.text import count
from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.gaps import Gap
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key, Record

_CALLS = {"call": "training", "eval call": "evaluation", "generation call": "generation"}
# Where one of these gets a narrower type, what is lost there is lost for good.
_OF_ONE_DTYPE = ("loss", "total gradient", "saved")


def differences(old: JobTrace, new: JobTrace) -> Iterator[Gap]:
    yield from _settings(old, new)
    yield from _layouts(old, new)
    yield from _more_calls(old, new, "{} -> {}")
    added = _more_calls(new, old, "{1} -> {0}")
    yield from (gap for gap in added if not _only_evaluates_more(old, new, gap.key))
    yield from _no_longer_saved(old, new)


def same_setting(one: Any, other: Any) -> bool:
    """An optimizer may keep a setting in float32. Nothing coarser is excused."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_setting, one, other))
    if isinstance(one, float | int) and isinstance(other, float | int):
        return math.isclose(one, other, rel_tol=gaps.EPSILON_OF_FLOAT32)
    return bool(one == other)


def _gap(key: Key, record: Record, detail: str) -> Gap:
    return Gap(key, record.position, math.inf, 0.0, is_followed=record.is_followed, detail=detail)


def _settings(old: JobTrace, new: JobTrace) -> Iterator[Gap]:
    """Compare each parameter's settings, in whichever groups the two optimizers keep it."""
    groups = [
        {(key.process, key.name): r.facts["group"] for key, r in trace.of_kind("total gradient")}
        for trace in (old, new)
    ]
    # For a group of the old run, the groups of the new one that share a parameter with it.
    partners: dict[tuple[str, str], dict[str, str]] = {}
    for process, name in sorted(groups[0].keys() & groups[1].keys()):
        own = partners.setdefault((process, groups[0][process, name]), {})
        own.setdefault(groups[1][process, name], name)

    for key, before in old.of_kind("settings"):
        for group, parameter in partners.get((key.process, key.name), {}).items():
            if after := new.records.get(key._replace(name=group)):
                for setting, change in _changed_settings(before, after):
                    own_key = key._replace(name=parameter, part=setting)
                    yield _gap(own_key, before, f"{setting} of {parameter}, {change}")


def _changed_settings(before: Record, after: Record) -> Iterator[tuple[str, str]]:
    old, new = (dict(record.facts["settings"]) for record in (before, after))
    # Without weight decay, Adam and AdamW are one formula.
    has_decay = old.get("weight_decay") or new.get("weight_decay")
    if before.facts["is_known"] and after.facts["is_known"]:
        old["formula"], new["formula"] = (
            record.facts["formula"].removesuffix("" if has_decay else "W")
            for record in (before, after)
        )
    for name in (name for name in old if name in new and not same_setting(old[name], new[name])):
        yield name, f"{old[name]} -> {new[name]}"


def _layouts(old: JobTrace, new: JobTrace) -> Iterator[Gap]:
    models = {key.name for key, _ in old.of_kind(*_CALLS)}
    for key, before in old.records.items():
        after = new.records.get(key)
        if not (after and before.dtype):
            continue
        # Inside a model, a release may lay out its tensors as it pleases.
        is_at_the_edge = key.plain_kind in ("input", "output") and key.name in models
        shapes = [[size for size in record.shape if size != 1] for record in (before, after)]
        what = " ".join(filter(None, [key.plain_kind, key.part or key.name]))
        if (is_at_the_edge or key.kind == "saved") and shapes[0] != shapes[1]:
            yield _gap(key, before, f"shape of {what}, {list(before.shape)} -> {list(after.shape)}")
        elif key.kind in _OF_ONE_DTYPE and before.dtype != after.dtype:
            yield _gap(key, before, f"dtype of {what}, {before.dtype} -> {after.dtype}")


def _more_calls(one: JobTrace, other: JobTrace, sides: str) -> Iterator[Gap]:
    """Yield the first call of a model in each step that only `one` run makes."""
    counts = [Counter(key[:3] for key, _ in trace.of_kind(*_CALLS)) for trace in (one, other)]
    seen = Counter[tuple[Any, ...]]()
    for key, record in one.of_kind(*_CALLS):
        seen[key[:3]] += 1
        is_the_first = seen[key[:3]] == counts[1][key[:3]] + 1
        if is_the_first and other.has_passed(key.process, key.step):
            change = sides.format(counts[0][key[:3]], counts[1][key[:3]])
            yield _gap(key, record, f"calls of the model for {_CALLS[key.kind]}, {change}")


def _only_evaluates_more(old: JobTrace, new: JobTrace, call: Key) -> bool:
    """Return whether the call begins a further evaluation, which changes nothing that was there."""
    if call.kind == "call":
        return False
    kind = call.kind.replace("call", "input")
    given = [(k, r) for k, r in new.of_kind(kind) if k._replace(kind=call.kind, part="") == call]
    seen = {(record.checksum, record.values) for _, record in old.of_kind(kind)}
    return not call.repeat or all((record.checksum, record.values) in seen for _, record in given)


def _no_longer_saved(old: JobTrace, new: JobTrace) -> Iterator[Gap]:
    """Yield the weights that only the old run saves. The new one may know one by another name."""
    parameters = {key.name for key, _ in old.of_kind("weight")}
    theirs = new.of_kind("saved")
    names = {(key.step, key.name) for key, _ in theirs}
    missing = [
        (key, record)
        for key, record in old.of_kind("saved")
        if key.name in parameters
        and (key.step, key.name) not in names
        and new.has_passed(key.process, key.step)
        and not any(k.step == key.step and _look_alike(record, r) for k, r in theirs)
    ]
    for key, record in missing[:1]:
        yield _gap(key, record, f"{count(len(missing), 'weight')} such as {key.name}, not saved")


def _look_alike(one: Record, other: Record) -> bool:
    return one.count == other.count and gaps.relative(one, other) < gaps.WIDEST_LIMIT
