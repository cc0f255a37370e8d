"""Matrix products beyond PyTorch's samples: layouts, sizes around the tiles, corners and refusals."""

import itertools

import pytest
import torch
from judging import DTYPES, FLOATS, INTEGERS, case, name_of
from running import call_directly, check_direct
from test_other_calls import layouts, ramp

aten = torch.ops.aten


def nans(*shape, dtype=torch.float32):
    return torch.full(shape, torch.nan, dtype=dtype)


def accumulations(addend, left, right, **coefficients):
    """Each operator that adds a product, on parts of these three matrices."""
    return [
        case(aten.addmm.default, addend, left, right, **coefficients),
        case(aten.addmv.default, addend[:, 0], left, right[:, 0], **coefficients),
        case(aten.baddbmm.default, addend, left.repeat(2, 1, 1), right.repeat(2, 1, 1), **coefficients),
        case(aten.addbmm.default, addend, left.repeat(2, 1, 1), right.repeat(2, 1, 1), **coefficients),
    ]


a, b, c = ramp(3, 4), ramp(4, 5), ramp(3, 5)
SHAPES = [(4,), (4, 4), (1, 4, 4), (3, 4, 4), (2, 1, 4, 4), (0, 4, 4)]

CALLS = {
    "layouts": [
        *(case(aten.mm.default, x, y) for x in layouts(7, 19) for y in layouts(19, 21)),
        *(case(aten.bmm.default, x, y) for x in layouts(2, 3, 17) for y in layouts(2, 17, 9)),
        *(case(aten.addmm.default, x, a, b) for x in [*layouts(3, 5), ramp(5), ramp(3, 1), ramp()]),
        *(case(aten.addr.default, x, a[:, 0], b[0], beta=beta) for x in layouts(3, 5) for beta in (0, 2)),
        *(case(aten.mv.default, x, ramp(38)[::2]) for x in layouts(21, 19)),
        *(case(aten.linear.default, x, ramp(5, 4), ramp(5)) for x in layouts(2, 3, 4)),
        case(aten.mm.default, ramp(9, 11)[1:8, 2:], ramp(12, 30)[3:, 1::3]),
    ],
    "sizes": [
        case(aten.linear.default, ramp(m, k), ramp(n, k), ramp(n))
        for m, n, k in itertools.product([0, 1, 7, 65], [0, 1, 17, 100], [0, 1, 9, 600])
    ],
    "ragged_vectors": [
        case(aten.linear.default, ramp(rows, 70).to(dtype), ramp(200, 70).to(dtype))
        for rows, dtype in itertools.product([5, 9, 16, 12, 23, 17, 28, 67], FLOATS)
    ],
    "transposed_left": [
        case(aten.mm.default, ramp(k, m).t(), ramp(k, n))
        for m, k, n in [(643, 358, 488), (70, 1101, 130), (301, 2055, 290), (1200, 67, 700)]
    ],
    "ranks": [
        *(case(aten.matmul.default, ramp(*x), ramp(*y)) for x, y in itertools.product(SHAPES, repeat=2)),
        *(case(aten.linear.default, ramp(*x), b.t(), bias) for x in SHAPES for bias in (None, ramp(5))),
        case(aten.linear.default, ramp(2, 3, 4), ramp(4), ramp()),
        case(aten.linear.default, ramp(2, 3, 4).transpose(0, 1), b.t(), ramp(5).double()),
    ],
    "dtypes": [
        call
        for dtype in DTYPES
        for x, y, z in [(a.to(dtype), b.to(dtype), c.to(dtype))]
        for call in [
            case(aten.matmul.default, x, y),
            case(aten.linear.default, x, y.t(), z[0]),
            case(aten.dot.default, x[0], y[:, 0]),
            case(aten.mm.default, x[:, :0], y[:0]),
            case(aten._addmm_activation.default, z, x, y),
            case(aten._addmm_activation.default, z, x, y, beta=2, use_gelu=True),
        ]
    ],
    "zero_coefficients": [
        *(
            call
            for dtype in FLOATS
            for call in accumulations(nans(3, 5, dtype=dtype), a.to(dtype), b.to(dtype), beta=0.0, alpha=2.0)
        ),
        *accumulations(ramp(20, 20), nans(20, 20), nans(20, 20), beta=2.0, alpha=0.0),
        *accumulations(nans(20, 20), nans(20, 20), nans(20, 20), beta=0.0, alpha=0.0),
        *accumulations(c, a[:, :0], b[:0], beta=2.0, alpha=torch.nan),
        *accumulations(nans(3, 5), a[:, :0], b[:0], beta=0.0),
        case(aten.addr.default, nans(3, 5), a[:, 0], b[0], beta=0.0),
    ],
    "integers": [
        *(
            call
            for dtype in INTEGERS
            for x, y in [
                (ramp(3, 40, dtype=dtype) * (torch.iinfo(dtype).max // 11), ramp(40, 5, dtype=dtype))
            ]
            for call in accumulations(c.to(dtype), x, y, beta=3, alpha=5)
        ),
        *accumulations(c.int(), a.int(), b.int(), beta=0.5, alpha=2.5),
        case(aten._int_mm.default, ramp(20, 64).char() * 12, ramp(64, 24).char() * 5),
        case(aten._int_mm.default, ramp(20, 64).abs().byte() * 12, ramp(24, 64).char().t()),
    ],
    "refusals": [
        case(aten.mm.default, a, a),
        case(aten.mm.default, a, b.double()),
        case(aten.mm.default, a, b[:, 0]),
        case(aten.mm.default, a[:, :1], b),
        case(aten.bmm.default, a, b),
        case(aten.bmm.default, a[None], b.expand(2, 4, 5)),
        case(aten.mv.default, a, b),
        case(aten.dot.default, a[0], b[0]),
        case(aten.vdot.default, a, a),
        case(aten.matmul.default, ramp(), a),
        case(aten.linear.default, a, b),
        case(aten.linear.default, a, b.t(), ramp(4)),
        case(aten.linear.default, a, b.t(), ramp(5).double()),
        case(aten._int_mm.default, a.int(), b.int()),
        case(aten._int_mm.default, a.char(), b.byte()),
        case(aten.addmm_.default, c[0], a, b),
        case(aten.addr.default, c.int(), a[:, 0].int(), b[0].int(), alpha=1.5),
        case(aten.addr.default, c, a[:, 0], b[0], beta=True),
        *accumulations(c.double(), a, b),
        *accumulations(c.t(), a, b),
        *accumulations(c, a, b, alpha=1e39),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
    check_direct(CALLS[group], late=[int, float], shared={})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=name_of)
def test_16_bit_floats_are_rounded_once_after_the_bias(dtype):
    """The sum 4097 fits neither dtype, and adding ones in them would stop at 256 or 2048."""
    ones, bias = torch.ones(2, 4097, dtype=dtype), torch.full((2,), -4096, dtype=dtype)
    for operator, args in [(aten.addmm, (bias, ones, ones.t())), (aten.linear, (ones, ones, bias))]:
        assert call_directly(operator.default, args, {}, like=bias).tolist() == [[1, 1], [1, 1]]
