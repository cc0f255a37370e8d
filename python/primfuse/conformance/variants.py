"""The other ways to call an entry: method, operator, alias, in place and with `out=`."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from primfuse.conformance.case import Case, tensors
from primfuse.conformance.entries import Entry, has_gradients, samples

Function = Callable[..., Any]

# Another spelling reaches the same ATen operator, so this many samples do for it.
_SAMPLES_OF_A_SPELLING = 2


def _on_a_copy(function: Function) -> Function:
    """Autograd forbids writing to a leaf."""
    return lambda x, *args, **kwargs: function(x.clone(), *args, **kwargs)


def _spellings(entry: Entry) -> dict[str, Function | None]:
    spellings = {"method": entry.method_variant, "operator": entry.operator_variant}
    spellings["in-place operator"] = entry.inplace_operator_variant
    for alias in entry.aliases:
        spellings[f"alias {alias.name}"] = alias.op
        spellings[f"alias {alias.name} as a method"] = alias.method_variant
        spellings[f"alias {alias.name} in place"] = alias.inplace_variant
    return spellings


def _called_as(label: str, function: Function | None, cases: list[Case]) -> list[Case]:
    if function is None:
        return []
    fitting = [case for case in cases if isinstance(case.args[0], Tensor) or label.startswith("alias")]
    return [dataclasses.replace(case, function=function, label=label) for case in fitting]


def _with_out(case: Case, label: str, result: Any, dtype: torch.dtype | None = None) -> Case:
    out = tree_map_only(Tensor, lambda t: torch.ones(t.shape, dtype=dtype or t.dtype), result)
    out = tuple(out) if isinstance(out, tuple) else out
    return dataclasses.replace(case, kwargs={**case.kwargs, "out": out}, label=label)


def _out_variants(cases: list[Case]) -> Iterator[Case]:
    """The safe-cast rule is tried once each way: `out` may be of a wider kind, but not of a narrower one."""
    casts_tried = False
    for case in cases:
        args, kwargs = case.arguments()
        try:
            result = case.function(*args, **kwargs)
        except Exception:
            continue
        if not tensors(result):
            continue
        yield _with_out(case, "out=", result)
        if isinstance(result, Tensor) and result.numel() and not casts_tried:
            casts_tried = True
            if result.dtype is not torch.float64:
                # The result keeps the precision that it was computed in, which `out` no longer shows.
                wider = torch.float16 if result.is_floating_point() else torch.float64
                wider = torch.bfloat16 if result.dtype in (torch.float16, torch.bfloat16) else wider
                if wider is not result.dtype:
                    yield _with_out(case, "out= with a safe cast", result, wider)
            if result.dtype is not torch.bool:
                narrower = torch.int64 if result.is_floating_point() else torch.bool
                yield _with_out(case, "out= with an unsafe cast", result, narrower)


def variants(entry: Entry, dtype: torch.dtype) -> list[Case]:
    plain = samples(entry, dtype)
    few = plain[:: max(1, len(plain) // _SAMPLES_OF_A_SPELLING)][:_SAMPLES_OF_A_SPELLING]
    cases = [case for label, own in _spellings(entry).items() for case in _called_as(label, own, few)]
    cases += _called_as("in place", entry.inplace_variant, plain)
    if entry.supports_out:
        cases += _out_variants(plain)
    if has_gradients(entry, dtype):
        leaves = samples(entry, dtype, gradients=True)
        cases += _called_as("method with gradients", entry.method_variant, leaves[-_SAMPLES_OF_A_SPELLING:])
        if entry.inplace_variant and entry.supports_inplace_autograd:
            cases += _called_as("in place with gradients", _on_a_copy(entry.inplace_variant), leaves)
    return cases
