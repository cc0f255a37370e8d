"""Small, large and extremal values for unary and binary functions, with their NumPy or SciPy results."""

import dataclasses
import functools
from typing import Any

import numpy
import torch
from torch.testing._internal.opinfo import core
from torch.utils._pytree import tree_map, tree_map_only

from primfuse.conformance.case import Case
from primfuse.conformance.entries import Entry, case_of, is_elementwise, seeded


def _reference(entry: Entry, case: Case) -> Any:
    """In float64 if the arguments are floats. Nothing where NumPy lacks the dtype."""
    args, _ = case.arguments(widen=True)
    x = case.args[0]
    try:
        with numpy.errstate(all="ignore"):
            arrays = tree_map_only(torch.Tensor, torch.Tensor.numpy, args)
            result = entry.ref(*arrays, **entry.sample_kwargs("cpu", x.dtype, x)[1])
    except (TypeError, ValueError, OverflowError):
        return []
    return tree_map(lambda array: torch.tensor(numpy.asarray(array)), result)


def ranges(entry: Entry, dtype: torch.dtype) -> list[Case]:
    if not is_elementwise(entry) or dtype is torch.bool:
        return []
    arity = "unary" if isinstance(entry, core.UnaryUfuncInfo) else "binary"
    present = {"small": True, "large": dtype.itemsize > 1, "extremal": dtype.is_floating_point}
    cases = []
    for name in filter(present.get, present):
        generate = getattr(core, f"generate_elementwise_{arity}_{name}_value_tensors")
        for sample in seeded(functools.partial(generate, entry, device="cpu", dtype=dtype)):
            case = case_of(entry, sample, f"{name} values")
            reference = functools.partial(_reference, entry, case) if entry.ref else None
            cases.append(dataclasses.replace(case, reference=reference))
    return cases
