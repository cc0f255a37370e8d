"""The entries of PyTorch's `op_db`, and their inputs as cases."""

import dataclasses
import functools
import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy
import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

from primfuse.conformance.case import Case
from primfuse.conformance.dtypes import DTYPES
from primfuse.conformance.ties import Ties, gradient_depends_on_ties, without_ties

# An `OpInfo`, which has no annotations.
Entry = Any


def _without_seeding(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


# op_db reseeds around each random call, which cannot be traced and would make all draws equal.
vars(common_methods_invocations)["wrapper_set_seed"] = _without_seeding

ENTRIES: dict[str, Entry] = {entry.full_name: entry for entry in common_methods_invocations.op_db}


def dtypes_of(entry: Entry) -> list[torch.dtype]:
    return [dtype for dtype in DTYPES if dtype in entry.supported_dtypes("cpu")]


def is_elementwise(entry: Entry) -> bool:
    return isinstance(entry, UnaryUfuncInfo | BinaryUfuncInfo)


def has_gradients(entry: Entry, dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype in entry.supported_backward_dtypes("cpu")


def seeded(make: Callable[[], Iterable[Any]]) -> list[Any]:
    """The same inputs at every run. op_db draws from three generators."""
    torch.default_generator.manual_seed(0)
    random.seed(0)
    numpy.random.seed(0)
    return list(make())


def case_of(entry: Entry, sample: Any, label: str) -> Case:
    args = (sample.input, *sample.args)
    return Case(
        entry.op,
        args,
        sample.kwargs,
        values="any" if entry.has_nondeterministic_output else "close",
        label=label,
        elementwise=is_elementwise(entry),
        ties=Ties.of_call(entry.name, args, sample.kwargs),
    )


def _comparable(entry: Entry, case: Case) -> Case:
    """The case with elements for which there is one right answer."""
    if entry.name.startswith("nn.functional.conv"):
        # Where a long sum cancels, any two orders differ by more than the tolerance. Eighths add up exactly.
        return case.with_tensors(lambda t: (t * 8).round() / 8 if t.is_floating_point() else t)
    if "scaled_dot_product" in entry.name and case.args[0].requires_grad:
        # Scores in the hundreds saturate the softmax. Its gradient is then mostly rounding, in eager too.
        return case.with_tensors(lambda t: t / 8 if t.is_floating_point() else t)
    if gradient_depends_on_ties(entry.name) and case.args[0].requires_grad:
        x = without_ties(case.args[0]).requires_grad_(case.ties is None or case.ties.ordered)
        return dataclasses.replace(case, args=(x, *case.args[1:]))
    return case


@functools.lru_cache(maxsize=2)
def _samples(name: str, dtype: torch.dtype, requires_grad: bool) -> list[Case]:
    entry = ENTRIES[name]
    inputs = seeded(lambda: entry.sample_inputs("cpu", dtype, requires_grad, set_seed=False))
    return [_comparable(entry, case_of(entry, sample, "sample")) for sample in inputs]


def samples(entry: Entry, dtype: torch.dtype, gradients: bool = False) -> list[Case]:
    """With `gradients`, the arguments require them if the entry has any."""
    return _samples(entry.full_name, dtype, gradients and has_gradients(entry, dtype))


def reference_inputs(entry: Entry, dtype: torch.dtype) -> list[Case]:
    if entry.reference_inputs_func is None:
        return []
    inputs = seeded(lambda: entry.reference_inputs("cpu", dtype, set_seed=False))
    return [_comparable(entry, case_of(entry, sample, "reference input")) for sample in inputs]


def error_inputs(entry: Entry) -> list[Case]:
    if entry.error_inputs_func is None:
        return []
    errors = seeded(lambda: entry.error_inputs("cpu", set_seed=False))
    inputs = [error.sample_input for error in errors]
    return [
        Case(entry.op, (own.input, *own.args), own.kwargs, "any", "error input", overlapping=True)
        for own in inputs
    ]
