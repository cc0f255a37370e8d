"""Whether two results differ by more than rounding, by the conformance checker's rule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from primfuse.conformance.case import tensors
from primfuse.conformance.dtypes import TOLERANCES
from primfuse.conformance.judge import differing, elements, metadata_fault
from primfuse.conformance.rounding import excused


def are_close(ours: Any, theirs: Any) -> bool:
    return difference(ours, theirs, lambda: None, ()) is None


def difference(
    ours: Any, eager: Any, in_float64: Callable[[], Any], arguments: Any, is_sum: bool = True
) -> str | None:
    """`in_float64` gives the same result from widened arguments, or None. It is called only if needed."""
    for number, (our_leaf, eager_leaf) in enumerate(zip(tree_leaves(ours), tree_leaves(eager), strict=True)):
        # Some of eager's kernels fill in what they were not asked for, or leave out what they were.
        if our_leaf is None or eager_leaf is None:
            continue
        name = f"result {number}"
        if fault := metadata_fault(name, _plain(our_leaf), _plain(eager_leaf)):
            return fault
        got, expected = elements(our_leaf), elements(eager_leaf)
        wrong = differing(got, expected, exact=False)
        if not wrong.any():
            continue
        widened = in_float64()
        truth = None if widened is None else elements(tree_leaves(widened)[number]).double()
        truth = truth if truth is not None and truth.shape == expected.shape else None
        if truth is not None and expected.dtype in TOLERANCES:
            operands = [elements(own) for own in tensors(arguments) if own.is_floating_point()]
            wrong &= ~excused(
                got, expected, truth, operands if is_sum else None, [own.dtype for own in operands]
            )
        if wrong.any():
            return _described(name, wrong, got, expected, truth)
    return None


def _plain(leaf: Any) -> Any:
    """A parameter counts as a tensor."""
    return leaf.detach() if isinstance(leaf, Tensor) else leaf


def _described(name: str, wrong: Tensor, ours: Tensor, eager: Tensor, truth: Tensor | None) -> str:
    def shown(values: Tensor) -> str:
        text = str(values[wrong][:4].tolist())
        if truth is None or values is truth:
            return text
        errors = torch.where(values == truth, 0, (values.double() - truth).abs())[wrong]
        return f"{text}, largest error against float64 {float(errors.max()):.3g}"

    count, places = int(wrong.sum()), wrong.nonzero()[:4].tolist()
    lines = [f"{count} of {wrong.numel()} elements of {name} differ, first at {places}"]
    lines += [f"  primfuse: {shown(ours)}", f"  eager:    {shown(eager)}"]
    return "\n".join(lines if truth is None else [*lines, f"  float64:  {shown(truth)}"])
