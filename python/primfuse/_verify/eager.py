"""Runs a segment's nodes in eager PyTorch, on primfuse's random draws."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._pytree import tree_map

from primfuse import _fx
from primfuse._torch_host import memory_of
from primfuse.conformance.ties import Ties

aten = torch.ops.aten
Values = dict[Node, Any]


def copies(values: Sequence[Any], widen: bool = False) -> list[Any]:
    """They have the same strides, and with `widen` floats are float64."""
    return [_copy(own.detach(), widen) if isinstance(own, Tensor) else own for own in values]


def _copy(x: Tensor, widen: bool) -> Tensor:
    dtype = torch.float64 if widen and x.is_floating_point() else x.dtype
    return memory_of(x).to(dtype, copy=True).resolve_neg().as_strided(x.shape, x.stride())


def is_primfuses_choice(node: Node) -> bool:
    """Whether eager need not give the same: random numbers, unset memory, and indices of equal elements."""
    if not isinstance(node.target, OpOverload):
        return _fx.is_operator(node)
    # Attention is tagged as random, but has no dropout on the CPU.
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags and "attention" not in node.name
    return is_random or "empty" in node.target.__name__ or _ties(node) is not None


def _ties(node: Node) -> Ties | None:
    return Ties.of_call(getattr(node.target, "__name__", "").partition(".")[0], node.args, node.kwargs)


def arguments(node: Node, values: Mapping[Node, Any]) -> tuple[Any, Any]:
    return fx.map_arg((node.args, node.kwargs), values.__getitem__)


def call(node: Node, values: Mapping[Node, Any], chosen: Mapping[Node, Any], widen: bool = False) -> Any:
    """`chosen` has primfuse's result for each node that is its choice."""
    if node.op == "get_attr":
        return copies([_fx.constant(node)], widen)[0]
    args, kwargs = arguments(node, values)
    if widen:
        args, kwargs = tree_map(_widened_dtype, (args, kwargs))
    if not is_primfuses_choice(node):
        return _fx.target_of(node)(*args, **kwargs)
    ours = chosen[node]
    if node.target is aten.native_dropout.default and args[2] is not False:
        (x, chance, _), (_, mask) = args, ours
        return aten.native_dropout_backward(x, mask, 0.0 if chance == 1 else 1 / (1 - chance)), mask
    if ties := _ties(node):
        return _with_our_order(ties, args[0], _fx.target_of(node)(*args, **kwargs), ours)
    return tree_map(lambda own: copies([own], widen)[0], ours)


def _widened_dtype(argument: Any) -> Any:
    return torch.float64 if isinstance(argument, torch.dtype) and argument.is_floating_point else argument


def _with_our_order(ties: Ties, x: Tensor, eager: Any, ours: Any) -> Any:
    """Our indices stand if they point at the values that eager's do."""
    if not eager[1].numel() or ours[1].shape != eager[1].shape:
        return eager
    pointed_at = ties.pointed_at(x, ours[1])
    if pointed_at is None or not pointed_at.double().allclose(ties.canonical(eager[0]).double(), 0, 0, True):
        return eager
    x = torch.atleast_1d(x)
    indices = ours[1] if ours[1].dim() == x.dim() else ours[1].unsqueeze(ties.dim)
    return x.gather(ties.dim, indices).reshape(ours[1].shape), ours[1]


def run(nodes: Iterable[Node], values: Values, chosen: Mapping[Node, Any], widen: bool = False) -> Values:
    """Adds each node's value to those of the inputs."""
    for node in nodes:
        values[node] = call(node, values, chosen, widen)
    return values
