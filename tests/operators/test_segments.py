"""Reductions over segments and over bags of embeddings: empty ones, padding, NaN and refusals."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from judging import FLOATS, case
from operands import eighths, ramp
from running import check_compiled, check_direct

aten = torch.ops.aten
T = torch.tensor
NAN = torch.nan
SUM, MEAN, MAX = MODES = range(3)

table, indices = eighths(5, 19), T([1, 2, 2, 4, 0, 3])
series = T([2, 2, 0, 3, 0, 0, NAN, 5, NAN, NAN, -1, 4.0])


def segments(data, reduce, **settings):
    output = aten.segment_reduce(data, reduce, **settings)
    return [
        case(aten.segment_reduce.default, data, reduce, **settings),
        case(aten._segment_reduce_backward.default, ramp(*output.shape), output, data, reduce, **settings),
    ]


def bags(table, offsets, mode, include_last=False, padding=-1, indices=indices):
    settings = (
        table,
        indices,
        T(offsets, dtype=indices.dtype),
        False,
        mode,
        False,
        None,
        include_last,
        padding,
    )
    return [
        case(aten._embedding_bag.default, *settings),
        case(aten._embedding_bag_forward_only.default, *settings),
    ]


def dense_backward(mode, by_frequency):
    values, *found = aten._embedding_bag(table.double(), indices, T([0, 0, 4]), False, mode)
    operator = aten._embedding_bag_dense_backward.default
    return case(operator, values, indices, *found, 5, by_frequency, mode, None)


def each(lists):
    return [call for calls in lists for call in calls]


CALLS = {
    "segments": each(
        segments(data, reduce, **settings)
        for data, reduce in itertools.product(
            [series, torch.stack([series, -series], 1)], ["sum", "mean", "prod", "max", "min"]
        )
        for settings in [
            {"lengths": T([2, 0, 2, 2, 2, 2, 2])},
            {"offsets": T([1, 4, 4, 7, 11]), "initial": 2},
        ]
    ),
    "bags": each(
        bags(table, offsets, mode, include_last, padding)
        for mode, padding in itertools.product(MODES, [-1, 2])
        for offsets, include_last in [([0, 1, 1, 3, 6], False), ([0, 2, 4], False), ([0, 2, 4], True)]
    )
    + each(bags(table.to(dtype), [0, 3], MEAN, indices=indices.int()) for dtype in FLOATS)
    + each(bags(table, [0, 0], mode, indices=indices[:0]) for mode in MODES)
    + bags(table.t().contiguous().t(), [0, 2, 4], SUM, True)
    + bags(table.where(table < 1, NAN).clamp(min=0), [0, 4], MAX)
    + [dense_backward(mode, by_frequency) for mode in MODES for by_frequency in (False, True)],
    "long_bags": each(
        bags(table, offsets, mode, include_last, padding, indices.repeat(12))
        for mode, padding in itertools.product([SUM, MEAN], [-1, 2])
        for offsets, include_last in [([0, 0, 61, 62, 72], False), ([0, 50, 53], False), ([0, 7, 60], True)]
    )
    + [case(aten._embedding_bag.default, table, indices.repeat(9), T([0, 5]), False, SUM, False, ramp(54))],
    "renorm": [
        case(operator, table.to(dtype), T([[-1, 1], [1, 4]]), 4.75, 2.0)
        for operator, dtype in itertools.product(
            [aten.embedding_renorm.default, aten.embedding_renorm_.default], FLOATS
        )
    ],
    "refusals": [
        *each(bags(table, offsets, SUM) for offsets in [[1, 2], [0, 7], [0, 3, 2]]),
        *each(bags(table, [0, 2], mode, indices=indices + shift) for mode in MODES for shift in (-1, 1)),
        *bags(table.long(), [0], SUM),
        *bags(table, [], SUM, True),
        case(aten._embedding_bag.default, table, indices, T([0]), False, MEAN, False, table[0, :6]),
        case(aten.embedding_renorm_.default, table, T([5]), 1.0, 2.0),
        case(aten.segment_reduce.default, series, "sum"),
        case(aten.segment_reduce.default, series, "median", lengths=T([12])),
        case(aten.segment_reduce.default, series, "sum", lengths=T([5, 5])),
        case(aten.segment_reduce.default, series, "sum", lengths=T([13, -1])),
        case(aten.segment_reduce.default, series, "sum", offsets=T([0, 2, 1])),
        case(aten.segment_reduce.default, series.long(), "sum", lengths=T([12])),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_one_graph_serves_even_and_ragged_bags():
    cases = each(bags(table, offsets, SUM) for offsets in [[0, 2, 4], [0, 1, 5], [0, 3], [0, 1, 2, 3]])
    check_direct(cases, shared={})


@pytest.mark.parametrize("dynamic", [False, True])
def test_bfloat16_bags_have_gradients(dynamic):
    """Tracing expects each index's bag to be saved here, but eager leaves that out."""

    def total(table, indices, scales):
        return F.embedding_bag(indices, table, mode="sum", per_sample_weights=scales)

    weights, scales = (each.bfloat16().requires_grad_() for each in (table, eighths(2, 3)))
    check_compiled([case(total, weights, indices.view(2, 3), scales)], dynamic=dynamic)
