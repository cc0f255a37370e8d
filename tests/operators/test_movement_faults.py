"""Kinds of fault that compilers have shown in moving elements, each across operators and dtypes."""

import pytest
import torch
import torch.nn.functional as F
from judging import DTYPES, case
from operands import ramp
from running import check_compiled, check_direct

aten = torch.ops.aten

nothing = torch.zeros(0, dtype=torch.int64)

# Each gives its argument's elements, in memory of its own.
IDENTITIES = [
    lambda x: x.roll(0, 1),
    lambda x: x.rot90(4),
    lambda x: x.flip([]),
    lambda x: x.repeat(1, 1),
    lambda x: torch.cat([x]),
    lambda x: torch.block_diag(x),
    lambda x: torch.alias_copy(x),
    lambda x: torch.narrow_copy(x, 0, 0, len(x)),
    lambda x: torch.zeros_like(x).slice_scatter(x),
    lambda x: x.diagonal_scatter(x.diagonal()),
    lambda x: x.put(nothing, x.new_zeros(0)),
    lambda x: x.index_copy(0, nothing, x[:0]),
    lambda x: F.pad(x, (0, 0)),
    lambda x: F.pixel_shuffle(x[None], 1),
]


def copy_then_change_the_source(x):
    copies = [identity(x) for identity in IDENTITIES]
    x.copy_(x.flip(0).roll(1, 1))
    return copies


def test_a_copy_is_new_memory_and_is_taken_before_its_source_changes():
    dtypes = [torch.float32, torch.bfloat16, torch.int64, torch.bool]
    check_compiled([case(copy_then_change_the_source, ramp(19, 3, dtype=dtype).t()) for dtype in dtypes])


def indexing_calls(x, index):
    rows, elements = x[: len(index)], index[:, None].expand(-1, x.size(1))
    return [
        case(aten.embedding.default, x, index),
        case(aten.index_select.default, x, 0, index),
        case(aten.gather.default, x, 0, elements),
        case(aten.take.default, x[:, 0], index),
        case(aten.put.default, x[:, 0], index, rows[:, 0]),
        case(aten.scatter.src, x, 0, elements, rows),
        case(aten.index_copy.default, x, 0, index, rows),
        case(aten.index_fill.int_Scalar, x, 0, index, 1),
        case(aten._unsafe_masked_index.default, x, elements != 0, [index], 1),
        case(aten._unsafe_masked_index_put_accumulate.default, x, elements != 0, [index], rows),
    ]


@pytest.mark.parametrize("last", [-1, -11, -12, 11, 2**40])
def test_an_index_wraps_or_raises_as_in_eager(last):
    index = torch.tensor([*range(1, 10), last])
    check_direct([call for dtype in DTYPES[::3] for call in indexing_calls(ramp(11, 3, dtype=dtype), index)])
