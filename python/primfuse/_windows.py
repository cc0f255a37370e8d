"""Keeps a write through `unfold` from zeroing the elements between the windows.

PyTorch's tracing undoes that view with its gradient formula, which is right only if there are no gaps.
"""

from typing import Any

import torch
from torch import Tensor, fx

_UNFOLD = ("unfold", Tensor.unfold, torch.ops.aten.unfold, torch.ops.aten.unfold.default)


def protect_gaps(module: fx.GraphModule) -> None:
    """Changes Dynamo's graph, and those within it."""
    for own in module.modules():
        if isinstance(own, fx.GraphModule) and (nodes := list(filter(_is_written_unfold, own.graph.nodes))):
            for node in nodes:
                node.op, node.target = "call_function", _unfold
            own.recompile()


def _is_written_unfold(node: fx.Node) -> bool:
    if node.op not in ("call_method", "call_function") or not any(node.target == own for own in _UNFOLD):
        return False
    # Dynamo has run the graph on its examples, and views share their count of writes.
    example = node.meta.get("example_value")
    return isinstance(example, Tensor) and (example.is_inference() or example._version > 0)


def _unfold(self: Tensor, dimension: int, size: int, step: int) -> Any:
    windows = self.unfold(dimension, size, step)
    # Tracing refuses a write to windows that overlap.
    if step < size or self.dim() == 0:
        return windows
    count = windows.size(dimension % self.dim())
    period = size if count == 1 else step
    if count * period <= self.size(dimension):
        return self.narrow(dimension, 0, count * period).unfold(dimension, period, period)[..., :size]
    # Tracing refuses a write if this is a view of a view.
    return self.as_strided(windows.shape, windows.stride())
