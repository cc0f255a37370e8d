"""Views as they are traced, where PyTorch's tracing would spoil a write through them.

It undoes `unfold` with the gradient formula, which zeroes the gaps between windows. It undoes `expand` by
adding the differences, which rounds, and makes NaN of infinities.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch._C import DispatchKey
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten

SPOILT_WRITE = "it writes through an enlarged `expand` or an `unfold` with gaps, which tracing gets wrong"


def unfold_without_gaps(self: Tensor, dimension: int, size: int, step: int) -> Any:
    """The same view, made of others. This is `unfold`'s kernel for autograd."""
    windows = aten.unfold.default._op_dk(DispatchKey.Autograd, self, dimension, size, step)
    # Tracing refuses a write to windows that overlap.
    if self.dim() == 0 or step < size:
        return windows
    dim = dimension % self.dim()
    count = windows.size(dim)
    if step == size or count * step <= self.size(dim):
        periods = self.narrow(dim, 0, count * step).unflatten(dim, (count, step))
        return periods.movedim(dim + 1, -1).narrow(-1, 0, size)
    if count == 1:
        return self.narrow(dim, 0, size).unsqueeze(dim).movedim(dim + 1, -1)
    if size == 1:
        return aten.slice(self, dim, None, None, step).unsqueeze(-1)
    return windows


def expand_unless_needless(self: Tensor, size: list[int], *, implicit: bool = False) -> Any:
    """`expand`'s kernel for autograd."""
    expanded = aten.expand.default._op_dk(DispatchKey.Autograd, self, size, implicit=implicit)
    new_dims = expanded.dim() - self.dim()
    sizes = zip(expanded.shape, (1,) * new_dims + self.shape, strict=True)
    if not all(statically_known_true(new == old) for new, old in sizes):
        return expanded
    return self[(None,) * new_dims] if new_dims else aten.alias(self)


def has_spoilt_write(graph: fx.Graph) -> bool:
    """Whether a write went through a view that the rules above cannot replace."""
    forward = (node for node in graph.nodes if node.meta.get("partitioner_tag") != "is_backward")
    return any(_undoes_unfold(node) or _undoes_expand(node) for node in forward)


def _undoes_unfold(node: fx.Node) -> bool:
    if not _calls(node, aten.unfold_backward.default):
        return False
    size, step = map(_value, node.args[3:5])
    return not statically_known_true(step <= size)


def _undoes_expand(node: fx.Node) -> bool:
    """That is `base + (written - base).sum(...)`."""
    if not _calls(node, aten.add.Tensor):
        return False
    base, total = node.args[:2]
    if _calls(total, aten.view.default):
        total = _first(total)
    difference = _first(total)
    if not (_calls(total, aten.sum.dim_IntList) and _calls(difference, aten.sub.Tensor)):
        return False
    written, subtracted = difference.args[:2]
    while isinstance(written, fx.Node) and not _calls(written, aten.expand.default):
        written = _first(written)
    return subtracted is base and isinstance(written, fx.Node)


def _calls(node: Any, operator: Any) -> bool:
    return isinstance(node, fx.Node) and node.target is operator


def _first(node: Any) -> Any:
    return node.args[0] if isinstance(node, fx.Node) and node.args else None


def _value(argument: Any) -> Any:
    return argument.meta["val"] if isinstance(argument, fx.Node) else argument
