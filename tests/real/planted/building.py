"""Compiles a tiny op as DeepSpeed does, from a folder that is new each time."""

from dataclasses import dataclass
from pathlib import Path

from harness import Case, trace
from harness.stack import torch

SOURCE = """
#include <Python.h>
#include "value.h"
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_tiny() {
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "value", VALUE);
    return module;
}
"""


@dataclass(frozen=True)
class Compiled(Case):
    value: int
    turn: int
    ranks: int

    def plain(self, precision, device):
        return trace.of(value=self.value)

    def subject(self, rank, device):
        folder = Path(f"rank{rank}").resolve()
        folder.mkdir()
        (folder / "tiny.cpp").write_text(SOURCE)
        (folder / "value.h").write_text(f"#define VALUE {self.value}")
        op = torch.utils.cpp_extension.load(name="tiny", sources=[str(folder / "tiny.cpp")])
        return trace.of(value=op.value)


FULL = [Compiled(1, turn=1, ranks=2), Compiled(2, turn=1, ranks=1), Compiled(1, turn=2, ranks=1)]
