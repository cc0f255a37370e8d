"""Splits AOTAutograd's joint graph into a forward and a backward graph, and settles what passes between."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch import config, partitioners
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from primfuse import _fx

aten = torch.ops.aten

# These three extend min-cut's own lists.
_VIEWS = [aten.transpose, aten._unsafe_view, aten.split_with_sizes, aten.unbind, aten.detach]
# Computing these again costs less than storing and loading their results.
_RECOMPUTABLE = [aten._log_softmax, aten.hardsigmoid, aten.hardswish]
# These take in the work that makes their operands. An operand of any other operator is always saved.
_FUSIBLE = [
    aten._log_softmax_backward_data,
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten._scaled_dot_product_flash_attention_for_cpu_backward,
    aten.convolution,
    aten.convolution_backward,
    aten.hardsigmoid_backward,
    aten.hardswish_backward,
    aten.nll_loss_backward,
    aten.nll_loss_forward,
]

# Dims from the innermost to the outermost, by rank.
_CHANNELS_LAST = {4: (torch.channels_last, (1, 3, 2, 0)), 5: (torch.channels_last_3d, (1, 4, 3, 2, 0))}


def partition(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **settings: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The forward graph's outputs after the first `num_fwd_outputs` are saved for the backward graph."""
    _recompute_attention_masks(joint.graph)
    with (
        # Merging equal nodes would import most of Inductor, and equal primitives are merged anyway.
        # Saving a view's base instead of the view leaves the base's layout free.
        config.patch(cse=False, recompute_views=True),
        mock.patch.object(partitioners, "get_default_op_list", return_value=_operator_classes()),
    ):
        forward, backward = partitioners.min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
    _free_saved_layouts(forward.graph, backward.graph, num_fwd_outputs)
    return forward, backward


def _recompute_attention_masks(joint: fx.Graph) -> None:
    """Each layer makes its own float mask from one boolean mask. Min-cut would save all but the first."""
    attention = aten._scaled_dot_product_flash_attention_for_cpu.default
    for node in joint.find_nodes(op="call_function", target=attention):
        mask = node.kwargs.get("attn_mask")
        if isinstance(mask, Node) and mask.target is aten.where.self:
            mask.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)


def _operator_classes() -> partitioners.OpTypes:
    usual = partitioners.get_default_op_list()
    return dataclasses.replace(
        usual,
        view_ops=usual.view_ops.union(_VIEWS),
        recomputable_ops=usual.recomputable_ops.union(_VIEWS, _RECOMPUTABLE),
        fusible_ops=usual.fusible_ops.union(_VIEWS, _RECOMPUTABLE, _FUSIBLE),
    )


def _free_saved_layouts(forward: fx.Graph, backward: fx.Graph, visible: int) -> None:
    """Marks the saved tensors that may take any layout.

    The backward graph starts from a clone of each with the traced strides, so `as_strided`, PyTorch's kernels
    and the gradients' strides cannot tell. In native code a clone is free.
    """
    outputs: Any = forward.output_node().args[0]
    saved = set(outputs[visible:]) - set(outputs[:visible])
    placeholders = {node.name: node for node in backward.find_nodes(op="placeholder")}
    order = {node: number for number, node in enumerate(backward.nodes)}
    for node in outputs[visible:]:
        placeholder = placeholders.get(node.name)
        if node not in saved or placeholder is None or not _fx.owns_its_storage(node):
            continue
        memory_format = _memory_format(node.meta.get("val"))
        if memory_format is None or not placeholder.users or not all(map(_is_native, _readers(placeholder))):
            continue
        users = list(placeholder.users)
        with backward.inserting_before(min(users, key=order.__getitem__)):
            clone = backward.call_function(
                aten.clone.default, (placeholder,), {"memory_format": memory_format}
            )
        clone.meta["val"] = placeholder.meta["val"]
        for user in users:
            user.replace_input_with(placeholder, clone)
        node.meta[_fx.ANY_LAYOUT] = True


def _memory_format(value: Any) -> torch.memory_format | None:
    """The format that gives exactly this tensor's strides, if it could also have had others."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.dim() < 2:
        return None
    formats = [(torch.contiguous_format, tuple(reversed(range(value.dim()))))]
    formats += [_CHANNELS_LAST[value.dim()]] if value.dim() in _CHANNELS_LAST else []
    return next((memory_format for memory_format, dims in formats if _is_packed(value, dims)), None)


def _is_packed(tensor: torch.Tensor, dims: tuple[int, ...]) -> bool:
    shape, strides, step = tensor.shape, tensor.stride(), 1
    for dim in dims:
        if not statically_known_true(strides[dim] == step):
            return False
        step *= shape[dim]
    return True


def _readers(node: Node) -> Iterator[Node]:
    """The users of the node and of its views."""
    for user in node.users:
        yield user
        if _fx.is_view(user) or user.target is operator.getitem:
            yield from _readers(user)


def _is_native(node: Node) -> bool:
    return node.op == "call_function" and _fx.is_native_call(node)
