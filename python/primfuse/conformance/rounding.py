"""When two floats that are not close still differ by rounding alone."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from primfuse.conformance.dtypes import TOLERANCES

# Elements that span more than this are of no common size, so that the error of one says nothing of another.
_COMMON_SIZE = 1e4


def _size(values: Tensor, quantile: float) -> float:
    """Among the elements that are finite and not zero."""
    sizes = values.double().abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)].sort().values
    return float(sizes[int(quantile * (len(sizes) - 1))]) if len(sizes) else 0.0


def _have_a_common_size(truth: Tensor, operands: Sequence[Tensor]) -> bool:
    """Sums that cancel are small, so only the operands tell whether some elements are small by right."""
    spans = [(truth, 0.5), *((operand, 0.1) for operand in operands)]
    return all(_size(values, 1) <= _COMMON_SIZE * _size(values, low) for values, low in spans)


def excused(
    ours: Tensor, eager: Tensor, truth: Tensor, operands: Sequence[Tensor] | None, dtypes: Collection[object]
) -> Tensor:
    """The elements where ours is about as near to the float64 `truth` as eager's is.

    That is an excuse only where eager has half of its digits right. Elsewhere it overflowed or met a jump,
    and its answer stands. `operands` are given if elements may be sums, whose digits count from their terms.
    The digits are those of the coarsest among the result's dtype and the call's `dtypes`.
    """
    rtol, atol = TOLERANCES[eager.dtype]
    our_error, eager_error = (ours.double() - truth).abs(), (eager.double() - truth).abs()
    unit, size = atol + rtol * truth.abs(), truth.abs()
    if operands is not None:
        size = size.clamp(min=max(_size(values, 0.5) for values in [truth, *operands]))
    coarsest = max(rtol, *(own for dtype, (own, _) in TOLERANCES.items() if dtype in dtypes), 0)
    limit = atol + 2 * coarsest**0.5 * size
    rounded = (eager_error <= limit) & truth.isfinite()
    allowed = unit.maximum(2 * eager_error)
    if operands is not None and rounded.any():
        # Which of the sums eager happens to get right is luck, so its errors elsewhere count too.
        errors = eager_error[rounded]
        worst_relative = (errors / unit[rounded]).max()
        allowed = allowed.maximum(torch.minimum(2 * worst_relative * unit, 2 * errors.max()))
        if _have_a_common_size(truth, operands):
            allowed = allowed.maximum(2 * errors.median())
    return torch.logical_and(rounded, our_error <= allowed.minimum(limit))
