"""In a rerun, makes the job compute in float32 wherever it asks for half precision.

The job still takes its own path for half precision. Only the tensors are wider than it thinks.
"""

from __future__ import annotations

import importlib
from typing import Any

from ..patching import wrap

# torch may free a mode that only its own stack refers to, while it is still in use.
_modes: list[Any] = []


def install(torch: Any) -> None:
    halves = (torch.float16, torch.bfloat16)

    def widened(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return torch.float32 if value in halves else value
        if isinstance(value, torch.Tensor):
            return value.float() if value.dtype in halves and value.numel() else value
        return type(value)(map(widened, value)) if type(value) in (list, tuple) else value

    def dispatch(_: Any, op: Any, __: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if not _makes_new_values(op, arguments):
            return op(*arguments, **options)
        wide_options = {name: widened(value) for name, value in options.items()}
        return widened(op(*widened(tuple(arguments)), **wide_options))

    base = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
    _modes.append(type("Float32Mode", (base,), {"__torch_dispatch__": dispatch})())
    _modes[0].__enter__()

    # What was stored in half precision is still read as such, and is widened on its way in.
    def new_parameter(usual: Any, cls: type, data: Any = None, requires_grad: bool = True) -> Any:
        return usual(cls, widened(data), requires_grad)

    wrap(torch.nn.Parameter, "__new__", new_parameter)
    wrap(torch, "set_default_dtype", lambda usual, dtype: usual(widened(dtype)))


def _makes_new_values(op: Any, arguments: Any) -> bool:
    """Return False for a view, a change in place, and the empty tensor that a file is read into."""
    name = op.overloadpacket.__name__
    if name in ("lift_fresh", "to"):
        return True
    if name == "empty" and 0 in arguments[0]:
        return False
    is_a_collective = op.namespace == "c10d"
    return not (is_a_collective or any(one.alias_info for one in op._schema.arguments))
