"""Cases, and whether primfuse's outcome of one counts as eager's."""

import contextlib
import dataclasses
import functools
import os
import shlex
from collections.abc import Callable

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]

# Relative and absolute, as in torch.testing.assert_close.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


@dataclasses.dataclass
class Case:
    function: Callable
    args: tuple
    kwargs: dict = dataclasses.field(default_factory=dict)
    values: str = "close"
    """How elements must agree: "close", "exact" (signs of zeros too) or "any"."""

    def arguments(self, widen=False):
        """A copy of the arguments, as they are or in float64."""
        return tree_map(_widened if widen else _copied, (self.args, self.kwargs))

    def __str__(self):
        def show(value):
            if not isinstance(value, torch.Tensor):
                return value
            return f"{value.detach()!r} of size {list(value.shape)}, strides {value.stride()}, {value.dtype}"

        args, kwargs = tree_map(show, (self.args, self.kwargs))
        return f"{self.function}\n  args: {args}\n  kwargs: {kwargs}"


def case(function, *args, values="close", **kwargs):
    return Case(function, args, kwargs, values)


def _copied(value):
    if not isinstance(value, torch.Tensor):
        return value
    copy = torch.empty(0, dtype=value.dtype)
    copy.set_(value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride())
    return copy.requires_grad_(value.requires_grad)


def _widened(value):
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.detach().to(torch.float64, copy=True).requires_grad_(value.requires_grad)
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else _copied(value)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def gradients(outputs, arguments, within=None):
    """The arguments' gradients, for upstream gradients that depend on shape alone and fit every dtype."""
    outputs, leaves = ([t for t in tensors(tree) if t.requires_grad] for tree in (outputs, arguments))
    if not outputs:
        return [torch.zeros_like(leaf) for leaf in leaves]
    upstream = [((torch.arange(t.numel()) * 7 % 23 - 9) / 8).to(t.dtype).view(t.shape) for t in outputs]
    with within or contextlib.nullcontext():
        return list(torch.autograd.grad(outputs, leaves, upstream, materialize_grads=True))


@dataclasses.dataclass
class Outcome:
    outputs: object
    arguments: object
    gradients: list

    @classmethod
    def of_eager(cls, case, widen=False):
        args, kwargs = arguments = case.arguments(widen)
        outputs = case.function(*args, **kwargs)
        return cls(outputs, arguments, gradients(outputs, arguments))

    def leaves(self):
        parts = {"output": tree_leaves(self.outputs), "argument": tensors(self.arguments)}
        parts["gradient"] = self.gradients
        return {f"{kind} {n}": leaf for kind, leaves in parts.items() for n, leaf in enumerate(leaves)}

    def layouts(self):
        """Each tensor's strides, the first tensor that it shares memory with, and its offset from that."""
        filled = [tensor for tensor in tensors([self.arguments, self.outputs]) if tensor.numel()]
        storages = [tensor.untyped_storage().data_ptr() for tensor in filled]
        return [
            (
                [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1],
                storages.index(storage),
                tensor.storage_offset() - filled[storages.index(storage)].storage_offset(),
            )
            for tensor, storage in zip(filled, storages, strict=True)
        ]


def _wrong_elements(ours, eager, exact, float64):
    if exact or not eager.is_floating_point():
        same = (ours == eager) & (ours.double().signbit() == eager.double().signbit())
        return ~(same | (ours.isnan() & eager.isnan()))
    rtol, atol = TOLERANCES[eager.dtype]
    ours, eager = ours.double(), eager.double()
    wrong = ~ours.isclose(eager, rtol, atol, equal_nan=True)
    if not wrong.any():
        return wrong
    # Rounding may differ, if we end up about as near to the float64 result as eager does: within twice its
    # worst relative error or, for a sum that cancels, twice its median absolute error.
    truth = float64().detach().double()
    our_error, eager_error, unit = (ours - truth).abs(), (eager - truth).abs(), atol + rtol * truth.abs()
    relative = (eager_error / unit).nan_to_num(0, 0).max()
    allowed = (unit * max(1, 2 * relative)).maximum(2 * eager_error.nan_to_num(0, 0).median())
    return wrong & ~((our_error <= allowed) & truth.isfinite())


def difference(case, ours):
    """What is wrong with our outcome, or None."""
    eager = Outcome.of_eager(case)
    our_leaves, eager_leaves = ours.leaves(), eager.leaves()
    if our_leaves.keys() != eager_leaves.keys():
        return f"got {list(our_leaves)}, but eager gives {list(eager_leaves)}"
    float64_leaves = functools.cache(lambda: Outcome.of_eager(case, True).leaves())
    for name, expected in eager_leaves.items():
        got = our_leaves[name]
        if type(got) is not type(expected):
            return f"{name} is {got!r}, but eager's is {expected!r}"
        if expected is None:
            continue
        if not isinstance(expected, torch.Tensor):
            dtype = torch.float64 if isinstance(expected, float) else None
            got, expected = torch.tensor(got, dtype=dtype), torch.tensor(expected, dtype=dtype)
        if (got.dtype, got.shape) != (expected.dtype, expected.shape):
            return f"{name} is {got.dtype} {got.shape}, but eager's is {expected.dtype} {expected.shape}"
        if case.values == "any":
            continue
        got, expected = got.detach(), expected.detach()
        exact = case.values == "exact" and not name.startswith("gradient")
        wrong = _wrong_elements(got, expected, exact, lambda n=name: float64_leaves()[n])
        if wrong.any():
            where = wrong.nonzero()[:8].tolist()
            return f"{name} at {where} is {got[wrong][:8].tolist()}, not {expected[wrong][:8].tolist()}"
    if ours.layouts() != eager.layouts():
        return f"(strides, first sharer, offset) are {ours.layouts()}, but eager's are {eager.layouts()}"
    return None


def selected(cases):
    """The cases by number: all, or the one that the variable CASE names."""
    numbered = dict(enumerate(cases))
    assert numbered, "there are no cases"
    return {int(only): numbered[int(only)]} if (only := os.environ.get("CASE")) else numbered


def report(cases, differences):
    """Fails with the first of the differences, which are given by case number."""
    failed = {number: text for number, text in differences.items() if text}
    if failed:
        number, text = next(iter(failed.items()))
        test = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        rerun = f"CASE={number} .venv/bin/pytest {shlex.quote(test)}"
        summary = f"{len(failed)} of {len(cases)} cases fail. Rerun the first with: {rerun}"
        pytest.fail(f"{text}\n{cases[number]}\n{summary}", pytrace=False)
