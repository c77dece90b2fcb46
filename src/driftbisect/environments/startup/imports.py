"""Records where each package is imported from."""

from __future__ import annotations

import os
import sys

from . import events, reads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_STACK = events.folders("DRIFTBISECT_STACK")


class Finder:
    """Comes first among Python's finders. It asks the others, and records their answer."""

    def __init__(self, event: str) -> None:
        self._event = event
        # Some finders start the search again, and so come back here.
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_inside_the_stack = path is not None and all(str(p).startswith(_STACK) for p in path)
        if is_inside_the_stack or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = self._ask_the_others(name, path, target)
        finally:
            self._searching.discard(name)

        if not _is_only_a_question():
            self._record(name, spec)
        return spec

    def _record(self, name: str, spec: ModuleSpec | None) -> None:
        if spec is None:
            events.add(self._event, name, "")
        elif spec.has_location:
            place = reads.absolute(spec.origin)
            if not reads.is_standard(place):
                events.add(self._event, name, place)
        elif spec.origin is None:
            events.add("namespace", name, "")

        arguments = {argument.partition("=")[0] for argument in sys.argv[1:]}
        is_harmless = arguments & {"--dry-run", "--help", "--target", "-t"}
        if name == "pip" and arguments & {"install", "uninstall"} and not is_harmless:
            # Stopped before it starts: it would change the stack, or a Python of the user's.
            events.add("pip", sys.executable)
            os._exit(1)

    def _ask_the_others(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                return spec
        return None


def _is_only_a_question() -> bool:
    """Return whether a program has called importlib.util.find_spec, which imports nothing."""
    callers: list[str] = []
    frame = sys._getframe(2).f_back
    while frame and len(callers) < 2:
        callers.append(frame.f_code.co_name)
        frame = frame.f_back
    # Another finder may ask on behalf of an import, and so does `python -m`.
    on_behalf = callers[1:] in (["find_spec"], ["_get_module_details"])
    return callers[:1] == ["find_spec"] and not on_behalf


def watch(is_the_stacks_python: bool) -> None:
    sys.meta_path.insert(0, Finder("import" if is_the_stacks_python else "other import"))
