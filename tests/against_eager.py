"""Runs a function eagerly and under primfuse, and compares all that a caller can see."""

import copy
import dataclasses

import primfuse
import torch
from primfuse.conformance.case import Case
from torch import nn
from torch.utils._pytree import tree_leaves


def compiled(function, *, fallback=False, dynamic=None):
    """The function as one graph. Each call asserts that native code ran."""
    fast = torch.compile(
        function, backend="primfuse", fullgraph=True, dynamic=dynamic, options={"fallback": fallback}
    )

    def call(*args):
        before = primfuse.statistics().graphs_run
        outputs = fast(*args)
        assert primfuse.statistics().graphs_run > before, "primfuse did not run"
        return outputs

    return call


def check(function, *calls, fallback=False, dynamic=None):
    """Each of `calls` is a tuple of arguments, or a function that makes one."""
    fast = compiled(function, fallback=fallback, dynamic=dynamic)
    for call in calls:
        # A deep copy keeps strides, offsets and shared storage.
        our_args, eager_args = (call() if callable(call) else copy.deepcopy(call) for _ in range(2))
        ours, eager = tree_leaves(fast(*our_args)), tree_leaves(function(*eager_args))
        torch.testing.assert_close(ours, eager, equal_nan=True)
        torch.testing.assert_close(our_args, eager_args, equal_nan=True)
        assert layouts([*our_args, *ours]) == layouts([*eager_args, *eager])
        torch.testing.assert_close(gradients(ours, our_args), gradients(eager, eager_args))


def layouts(values):
    """Each tensor's strides, and the first tensor that it shares memory with."""
    tensors = [value for value in values if isinstance(value, torch.Tensor) and value.numel()]
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [
        (
            storages.index(storage),
            [stride for size, stride in zip(t.shape, t.stride(), strict=True) if size > 1],
        )
        for t, storage in zip(tensors, storages, strict=True)
    ]


def gradients(outputs, args):
    outputs, args = ([t for t in own if getattr(t, "requires_grad", False)] for own in (outputs, args))
    if not outputs:
        return ()
    generator = torch.Generator().manual_seed(1)
    upstream = [torch.randn(t.shape, dtype=t.dtype, generator=generator) for t in outputs]
    return torch.autograd.grad(outputs, args, upstream, allow_unused=True)


def leaf(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)


def saved_activations(function, *args):
    """What a call saves for its backward pass, apart from the arguments."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*args)
    return [x for x in saved if not any(x is arg for arg in args)]


@dataclasses.dataclass
class ModelCase(Case):
    """Its parameters and buffers count as arguments, so their gradients and updates are judged too."""

    model: nn.Module = None

    def arguments(self, widen=False):
        model = copy.deepcopy(self.model)
        model = model.double() if widen else model
        inputs, _ = super().arguments(widen)
        return (model, *inputs), {"state": [*model.parameters(), *model.buffers()]}
