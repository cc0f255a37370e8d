"""Sorting, order statistics and searches: ties, NaN, and rows of each length that has a method of its own."""

import pytest
import torch
from judging import DTYPES, FLOATS, case
from operands import layouts, ramp
from running import call_directly, check_direct

aten = torch.ops.aten
INF, NAN = float("inf"), float("nan")


def shuffled(*shape):
    count = torch.Size(shape).numel()
    return torch.randperm(count, generator=torch.Generator().manual_seed(count)).view(shape)


def extremes(dtype):
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        numbers = [0.0, NAN, -0.0, INF, info.max, -NAN, -INF, info.tiny / 2, 0.0, info.min, -1, 1, -0.0]
    elif dtype == torch.bool:
        numbers = [1, 0, 1, 0]
    else:
        numbers = [torch.iinfo(dtype).max, 0, torch.iinfo(dtype).min, 1, torch.iinfo(dtype).max, 2]
    return torch.tensor(numbers, dtype=dtype)


def stable(x, **settings):
    return case(aten.sort.stable, x, stable=True, values="exact", **settings)


def rows(length):
    """Keys that span one digit, two and more, and wide ones that only differ in their last bits."""
    x = shuffled(3, length)
    wide = torch.where(x % 3 == 0, x % 11 - 2**62, x % 7 + 2**62)
    return [x % 5, x.int() * 17 % 1009, (x - length) / 7, wide, x.sort().values, x.sort().values.flip(1) // 2]


distinct = shuffled(3, 4, 5).float()
holes = torch.where(shuffled(40, 7) % 3 == 0, NAN, ramp(40, 7) % 4)
sequence = torch.tensor([-INF, -1, -0.0, 0, 2, 2, INF, NAN, NAN])
flags, point, empty = torch.tensor([True, False]), torch.tensor(2.0), ramp(0, 3)

CALLS = {
    "extremes": [
        stable(extremes(dtype).repeat(copies), descending=descending)
        for dtype in DTYPES
        for copies, descending in [(1, False), (40, True)]
    ],
    "lengths": [stable(x) for length in (3, 8, 13, 17, 300) for x in rows(length)],
    "ranks": [
        call
        for length in (4, 7, 16, 40, 700)
        for x in (shuffled(3, length).float(), shuffled(3, length) * 2**40)
        for call in [
            case(aten.topk.default, x, 2),
            case(aten.topk.default, x, length // 2, largest=False),
            case(aten.topk.default, x, length - 1),
            case(aten.kthvalue.default, x, length),
            case(aten.median.dim, x % 3, 1),
        ]
    ],
    "layouts": [stable(x, dim=1) for x in layouts(2, 3, 4)],
    "overloads": [
        case(aten.sort.default, distinct, 0, True),
        case(aten.argsort.default, distinct.mT, 1),
        case(aten.argsort.stable, ramp(40), stable=True, descending=True),
        case(aten.searchsorted.Tensor, ramp(2, 90), ramp(2, 3), sorter=ramp(2, 90).argsort()),
        case(aten.msort.default, distinct),
        case(aten.bucketize.Scalar, 2, sequence, right=True),
        case(aten.searchsorted.Scalar, ramp(9), 2.5, sorter=ramp(9).argsort(), out_int32=True),
    ],
    "medians": [
        case(operator, holes[:, :length].to(dtype), *dim, values="exact")
        for operator, dim in [
            (aten.median.dim, [1]),
            (aten.nanmedian.dim, [0, True]),
            (aten.median.default, []),
            (aten.nanmedian.default, []),
        ]
        for length, dtype in zip((7, 6, 1, 2), FLOATS, strict=True)
    ]
    + [case(aten.nanmedian.dim, torch.cat([holes[:, :length], ramp(40, 1)], 1), 1) for length in (2, 7)]
    + [case(aten.median.default, empty.to(dtype)) for dtype in DTYPES],
    "modes": [case(aten.mode.default, (shuffled(20, 9) % 4).to(dtype)) for dtype in DTYPES],
    "searches": [
        case(aten.searchsorted.Tensor, own.to(dtype), extremes(dtype), right=right)
        for own, dtype in zip((sequence, sequence[:-2], ramp(37), sequence[:0]), FLOATS, strict=True)
        for right in (False, True)
    ]
    + [
        case(aten.searchsorted.Tensor, distinct.sort().values, ramp(3, 4, 9).long() * 5, side="right"),
        case(aten.searchsorted.Scalar, torch.tensor([1, 50], dtype=torch.uint8), 300),
    ],
    "sets": [
        case(aten.isin.Tensor_Tensor, extremes(dtype).repeat(9, 1).t(), extremes(dtype)[1:4].repeat(12))
        for dtype in DTYPES
    ]
    + [case(aten.isin.Tensor_Tensor, shuffled(900), shuffled(700) * 1.5, invert=True)],
    "sizes": [
        call
        for length in (2, 15, 16, 200, 255)
        for call in [
            stable(ramp(3, length)),
            case(aten.nanmedian.dim, holes.flatten()[:length], 0),
            case(aten.bucketize.Tensor, ramp(40) * 20, torch.arange(length)),
        ]
    ],
    "corners": [
        case(aten.topk.default, point, 0),
        case(aten.topk.default, distinct, 0),
        case(aten.topk.default, empty, 2),
        case(aten.mode.default, empty),
        case(aten.kthvalue.default, point, 1),
    ],
    "refusals": [
        case(aten.sort.default, distinct, 3),
        case(aten.topk.default, flags, 1),
        case(aten.topk.default, distinct, 6),
        case(aten.topk.default, distinct, -1),
        case(aten.kthvalue.default, flags, 1),
        case(aten.kthvalue.default, distinct, 0),
        case(aten.kthvalue.default, empty, 1, 0),
        case(aten.median.default, flags),
        case(aten.nanmedian.dim, empty, 0),
        case(aten.mode.default, empty, 0),
        case(aten.searchsorted.Tensor, flags, flags),
        case(aten.searchsorted.Tensor, point, sequence),
        case(aten.searchsorted.Tensor, distinct, distinct[:2]),
        case(aten.searchsorted.Tensor, sequence, point, side="left", right=True),
        case(aten.searchsorted.Tensor, sequence, point, side="middle"),
        case(aten.searchsorted.Tensor, sequence, point, sorter=torch.arange(9) + 1),
        case(aten.searchsorted.Tensor, sequence, point, sorter=torch.arange(9).int()),
        case(aten.bucketize.Tensor, distinct, distinct),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_one_graph_serves_every_size():
    check_direct(CALLS["sizes"], shared={})


@pytest.mark.parametrize("length", [8, 30, 500])
def test_the_earliest_of_equal_elements_is_picked(length):
    x = shuffled(4, length) % 3
    values, indices = x.sort(stable=True, descending=True)
    top = call_directly(aten.topk.default, (x, 5), {}, like=(x, x))
    assert torch.equal(top[0], values[:, :5]) and torch.equal(top[1], indices[:, :5])
    value, index = call_directly(aten.kthvalue.default, (x, length), {}, like=(x, x))
    assert torch.equal(value, values[:, 0]) and torch.equal(index, indices[:, 0])
