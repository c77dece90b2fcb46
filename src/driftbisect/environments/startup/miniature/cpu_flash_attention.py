"""On a CPU, stands in for the package `flash_attn` where the job's own code cannot do without it.

Code that only asks whether it is there, or that tries the import, is still told that it is not.
"""

from __future__ import annotations

import ast
import importlib
import itertools
import linecache
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from .reporting import gave_way, refuse

Tensor = Any
_PACKAGE = "flash_attn"


def install() -> None:
    sys.meta_path.append(_Importer())


class _Importer:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_wanted = name.partition(".")[0] == _PACKAGE and _is_needed(sys._getframe(1))
        return ModuleSpec(name, self, is_package=True) if is_wanted else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            needs_a_gpu = f"it calls {module.__name__}.{name}, which needs a GPU"
            return _FUNCTIONS.get(name) or (lambda *_, **__: refuse(needs_a_gpu))

        vars(module)["__getattr__"] = attribute


def _is_needed(frame: FrameType | None) -> bool:
    """Return whether the import comes from an import statement that no `try` surrounds."""
    while frame and frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
        frame = frame.f_back
    if frame is None:
        return False
    tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    around = {type(s) for s in statements if s.lineno <= frame.f_lineno <= (s.end_lineno or 0)}
    return ast.Try not in around and bool(around & {ast.Import, ast.ImportFrom})


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    **options: Any,
) -> Tensor:
    """Each tensor has the shape (rows, tokens, heads, values of a head)."""
    torch = sys.modules["torch"]
    for name, value in options.items():
        if name != "deterministic" and (torch.is_tensor(value) or value):
            refuse(f"it calls flash_attn with {name}, for which SDPA has no equal")
    gave_way("flash_attn", "its kernels", "sdpa", "flash-attn")
    k, v = (one.repeat_interleave(q.shape[2] // one.shape[2], dim=2) for one in (k, v))
    # The last query is in line with the last key.
    ahead = torch.arange(k.shape[1]) - torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None]
    left, right = (size if size >= 0 else k.shape[1] for size in window_size)
    mask = (ahead >= -left) & (ahead <= (0 if causal else right))
    heads_first = (one.transpose(1, 2) for one in (q, k, v))
    sdpa = torch.nn.functional.scaled_dot_product_attention
    return sdpa(*heads_first, mask, dropout_p, scale=softmax_scale).transpose(1, 2).contiguous()


def _attend_packed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *rest: Any,
    **options: Any,
) -> Tensor:
    """The rows lie one after another, and the two lists say where each ends."""
    lengths_q, lengths_k = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    rows = zip(q.split(lengths_q), k.split(lengths_k), v.split(lengths_k))  # noqa: B905
    outputs = [_attend(*(one[None] for one in row), *rest, **options)[0] for row in rows]
    return sys.modules["torch"].cat(outputs)


def _unpad(hidden_states: Tensor, attention_mask: Tensor) -> tuple[Any, ...]:
    lengths = attention_mask.sum(dim=-1).int()
    indices = attention_mask.flatten().nonzero().flatten()
    ends = lengths.new_tensor([0, *itertools.accumulate(lengths.tolist())])
    return hidden_states.flatten(0, 1)[indices], indices, ends, int(lengths.max()), lengths


def _pad(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    return padded.index_copy(0, indices, hidden_states).unflatten(0, (batch, seqlen))


_FUNCTIONS: dict[str, Any] = {
    "flash_attn_func": _attend,
    "flash_attn_kvpacked_func": lambda q, kv, *a, **o: _attend(q, *kv.unbind(2), *a, **o),
    "flash_attn_qkvpacked_func": lambda qkv, *a, **o: _attend(*qkv.unbind(2), *a, **o),
    "flash_attn_varlen_func": _attend_packed,
    "flash_attn_varlen_kvpacked_func": lambda q, kv, *a, **o: _attend_packed(
        q, *kv.unbind(1), *a, **o
    ),
    "flash_attn_varlen_qkvpacked_func": lambda qkv, cu_seqlens, max_seqlen, *a, **o: _attend_packed(
        *qkv.unbind(1), cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *a, **o
    ),
    "index_first_axis": lambda tensor, indices: tensor[indices],
    "pad_input": _pad,
    "rearrange": lambda *a, **o: importlib.import_module("einops").rearrange(*a, **o),
    "unpad_input": _unpad,
}
