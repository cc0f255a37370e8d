"""Operators whose result's size depends on data: masks, repeats and distinct elements."""

import pytest
import torch
from judging import DTYPES, INTEGERS, case
from operands import layouts, ramp
from running import check_direct

aten = torch.ops.aten
NAN = float("nan")

x = ramp(3, 4, 5)
masks = [x > 2, x > 99, x > -99, torch.arange(60).view(3, 4, 5) == 31]
plane, row, point = x[0] > 2, torch.tensor([True, False, True]), torch.tensor(3.0)
repeats = torch.tensor([0, 2, 0, 0, 3, 1, 0])
bits = torch.randint(2, (300, 7), generator=torch.Generator().manual_seed(0))


def reading_and_writing(x, indices):
    values = aten.index.Tensor(x, indices) + 100
    return [
        case(aten.index.Tensor, x, indices),
        case(aten.index_put.default, x, indices, values),
        case(aten.index_put_.default, x.clone(), indices, values, True),
    ]


CALLS = {
    "nonzero": [case(aten.nonzero.default, own) for own in [*masks, point, point * 0, x[:, :0]]]
    + [case(aten.nonzero.default, own) for own in layouts(2, 3, 2)]
    + [
        case(aten.nonzero.default, torch.tensor([NAN, -0.0, 1e-45, 0])),
        case(aten.nonzero.default, bits),
        case(aten.nonzero.default, torch.arange(1024) % 101 == 31),
        case(aten.argwhere.default, plane),
        case(aten.where.default, plane),
        case(aten.nonzero_numpy.default, point),
    ]
    + [
        case(aten.nonzero_static.default, own, size=size, fill_value=7)
        for own in (plane, point, x[:, :0])
        for size in (0, 3, 30)
    ],
    "masked_select": [case(aten.masked_select.default, x.to(dtype), plane) for dtype in DTYPES]
    + [case(aten.masked_select.default, own, mask) for own in (x, point) for mask in masks],
    "masks": [
        call
        for indices in [
            *([mask] for mask in masks),
            [row],
            [None, plane.byte()],
            [None, plane[:, 0]],
            [row, None, torch.tensor([[1], [-1]])],
            [row, torch.tensor([False, True, False, False])],
        ]
        for call in reading_and_writing(x, indices)
    ]
    + [case(aten.index.Tensor, own, [None, plane]) for own in layouts(3, 4, 5)]
    + reading_and_writing(x[:, :0], [masks[0][:, :0]]),
    "repeated values": [
        case(aten.index_put.default, x, [row], ramp(5)),
        case(aten.index_put.default, x, [row], ramp(1, 4, 1), True),
        case(aten.index_put.default, x, [None, plane], ramp(3, 1)),
        case(aten.index_put.default, x, [None, plane], ramp(int(plane.sum()))),
        case(aten.index_put.default, x, [row, torch.tensor([0, 1])], point),
    ],
    "repeats": [case(aten.repeat_interleave.Tensor, repeats.to(dtype)) for dtype in INTEGERS]
    + [case(aten.repeat_interleave.Tensor, own) for own in (repeats * 0, repeats[:0], repeats[5:])]
    + [
        case(aten.repeat_interleave.Tensor, repeats, output_size=6),
        case(aten.one_hot.default, repeats),
        case(aten.one_hot.default, repeats[1], 5),
        case(aten.one_hot.default, repeats[:0], 5),
    ],
    "unique": [case(aten._unique2.default, x.mT.to(dtype), True, True, True) for dtype in DTYPES]
    + [
        case(operator, own, **settings, values="exact")
        for own in (torch.tensor([-0.0, 0, NAN, 1, 1, NAN]), point, x[:, :0], masks[1], masks[2])
        for operator, settings in [
            (aten._unique.default, {"return_inverse": True}),
            (aten._unique2.default, {"return_counts": True}),
            (aten.unique_consecutive.default, {"return_inverse": True, "return_counts": True}),
        ]
    ],
    "unique slices": [
        case(operator, own, dim)
        for own, dim in [(bits, 0), (x % 2, 1), (x.half(), -1), (torch.eye(9).repeat(2, 1), 0), (x[:0], 0)]
        for operator in (aten.unique_dim.default, aten.unique_dim_consecutive.default)
    ]
    + [case(aten.unique_dim.default, own, 0) for own in (repeats, bits[:1], bits.bool(), bits * 0)]
    + [case(aten.unique_consecutive.default, repeats, dim=dim) for dim in (0, -1)],
    "constraints": [
        case(operator, size, **bounds)
        for operator in (aten.sym_constrain_range.default, aten.sym_constrain_range_for_size.default)
        for size, bounds in [(-1, {}), (4, {"max": 3}), (4, {"min": 5}), (1, {"max": 2})]
    ],
    "refusals": [
        case(aten.nonzero_static.default, x, size=-1),
        case(aten.masked_select.default, x, plane.byte()),
        case(aten.masked_select.default, x, row),
        case(aten.index.Tensor, x, [plane]),
        case(aten.index.Tensor, x, [None, None, plane]),
        case(aten.index.Tensor, x, [row, torch.tensor([0, 1, 2])]),
        case(aten.index_put.default, x, [masks[0]], ramp(3)),
        case(aten.index_put.default, x, [masks[1]], ramp(3)),
        case(aten.index_put.default, x, [masks[0]], ramp(0)),
        case(aten.index_put.default, x, [row], ramp(3)),
        case(aten.index_put.default, x, [row], ramp(5).double()),
        case(aten.repeat_interleave.Tensor, repeats - 1),
        case(aten.repeat_interleave.Tensor, repeats, output_size=5),
        case(aten.repeat_interleave.Tensor, repeats.float()),
        case(aten.repeat_interleave.Tensor, bits),
        case(aten.one_hot.default, repeats - 1),
        case(aten.one_hot.default, repeats, 3),
        case(aten.one_hot.default, repeats[:0]),
        case(aten.one_hot.default, repeats.int()),
        case(aten.unique_dim.default, point, 0),
        case(aten.unique_dim.default, x[:0], 1),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


@pytest.mark.parametrize("group", ["masks", "repeats", "unique slices"])
def test_symbolic_sizes(group):
    check_direct(CALLS[group], shared={})
