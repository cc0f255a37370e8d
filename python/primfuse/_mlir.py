"""Gets a function, a module or an exported program to the file that the lowering to MLIR reads."""

import copy
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils._pytree import tree_all_only, tree_map_only

from primfuse._exporting import as_module, export_for_all_sizes
from primfuse._joint import with_gradients
from primfuse._native import Program, UnsupportedOperator


def to_mlir(
    f: Callable[..., Any] | ExportedProgram,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    backward: bool = False,
    weights_as_arguments: bool = False,
) -> str:
    """`f(*args, **kwargs)` as one function, `@main`, in MLIR's linalg on tensors.

    `dynamic_shapes` is as for `torch.export.export`. An `ExportedProgram` brings its own, and its own inputs.
    With `backward`, the function also gives the gradients of the inputs and parameters that require them.
    """
    if isinstance(f, ExportedProgram):
        if args or kwargs or dynamic_shapes is not None:
            raise TypeError("an ExportedProgram has its own inputs and dynamic shapes, so pass it alone")
        forward = f
    elif callable(f):
        module = f if isinstance(f, nn.Module) else as_module(f)
        given = tree_map_only(Tensor, _own_example, (args, dict(kwargs or {})))
        forward = export_for_all_sizes(
            lambda: torch.export.export(module, *given, dynamic_shapes=dynamic_shapes)
        )
    else:
        raise TypeError(f"to_mlir takes a function, a module or an ExportedProgram, not {type(f).__name__}")
    if not backward:
        return _lower(forward, weights_as_arguments)
    # Both passes are traced on contiguous examples, so only the forward pass can tell if strides matter.
    if not tree_all_only(Tensor, Tensor.is_contiguous, forward.example_inputs):
        _lower(forward, weights_as_arguments=True)
    return _lower(with_gradients(forward.module() if forward is f else module, forward), weights_as_arguments)


def _lower(exported: ExportedProgram, weights_as_arguments: bool) -> str:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        torch.export.save(exported, path := Path(folder, "program.pt2"))
        try:
            program = Program(path)
        except UnsupportedOperator as error:
            raise UnsupportedOperator(str(error).replace(f"load {path}", "lower the program")) from None
        return program.to_mlir(weights_as_arguments=weights_as_arguments)


def _own_example(tensor: Tensor) -> Tensor:
    """Exporting takes a tensor that is given twice for one input."""
    return copy.deepcopy(tensor.detach()).requires_grad_(tensor.requires_grad)
