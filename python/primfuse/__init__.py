"""A PyTorch compiler for CPUs.

Use it as `torch.compile(model, backend="primfuse")`, or without PyTorch as `primfuse.load("model.pt2")`.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from primfuse._native import Mismatch, Program, UnsupportedOperator
from primfuse._records import Record
from primfuse._statistics import Statistics, statistics

if TYPE_CHECKING:
    from primfuse._explain import Explanation, explain
    from primfuse._mlir import to_mlir

__all__ = [
    "Explanation",
    "Mismatch",
    "Program",
    "Record",
    "Statistics",
    "UnsupportedOperator",
    "explain",
    "load",
    "statistics",
    "to_mlir",
]

# These need PyTorch, which is imported only when they are asked for.
_LAZY = {"Explanation": "_explain", "explain": "_explain", "to_mlir": "_mlir"}


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Program:
    """Loads the file that `torch.export.save` wrote, which must not be overwritten while it is in use.

    Without `threads`, a call on arrays takes one for each core, and a call on tensors takes PyTorch's.
    """
    return Program(path, threads=threads)


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"primfuse.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'primfuse' has no attribute {name!r}")
