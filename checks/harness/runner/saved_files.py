"""Runs a case on the files that an older stack saved, and saves them if this is that stack."""

from __future__ import annotations

import fcntl
import hashlib
import json
import re
import shutil
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..cases import SavedCase, Skip
from ..judging import frames, tensors
from ..trace import Trace

# Lists the quantities that the saving stack could compute. Every other stack must compute the same.
QUANTITIES = "quantities.json"
# An error that may be the machine's must not keep a quantity out of the saved list for good.
_MAYBE_THE_MACHINE = re.compile(r"memory|alloc|CUDA|Errno", re.I)


class Removed(Exception):
    """Raised when this stack lacks a class, method or argument that the saving stack had."""


def run(case: SavedCase, folder: Path, may_save: bool, device: str) -> list[Trace]:
    """Return the case's trace, and its trace after a nudge. The folder is this case's own."""
    if not folder.exists():
        if not may_save:
            raise Skip("the older stack saved nothing")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f".{folder.name}.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not folder.exists():
                return _save_and_run(case, folder, device)
    names = json.loads((folder / QUANTITIES).read_bytes())
    try:
        trace = _measure(case, case.load(folder, device), names, device)
    except Exception as error:
        # In another check that would be a skip. Here it is what breaks the user's program.
        if frames.is_missing_api(error):
            raise Removed(_reason(error)) from error
        raise
    return _with_nudged(case, trace, folder, device)


def _save_and_run(case: SavedCase, folder: Path, device: str) -> list[Trace]:
    """Save the files, and keep them only if this stack can itself load and run them."""
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        case.save(draft)
        trace = _measure_what_runs(case, case.load(draft, device), device)
        (draft / QUANTITIES).write_text(json.dumps(list(trace.steps)))
        traces = _with_nudged(case, trace, draft, device)
    except Exception as error:
        shutil.rmtree(draft)
        if isinstance(error, Skip):
            raise
        traceback.print_exc()
        raise Skip(f"this stack cannot build and run it: {_reason(error)}") from error
    draft.rename(folder)
    return traces


def _measure_what_runs(case: SavedCase, loaded: Any, device: str) -> Trace:
    """Compute the first quantity, and those others that work. The remark names the rest."""
    trace, left_out = Trace(), []
    for name in case.quantities:
        try:
            steps = _measure(case, loaded, [name], device).steps[name]
            if not tensors.finite(steps[0]):
                raise Skip(f"NaN or infinity in the {name}")
            trace.steps[name] = steps
        except Exception as error:
            if not trace.steps or _MAYBE_THE_MACHINE.search(_reason(error)):
                raise
            traceback.print_exc()
            left_out.append(f"without {name}: {_reason(error)}")
    trace.remark = "; ".join(left_out)
    return trace


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())[:200]
    return text if isinstance(error, Skip) else f"{type(error).__name__}: {text}"


def _measure(case: SavedCase, loaded: Any, names: Iterable[str], device: str) -> Trace:
    trace = Trace()
    for name in names:
        trace.record(name, case.quantities[name](loaded, device))
    return trace


def _with_nudged(case: SavedCase, trace: Trace, folder: Path, device: str) -> list[Trace]:
    trace.inputs = _digest(folder)
    if case.exact:
        return [trace, trace]
    loaded = case.load(folder, device)  # anew, since some models keep state from call to call
    case.nudge(loaded)
    return [trace, _measure(case, loaded, trace.steps, device)]


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("*")):
        if file.is_file():
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()
