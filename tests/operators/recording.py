"""The ATen calls that eager makes for an `op_db` entry, forward and backward."""

import contextlib

import torch
from entries import dtypes_of, samples
from judging import Case, gradients, tensors
from primfuse import _native
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

ARBITRARY = ("empty", "new_empty", "rand", "normal", "uniform", "bernoulli", "native_dropout.")


def values_of(operator):
    return "any" if operator.__name__.startswith(ARBITRARY) else "close"


class Recorder(TorchDispatchMode):
    """Keeps the first of the native calls that differ in nothing but their elements."""

    def __init__(self):
        super().__init__()
        self.cases = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        def outline(value):
            return (value.dtype, value.shape, value.stride()) if isinstance(value, torch.Tensor) else value

        key = repr((operator, tree_map(outline, (args, kwargs))))
        if key in self.cases or not _native.is_supported(str(operator)):
            return operator(*args, **(kwargs or {}))
        detached = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        before = Case(operator, *detached).arguments()
        result = operator(*args, **(kwargs or {}))
        # Autograd's zero tensors have no memory to compare.
        if not any(tensor._is_zerotensor() for tensor in tensors([args, result])):
            self.cases[key] = Case(operator, *before, values_of(operator))
        return result


def _reversed_strides(value):
    if not isinstance(value, torch.Tensor):
        return value
    dims = list(reversed(range(value.dim())))
    return value.detach().permute(dims).contiguous().permute(dims).requires_grad_(value.requires_grad)


def recorded_calls(entry, dtypes=None):
    """In the first dtype there are also calls with column-major arguments, and in place."""
    recorder = Recorder()

    def record(function, case):
        args, kwargs = arguments = case.arguments()
        with recorder:
            outputs = function(*args, **kwargs)
        gradients(outputs, arguments, within=recorder)

    for dtype in dtypes or dtypes_of(entry):
        for case in samples(entry, dtype):
            record(case.function, case)
            # Eager refuses some of these variants.
            with contextlib.suppress(RuntimeError):
                if dtype == dtypes_of(entry)[0]:
                    record(case.function, Case(None, *tree_map(_reversed_strides, (case.args, case.kwargs))))
                if entry.inplace_variant and dtype in (torch.float32, torch.int32):
                    with torch.no_grad():
                        record(entry.inplace_variant, case)
    return list(recorder.cases.values())
