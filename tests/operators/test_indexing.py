"""Indexing: subscripts, negative and bad indices, and writes that touch only their rows."""

import itertools

import pytest
import torch
from judging import DTYPES, case
from operands import eighths, layouts, ramp
from running import check_compiled, check_direct, compiled

aten = torch.ops.aten
x, cube, mask = ramp(3, 4), ramp(3, 4, 5), ramp(3, 4) > 0
pair, column, grid = (
    torch.tensor([2, -1]),
    torch.tensor([[0], [-3], [1]]),
    torch.tensor([[0, 2, 1], [1, 0, -1]]),
)
subscripts = [
    [pair],
    [None, grid.t()],
    [None, None, pair.int()],
    [column, pair],
    [None, column, pair],
    [column, None, pair],
    [pair, torch.tensor(1), column],
    [None, pair[:0]],
]


def along(dim, index, base=x):
    """Each operator that takes positions along one dim."""
    slices = base.index_select(dim, index.clamp(0, 1))
    elements = index.view([-1 if own == dim else 1 for own in range(base.dim())]).expand_as(slices)
    return [
        case(aten.index_select.default, base, dim, index),
        case(aten.index_add.default, base, dim, index, slices),
        case(aten.index_copy.default, base, dim, index, slices),
        case(aten.index_fill.int_Scalar, base, dim, index, 7),
        case(aten.gather.default, base, dim, elements),
        case(aten.scatter.src, base, dim, elements, slices),
        case(aten.scatter_reduce.two, base, dim, elements, slices, "amax"),
        case(aten.index.Tensor, base, [None] * dim + [index]),
        case(aten.index_put.default, base, [None] * dim + [index], slices),
    ]


CALLS = {
    "subscripts": [
        case(aten.index.Tensor, base, indices) for base in layouts(3, 4, 5) for indices in subscripts
    ],
    "assignments": [
        case(aten.index_put.default, base, indices, values, True)
        for base, indices in itertools.product([cube, ramp(5, 4, 3).permute(2, 1, 0)], subscripts)
        for values in [torch.tensor(2.0), eighths(*aten.index(base, indices).shape)]
    ],
    "masks": [
        case(function, base, indices, torch.tensor(3).to(base.dtype), accumulate)
        for function in [aten.index_put.default, aten.index_put_.default]
        for base, indices in [
            (cube, [mask]),
            (cube.int(), [None, mask[0]]),
            (x.t(), [mask.t()]),
            (x, [mask.t()]),
        ]
        for accumulate in [False, True]
    ],
    "strides_of_dims_of_size_one": [
        case(aten.index.Tensor, ramp(4, 4, 1), [torch.tensor([[0, 1, 2]]).t()]),
        case(aten.index.Tensor, ramp(2, 2, 1), [torch.tensor([[0, 1, 1], [1, 0, 0]]).t()]),
        case(
            aten.index.Tensor,
            ramp(16).as_strided((1, 2, 4, 2), (4, 2, 4, 1)),
            [None, torch.tensor([0, 1, 1])],
        ),
    ],
    "other_forms": [
        case(aten._unsafe_index.Tensor, cube, [None, grid]),
        case(aten._unsafe_index_put.default, x, [pair], ramp(4), True),
        case(aten._index_put_impl_.default, x, [pair], ramp(4), True),
        case(aten.index_fill.int_Tensor, x.t(), 0, pair, torch.tensor(2.5)),
        case(aten.index_fill_.int_Tensor, x, 1, pair, torch.tensor(5)),
        case(aten.scatter.reduce, x, 1, grid.abs(), x, reduce="multiply"),
        case(aten.scatter.value_reduce, x, 1, grid.abs(), 2, reduce="add"),
        case(aten.scatter_.reduce, x, 1, grid.abs(), x, reduce="add"),
        case(aten.scatter_.value_reduce, x, 1, grid.abs(), 2, reduce="multiply"),
        case(aten.embedding_dense_backward.default, ramp(2, 3, 4), grid.abs().int(), 5, 2, True),
        *(case(aten.index.Tensor, cube.to(dtype), [None, grid], values="exact") for dtype in DTYPES),
    ],
    "layouts": [call for base in layouts(3, 4, 5) for call in along(1, torch.tensor([3, 0]), base)],
    "ranges": [
        call
        for position in [-5, -1, 4, 2**32]
        for index in [torch.tensor([0, position])]
        for call in [
            *along(0, index, cube),
            *along(1, index, cube),
            *along(1, index),
            case(aten.embedding.default, x, index),
        ]
    ],
    "refusals": [
        case(aten.index.Tensor, x, [pair, pair, pair]),
        case(aten.index.Tensor, x, [pair, grid]),
        case(aten.index.Tensor, x, [pair.float()]),
        case(aten.index.Tensor, x[:0], [pair]),
        case(aten.index_put.default, x, [pair], ramp(3)),
        case(aten.index_put.default, x, [pair], ramp(4).double()),
        case(aten.index_select.default, x, 0, grid),
        case(aten.index_select.default, x, 2, pair),
        case(aten.index_copy.default, x, 0, pair.abs(), x),
        case(aten.index_add.default, x, 0, pair.abs(), x[:2, :3]),
        case(aten.gather.default, x, 0, pair),
        case(aten.gather.default, x[:1], 1, grid.abs()),
        case(aten.gather.default, x, 1, x),
        case(aten.scatter.src, x, 1, grid.abs(), x[:1]),
        case(aten.scatter.src, x, 1, grid.abs(), x.double()),
        case(aten.scatter_reduce.two, x, 1, grid.abs(), x, "median"),
        case(aten.embedding.default, cube, pair.abs()),
        case(aten.embedding.default, x, x),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def test_subscripts_with_gradients():
    def read_and_write(base, values):
        changed = base.clone()
        changed[:, pair] = values
        changed[mask] = 2
        return base[column, :, pair], changed

    check_compiled(
        [case(read_and_write, cube.clone().requires_grad_(), ramp(5).requires_grad_())], dynamic=True
    )


def test_an_empty_dim_cannot_be_interpolated():
    with pytest.raises(RuntimeError, match="cannot resize"):
        compiled(lambda x: torch.nn.functional.interpolate(x, size=(2, 2)))(torch.zeros(1, 2, 3, 0))
