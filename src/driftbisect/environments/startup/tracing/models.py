"""Names the modules and parameters of a job's models, alike under every wrapper."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

Module = Any
Tensor = Any

# What DDP, DeepSpeed, FSDP, activation checkpointing and torch.compile add to names.
_WRAPPERS = re.compile(
    r"^((module|_orig_mod)(\.|$))+|(_(fsdp|checkpoint)_wrapped_module|_orig_mod)(\.|$)"
)


class Models:
    """The models seen so far. They are held, so that no other object can get one of their ids."""

    def __init__(self) -> None:
        self._modules: dict[int, tuple[str, Module]] = {}
        self._wrappers: set[int] = set()
        self.parameters: dict[int, tuple[str, Tensor]] = {}
        self._count = 0
        # DeepSpeed's engine, if the job has called one.
        self.engine: Any = None

    def name_of(self, module: Module) -> str | None:
        """Return the module's name, which is empty for the first model itself."""
        return self._modules.get(id(module), (None,))[0]

    def named_modules(self) -> list[tuple[str, Module]]:
        """Return the modules, without those that only wrap another."""
        return [named for key, named in self._modules.items() if key not in self._wrappers]

    def only_wraps(self, module: Module) -> bool:
        return id(module) in self._wrappers

    def add(self, model: Module) -> list[tuple[str, Tensor]]:
        """Take in a module that the job has called, and return its parameters that are new."""
        if hasattr(model, "zero_optimization_stage"):
            self.engine = model
        new = [(name, p) for name, p in model.named_parameters() if id(p) not in self.parameters]
        if not new:
            return []
        self._count += 1
        # A later model, such as a reference model, may have the same names as the first.
        prefix = f"<model {self._count}>" if self._count > 1 else ""
        modules = [(plain(prefix, name), module) for name, module in model.named_modules()]
        innermost = dict(modules)  # a wrapper comes before what it wraps, and has the same name
        for name, module in modules:
            self._modules.setdefault(id(module), (name, module))
            if innermost[name] is not module:
                self._wrappers.add(id(module))
        named = [(plain(prefix, name), parameter) for name, parameter in new]
        self.parameters.update({id(parameter): (name, parameter) for name, parameter in named})
        return named


def path(module: str, attribute: str) -> str:
    return f"{module}.{attribute}".lstrip(".")


def plain(prefix: str, name: str) -> str:
    """Return the name without its wrappers, and with the prefix that tells its model."""
    return f"{prefix}.{_WRAPPERS.sub('', name)}".strip(".")


def tensors_in(torch: Any, value: Any, name: str = "", depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Yield the tensors in some arguments or an output, each with its key or its position."""
    if isinstance(value, torch.Tensor):
        yield name or "0", value
    elif depth and isinstance(value, (Mapping, tuple, list)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if key != "past_key_values":  # releases keep that cache in ever new ways
                yield from tensors_in(torch, item, f"{name}.{key}" if name else str(key), depth - 1)
