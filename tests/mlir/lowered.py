"""Compiles and runs `to_mlir`'s text. IREE does that, or upstream MLIR if MLIR_TOOL is `mlir`."""

import copy
import os

import primfuse
import torch
from primfuse.conformance.lowering import TOOLS
from torch.utils._pytree import tree_leaves

compiled = TOOLS[os.environ.get("MLIR_TOOL", "iree")]


def all_dynamic(*args):
    return tuple([torch.export.Dim.AUTO] * own.dim() for own in args)


def assert_close(ours, eager, **tolerances):
    expected = [own.detach() for own in tree_leaves(eager) if own is not None]
    ours = [
        own.view(other.dtype) if other.dtype is torch.uint8 else own
        for own, other in zip(ours, expected, strict=True)
    ]
    torch.testing.assert_close(ours, expected, equal_nan=True, **tolerances)


def check(function, *calls, dynamic_shapes=None, **tolerances):
    """Lowers for the first call, and then makes each call of both. It gives the text and its code."""
    text = primfuse.to_mlir(function, *calls[0], dynamic_shapes=dynamic_shapes)
    code = compiled(text)
    for call in calls:
        assert_close(code(call), function(*copy.deepcopy(call)), **tolerances)
    return text, code
