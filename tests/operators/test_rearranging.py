"""Diagonals, rolls, shuffles and masked copies: layouts, sizes that span several vectors, and refusals."""

import itertools

import pytest
import torch
from judging import case
from operands import formats, layouts, ramp
from running import check_direct

aten = torch.ops.aten

matrix, image, some = ramp(4, 6), ramp(2, 8, 4, 6), torch.tensor([[3, -1], [0, 3]])
tokens = ramp(3, 11, 19)
masks = [tokens > 0, tokens[..., :1] > 0, tokens[0, 0] > 0, (tokens[:, :1, :1] > -3).expand(3, 11, 19)]

CALLS = {
    "diagonals": [
        call
        for x in list(layouts(3, 5, 4))[2:]
        for where in [(0, 0, 1), (2, 2, 1), (-1, 0, -1), (9, 1, 2)]
        for call in [
            case(aten.diagonal.default, x, *where),
            case(aten.diagonal_scatter.default, x, -x.diagonal(*where), *where),
            case(aten.diagonal_backward.default, x.diagonal(*where), [3, 5, 4], *where),
        ]
    ]
    + [
        case(aten.diag_embed.default, x)
        for x in (torch.tensor([-0.0, torch.nan, torch.inf]), ramp(), ramp(2, 0))
    ]
    + [case(aten.diagonal.default, x, 0, 0, dim) for x in (matrix, ramp()) for dim in (0, 2)]
    + [case(aten.trace.default, x) for x in (image, matrix > 0, matrix.char() * 12, matrix[:0])]
    + [
        case(aten.block_diag.default, blocks)
        for blocks in ([ramp(dtype=torch.float64), matrix.int(), ramp(0, 2), ramp(3)], [image], [matrix.t()])
    ],
    "triangles": [
        case(operator, rows, columns, offset, dtype=dtype)
        for operator, dtype in [
            (aten.tril_indices.default, torch.int32),
            (aten.triu_indices.default, torch.int64),
        ]
        for rows, columns in [
            (0, 3),
            (3, 0),
            (1, 1),
            (7, 4),
            (4, 7),
            (1020, 1021),
            (1500, 1400),
            (5, 3000),
            (-1, 2),
        ]
        for offset in (-9, -2, 0, 1, 5, 400)
    ],
    "turns": [
        call
        for x in [*formats(image), image[:0]]
        for call in [
            case(aten.roll.default, x, [-7, 1, 6], [1, 2, -1]),
            case(aten.roll.default, x, [0], [0]),
            case(aten.roll.default, x, [50]),
            *(case(aten.rot90.default, x, k, [3, 1]) for k in range(-1, 3)),
        ]
    ]
    + [
        case(aten.roll.default, x, *args)
        for x in (matrix, ramp())
        for args in [([1],), ([1], [0]), ([1, 2],), ([], [])]
    ],
    "shuffles": [
        case(operator.default, x, factor)
        for operator in (aten.pixel_shuffle, aten.pixel_unshuffle, aten.channel_shuffle)
        for x in [
            *formats(image),
            image[0].long(),
            image > 0,
            image[:0],
            matrix,
            *formats(ramp(2, 2, 4, 2, 2)),
        ]
        for factor in (2, 3, 0)
    ]
    + [case(aten.native_channel_shuffle.default, image, 4)],
    "flat indices": [
        call
        for x, index in itertools.product(
            [*layouts(2, 3), ramp(3), ramp(0), ramp(), ramp(9, 2, 5).mT], [some, some.t(), some.int()]
        )
        for call in [
            case(aten.take.default, x, index),
            case(aten.put.default, x, index, ramp(4), True),
            case(aten.put_.default, x.clone(), index[0], ramp(2, 1)),
        ]
    ],
    "masks": [
        call
        for mask, count in itertools.product(masks, [700, 627, 100])
        for call in [
            case(aten.masked_scatter.default, tokens, mask, -ramp(count)),
            case(aten.masked_scatter_.default, tokens.mT.contiguous().mT, mask, ramp(count, 2)[:, 0]),
            case(aten.masked_scatter_backward.default, tokens, mask, [1, count]),
        ]
    ]
    + [
        case(aten.masked_scatter.default, matrix, mask, source)
        for mask in (matrix > 99, matrix.byte(), image > 0, torch.tensor(True))
        for source in (ramp(0), image, image.double())
    ],
    "pivots": [
        case(aten.lu_unpack.default, ramp(2, 5, 3), pivots, *wanted)
        for pivots in [torch.tensor([[3, 5, 3], [1, 2, last]], dtype=torch.int32) for last in (4, 0, 6)]
        for wanted in [(), (False, True), (True, False)]
    ],
    "cross products": [
        case(aten.linalg_cross.default, a, b, dim=dim)
        for a, b in [
            (ramp(3, 19), ramp(3, 1)),
            (ramp(3, 3).t(), ramp(3, 3) / 7),
            (ramp(3), ramp(1, 3)),
            (ramp(), ramp()),
        ]
        for dim in (0, -1)
    ],
}


@pytest.mark.parametrize("family", CALLS)
def test_calls(family):
    check_direct(CALLS[family])
