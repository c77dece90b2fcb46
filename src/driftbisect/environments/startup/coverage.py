"""Records which of the watched packages run, as opposed to being imported or asked about.

Python reports calls to us only while some watched package has been imported and has not yet run,
and never during an import. `environments/recording.py` says what to watch, and reads the events.
"""

# ruff: noqa: PTH120, PTH123
from __future__ import annotations

import atexit
import ctypes
import functools
import json
import os
import re
import sys
import threading
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, CodeType, FrameType, MethodDescriptorType, ModuleType

from . import events, importing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# Libraries call such functions of every package that they find installed. None does any work.
_QUESTION = re.compile(
    r"^_*(is|has)_|available|(^|_)version|^find_(spec|module|distributions)$|(at|after)_?fork"
    r"|^__(getattr|getattribute|dir|instancecheck|subclasscheck|del)__$"
)
# The outermost function of a script, of `python -m` and of a thread. Exit handlers have none.
_ENTRY_POINTS = ("<module>", "_run_module_as_main", "_bootstrap")
# If we watch that call, the profiler is told of a return without a call, and fails.
_STARTS_TORCHS_PROFILER = "_start_trace"
# For sys.monitoring, which keeps other numbers for debuggers, profilers and coverage tools.
_TOOL = 4
_STACK = events.folders("DRIFTBISECT_STACK")

with open(os.environ["DRIFTBISECT_COVERAGE"], encoding="utf-8") as _file:
    _request = json.load(_file)
# The package that each file or folder belongs to.
_OWNERS: dict[str, str] = _request["owners"]
_COMPILED = frozenset(_request["compiled"])
# The packages that hold shared libraries, and nothing that Python could call.
_LIBRARIES = frozenset(_request["libraries"])

# What is being measured, or None between two cases.
_case: str | None = None
_imported: set[str] = set()
# Those that have run in this case, or of which that need not be known.
_settled: set[str] = set()
# The other imported ones, and whether any of them has compiled code.
_waiting: frozenset[str] = frozenset()
_waits_for_compiled = False


class _ThisThread(threading.local):
    def __init__(self) -> None:
        # An id for each reason why calls do not count at the moment, such as a running import.
        self.pauses: set[int] = set()


_thread = _ThisThread()


def watch() -> None:
    importing.listen(_note_import)
    if sys.version_info >= (3, 12):
        sys.monitoring.use_tool_id(_TOOL, "driftbisect")
        sys.monitoring.register_callback(_TOOL, sys.monitoring.events.PY_START, _on_start)
        sys.monitoring.register_callback(_TOOL, sys.monitoring.events.CALL, _on_call)
    else:
        threading.setprofile(_on_profile_event)
    atexit.register(measure, None)
    measure(os.environ.get("DRIFTBISECT_CASE"))


def measure(case: str | None, ignored: Iterable[str] = ()) -> None:
    """From now on, credit what runs here and in new child processes to this case, or to none."""
    global _case
    _note_libraries()
    _case = case
    _settled.clear()
    _settled.update(ignored)
    os.environ.pop("DRIFTBISECT_CASE", None)
    if case is not None:
        os.environ["DRIFTBISECT_CASE"] = case
        if sys.version_info >= (3, 12):
            sys.monitoring.restart_events()  # an earlier case may have disabled some
    _update()


def _record(package: str) -> None:
    _settled.add(package)
    events.add("ran", _case, package)
    _update()


def _update() -> None:
    """Have Python report calls, or stop it. A profiler of the job's own is left in its place."""
    global _waiting, _waits_for_compiled
    _waiting = frozenset(() if _case is None else _imported - _settled)
    _waits_for_compiled = not _waiting.isdisjoint(_COMPILED)
    is_on = _waiting and not _thread.pauses
    if sys.version_info >= (3, 12):
        kinds = sys.monitoring.events
        wanted = kinds.PY_START | (kinds.CALL if _waits_for_compiled else 0)
        sys.monitoring.set_events(_TOOL, wanted if is_on else 0)
    elif sys.getprofile() in (None, _on_profile_event):
        sys.setprofile(_on_profile_event if is_on else None)


def _note_import(spec: ModuleSpec, file: str, begins: bool) -> None:
    # A module of the user's own may do all its work while it is imported.
    if not _is_installed(file):
        return
    if begins:
        _thread.pauses.add(id(spec))
        if (package := _owner(file)) and package not in _LIBRARIES:
            _imported.add(package)
    else:
        _thread.pauses.discard(id(spec))
        if not _thread.pauses:
            _note_libraries()
    _update()


def _note_libraries() -> None:
    """Only compiled code calls a library such as cuBLAS. On a GPU, loading it counts as running."""
    if _case is None or _settled >= _LIBRARIES or not os.environ.get("CUDA_VISIBLE_DEVICES"):
        return
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        files = {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}
    for package in _LIBRARIES.intersection(map(_owner, files)) - _settled:
        _record(package)


def _on_profile_event(frame: FrameType, event: str, value: Any) -> None:
    """Before Python 3.12, this is called for every call and return."""
    if event == "call":
        code = frame.f_code
        if code.co_name == _STARTS_TORCHS_PROFILER:
            _PauseUntilReturn(frame)
        elif (package := _owner(code.co_filename)) in _waiting:
            _consider(package, frame)
        elif not _waiting:
            _update()  # another thread has seen the last package
    elif event == "c_call":
        if _waits_for_compiled and (package := _compiled_owner(value)) in _waiting:
            _consider(package, frame, value.__name__)
        elif value is locals and sys.version_info < (3, 11):
            # For a profiler, these Pythons refill that dict at each event, and undo any edit to it.
            _PauseUntilReturn(frame)
    elif _waits_for_compiled and event == "return":
        # Calls of Cython's functions are not reported, but what they have made gets passed around.
        package = _extension_owner(type(value))
        if package in _waiting:
            _consider(package, frame)


class _PauseUntilReturn:
    """Pauses the watch for as long as a frame lives, by hanging in its slot for a debugger."""

    def __init__(self, frame: FrameType) -> None:
        self._pauses = _thread.pauses
        self._pauses.add(id(self))
        frame.f_trace = frame.f_trace or self
        _update()

    def __call__(self, *event: object) -> None:
        """While a debugger runs, Python calls what it finds in that slot."""

    def __del__(self) -> None:
        self._pauses.discard(id(self))
        _update()


if sys.version_info >= (3, 12):
    # DISABLE means that this place in the code is not reported again, and so costs nothing more.

    def _on_start(code: CodeType, offset: int) -> object:
        if code.co_name == _STARTS_TORCHS_PROFILER:
            _PauseUntilReturn(sys._getframe(1))
            return None
        package = _owner(code.co_filename)
        if package is None or package in _settled:
            return sys.monitoring.DISABLE
        return _consider(package, sys._getframe(1))

    def _on_call(code: CodeType, offset: int, function: Any, first_argument: object) -> object:
        if type(function) is MethodDescriptorType:
            if not issubclass(type(first_argument), function.__objclass__):
                return None
            function = function.__get__(first_argument, type(first_argument))
        package = None
        if issubclass(type(function), BuiltinFunctionType):
            package = _compiled_owner(function)
        elif "cython_function" in type(function).__name__:
            package = _extension_owner(function)
        if package is None or package in _settled:
            return sys.monitoring.DISABLE
        return _consider(package, sys._getframe(1), function.__name__)


def _consider(package: str | None, frame: FrameType, compiled_function: str = "") -> None:
    is_wanted = package in _waiting and not _thread.pauses
    if package and is_wanted and not _QUESTION.search(compiled_function) and _is_work(frame):
        _record(package)


def _is_work(frame: FrameType) -> bool:
    """Return whether the program runs this on purpose, and not to ask about a package."""
    while True:
        name, file, caller = frame.f_code.co_name, frame.f_code.co_filename, frame.f_back
        is_question = _QUESTION.search(name) or file.endswith(("/version.py", "_version.py"))
        if is_question and _is_installed(file):
            return False
        if caller is None:
            return name in _ENTRY_POINTS
        # Where multiprocessing forks, each handler from `os.register_at_fork` runs.
        is_forking = caller.f_code.co_name == "_launch" and name != "_bootstrap"
        if is_forking and caller.f_code.co_filename.endswith("popen_fork.py"):
            return False
        frame = caller


def _is_installed(file: str) -> bool:
    return file.startswith(_STACK) or _owner(file) is not None


@functools.cache
def _owner(file: str) -> str | None:
    """Return the watched package that the file belongs to."""
    path = os.path.realpath(file) if file.startswith("/") else "/"
    while path != "/" and path not in _OWNERS:
        path = os.path.dirname(path)
    return _OWNERS.get(path)


_extension_owners: dict[int, str | None] = {}


def _extension_owner(class_or_function: object) -> str | None:
    """Return the watched package that has defined this in a compiled module."""
    key = id(class_or_function)
    if key not in _extension_owners:
        module = sys.modules.get(str(getattr(class_or_function, "__module__", "")))
        file = str(vars(module).get("__file__")) if type(module) is ModuleType else ""
        _extension_owners[key] = _owner(file) if file.endswith(".so") else None
    return _extension_owners[key]


_compiled_owners: dict[tuple[object, ...], str | None] = {}


def _compiled_owner(function: Any) -> str | None:
    """Return the watched package whose shared library holds the function.

    Its `__module__` would not do: many classes that are written in Rust claim to be built in.
    """
    key = function.__name__, function.__module__, id(type(function.__self__))
    if key not in _compiled_owners:
        address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)
        address = address_of(("PyCFunction_GetFunction", ctypes.pythonapi))(function)
        info = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the library's path
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
        _compiled_owners[key] = _owner(os.fsdecode(info[0] or b""))
    return _compiled_owners[key]
