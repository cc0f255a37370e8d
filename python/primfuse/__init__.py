"""A PyTorch compiler for CPUs.

Use it as `torch.compile(model, backend="primfuse")`, or without PyTorch as `primfuse.load("model.pt2")`.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from primfuse._native import Program, UnsupportedOperator
from primfuse._records import Record
from primfuse._statistics import Statistics, statistics

if TYPE_CHECKING:
    from primfuse._explain import Explanation, explain

__all__ = [
    "Explanation",
    "Program",
    "Record",
    "Statistics",
    "UnsupportedOperator",
    "explain",
    "load",
    "statistics",
]


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Program:
    """Loads the file that `torch.export.save` wrote, which must not be overwritten while it is in use.

    Without `threads`, a call on arrays takes one for each core, and a call on tensors takes PyTorch's.
    """
    return Program(path, threads=threads)


def __getattr__(name: str) -> Any:
    """These need PyTorch, which is imported only when they are asked for."""
    if name in ("Explanation", "explain"):
        return getattr(importlib.import_module("primfuse._explain"), name)
    raise AttributeError(f"module 'primfuse' has no attribute {name!r}")
