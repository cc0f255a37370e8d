"""Gets a function, a module or an exported program to the file that the lowering to MLIR reads."""

import contextlib
import inspect
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx.proxy import _register_stack_trace_anchor

from primfuse._joint import with_gradients
from primfuse._native import Program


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
        exported = with_gradients(f.module(), f) if backward else f
    elif callable(f):
        module = f if isinstance(f, nn.Module) else _as_module(f)
        exported = torch.export.export(module, args, dict(kwargs or {}), dynamic_shapes=dynamic_shapes)
        exported = with_gradients(module, exported) if backward else exported
    else:
        raise TypeError(f"to_mlir takes a function, a module or an ExportedProgram, not {type(f).__name__}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        torch.export.save(exported, path := Path(folder, "program.pt2"))
        return Program(path).to_mlir(weights_as_arguments=weights_as_arguments)


def _as_module(function: Callable[..., Any]) -> nn.Module:
    """Its `forward` has the function's parameters, which name the inputs."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # PyTorch's own functions have no signature.
    with contextlib.suppress(ValueError):
        call.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    if inspect.isfunction(function):
        # Otherwise only the lines of a `forward` are recorded.
        _register_stack_trace_anchor(function)
    module = nn.Module()
    module.forward = call
    return module
