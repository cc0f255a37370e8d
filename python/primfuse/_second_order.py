"""Makes a second-order gradient through a compiled graph an error.

AOTAutograd hangs its own error on the saved tensors alone. If those are intermediate results, nothing
leads from there to the inputs. `torch.autograd.grad` then skips the error, and leaves a term out.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.eval_frame import skip_code

_MESSAGE = "torch.compile has no second-order gradients (double backward). Leave this part uncompiled"


@contextlib.contextmanager
def refusing_second_order() -> Iterator[None]:
    """Guards the `autograd.Function` that AOTAutograd defines meanwhile."""
    known = set(torch.autograd.Function.__subclasses__())
    yield
    for function in set(torch.autograd.Function.__subclasses__()) - known:
        if function.__name__ == "CompiledFunction":
            _guard(function)


def _failing(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The same tensors, each with a gradient that raises and that depends on all of them."""
    with torch.enable_grad():  # type: ignore[no-untyped-call, unused-ignore]
        return torch._C._functions.DelayedError(_MESSAGE, len(tensors))(*tensors)


def _guard(function: Any) -> None:
    usual_forward, usual_backward, nothing = function.forward, function.backward, torch.empty(0, device="cpu")

    def forward(context: Any, *inputs: Any) -> Any:
        # It leads to the inputs, and holds none of their memory.
        context.anchor = _failing(nothing, *(own for own in inputs if getattr(own, "requires_grad", False)))[
            0
        ]
        return usual_forward(context, *inputs)

    def backward(context: Any, *upstream: Any) -> Any:
        gradients = usual_backward(context, *upstream)
        if not torch.is_grad_enabled():
            return gradients
        tied = iter(_failing(context.anchor, *(own for own in gradients if own is not None))[1:])
        return tuple(None if own is None else next(tied) for own in gradients)

    # A backward pass may run while Dynamo is watching.
    skip_code(backward.__code__)
    function.forward, function.backward = staticmethod(forward), staticmethod(backward)
