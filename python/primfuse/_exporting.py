"""What `torch.export` needs, to take a plain function and to record all that it assumes."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.export import ExportedProgram
from torch.fx.experimental import _config
from torch.fx.proxy import _register_stack_trace_anchor


def as_module(function: Callable[..., Any]) -> nn.Module:
    """It has the function's signature, which names the inputs, and holds the modules that it refers to."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # PyTorch's own functions have no signature.
    with contextlib.suppress(ValueError):
        call.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    if inspect.isroutine(function):
        # Otherwise only the lines of a `forward` are recorded.
        _register_stack_trace_anchor(function)
    module = nn.Module()
    module.forward = call
    module._modules.update(
        {name: own for name, own in _named(function).items() if isinstance(own, nn.Module)}
    )
    return module


def _named(function: Any) -> dict[str, Any]:
    """The objects that a function refers to."""
    if isinstance(function, functools.partial):
        given = {f"arg{number}": own for number, own in enumerate([function.func, *function.args])}
        return _named(function.func) | given | function.keywords
    if inspect.ismethod(function):
        return {"self": function.__self__} | _named(function.__func__)
    if not inspect.isfunction(function):
        return {}
    captured = inspect.getclosurevars(function)
    return {**captured.globals, **captured.nonlocals}


def export_for_all_sizes(export: Callable[[], ExportedProgram]) -> ExportedProgram:
    """Exporting takes a dynamic size not to be 1, and does not say so. Here it has to, where that matters."""
    try:
        with _config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
            exported = export()
        bounded = [size for size, bounds in exported.range_constraints.items() if bounds.lower == 2]
    except RuntimeError:
        # The model or one of PyTorch's shape rules needs that assumption. Any other error comes again.
        exported = export()
        bounded = list(exported.range_constraints)
    exported._guards_code += [f"{size} >= 2" for size in bounded]
    return exported
