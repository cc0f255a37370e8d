"""Operators on how numbers are made up, tests of equality, and Python's operator forms."""

import itertools
import math

import pytest
import torch
from judging import DTYPES, FLOATS, INTEGERS, case
from operands import layouts, ramp
from running import call_directly, check_compiled, check_direct

aten = torch.ops.aten


def pairs(values, dtype):
    return torch.cartesian_prod(*[torch.tensor(values).to(dtype)] * 2).unbind(1)


def integers(dtype):
    ends = torch.iinfo(dtype)
    return [ends.min, ends.min + 1, ends.max, ends.max - 1, 0, 3, 6, -10, 50, 100]


def floats(dtype):
    """Every power of two and the floats beside it, of both signs."""
    powers = torch.ldexp(torch.ones(2101, dtype=dtype), torch.arange(-1076, 1025)).unique()
    values = torch.cat([powers, powers * 1.5, *(powers.nextafter(powers * side) for side in (0, 2))])
    return torch.cat([values, -values])


def lcm_operands(dtype):
    """Eager traps on dividing the most negative integer by -1."""
    a, b = pairs(integers(dtype), dtype)
    safe = (a != torch.iinfo(dtype).min) | (a.gcd(b) != -1)
    return a[safe], b[safe]


def near_misses(dtype):
    return pairs(
        [0.0, 1e-8, 1.0, 1.00001, 1.01, 1.1, 2.0, 100.0, 101.0, 6e4, -6e4, math.inf, math.nan], dtype
    )


EXPONENTS = torch.tensor([0, 1, -1, -3, 20, -30, 130, -150, 270, -270, 1030, -1074, 2090, -2090, 2**31 - 1])
SYMBOLS = [f"__{place}{name}__" for place in ("", "i") for name in ("and", "or", "xor", "lshift", "rshift")]
REAL = ["real", "conj", "conj_physical", "conj_physical_", "_conj_physical", "resolve_conj", "resolve_neg"]
matrix = ramp(3, 4)

CALLS = {
    "divisors": [case(aten.gcd.default, *pairs(integers(dtype), dtype)) for dtype in INTEGERS]
    + [case(aten.lcm.default, *lcm_operands(dtype)) for dtype in INTEGERS],
    "floats": [
        case(operator, floats(dtype), *others, values="exact")
        for dtype in FLOATS
        for operator, *others in [
            (aten.frexp.Tensor,),
            (aten.nextafter.default, floats(dtype).flip(0)),
            (aten.nextafter.default, floats(dtype) * math.inf),
        ]
    ],
    "ldexp rounds once": [
        case(aten.ldexp.Tensor, floats(dtype).expand(len(EXPONENTS), -1), EXPONENTS[:, None], values="exact")
        for dtype in FLOATS
    ],
    "ldexp promotes": [
        case(aten.ldexp.Tensor, ramp(5, dtype=a)[first], ramp(5, dtype=b).flip(0)[second])
        for a, b in itertools.product([*FLOATS, torch.int32, torch.bool], repeat=2)
        for first, second in [(..., ...), (1, ...), (..., 1)]
    ]
    + [case(aten.ldexp.Tensor, torch.tensor([1.5, -3, 7]).half(), torch.tensor([2.0, -1, 20]))],
    "ldexp layouts": [
        case(aten.ldexp.Tensor, x.to(dtype), other.to(exponents))
        for x, other in itertools.product(layouts(3, 4), repeat=2)
        for dtype, exponents in [(torch.float32,) * 2, (torch.float64,) * 2, (torch.float32, torch.int64)]
    ],
    "closeness": [
        case(operator, *near_misses(dtype), *settings)
        for operator in (aten.isclose.default, aten.allclose.default)
        for dtype in DTYPES
        for settings in [(), (0.01, 0.0), (0.0, 1.0, True), (0.0, 0.0), (math.inf, math.inf)]
    ],
    "whole tensors": [
        case(operator, a, b)
        for operator in (aten.equal.default, aten.allclose.default)
        for a, b in [
            (matrix, matrix.t().contiguous().t()),
            (matrix, matrix + (matrix == 4)),
            (matrix, matrix + 1e-9),
            (matrix, matrix.long()),
            (matrix, matrix[None]),
            (matrix, matrix.t()),
            (matrix[:0], matrix[:0]),
            (matrix[0, 0], matrix[0, 0]),
            (matrix * math.nan, matrix * math.nan),
        ]
    ],
    "symbols": [
        case(overload, ramp(7, dtype=dtype), other)
        for packet in (getattr(aten, name) for name in SYMBOLS)
        for dtype in (torch.int32, torch.bool)
        for overload, other in [(packet.Scalar, 3), (packet.Tensor, ramp(7, dtype=dtype).flip(0))]
    ],
    "real numbers": [
        case(getattr(aten, name).default, x)
        for name in [*REAL, "isreal", "positive"]
        for x in (matrix.t(), matrix.bool())
    ],
    "refusals": [
        case(aten.heaviside.default, matrix, matrix.double()),
        case(aten.isclose.default, matrix, matrix.double()),
        case(aten.isclose.default, matrix, matrix, -1.0),
        case(aten.allclose.default, matrix, matrix, 1.0, -1.0),
        case(aten.ldexp.Tensor, matrix, matrix.t()),
        case(aten.ldexp_.default, matrix.int(), matrix.int()),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


@pytest.mark.parametrize("dtype", INTEGERS[:4], ids=str)
def test_the_one_quotient_that_overflows_wraps_around(dtype):
    """The values are written out, since eager traps on some of these calls."""
    least = torch.iinfo(dtype).min
    x, other = torch.full((19,), least, dtype=dtype), torch.full((19,), -1, dtype=dtype)
    for operator, settings, expected in [
        (aten.floor_divide.default, {}, least),
        (aten.div.Tensor_mode, {"rounding_mode": "trunc"}, least),
        (aten.remainder.Tensor, {}, 0),
        (aten.fmod.Tensor, {}, 0),
        (aten.lcm.default, {}, least),
    ]:
        assert call_directly(operator, (x, other), settings, x).tolist() == [expected] * 19, operator


def test_compiled_with_gradients():
    x, y = ((matrix / scale).requires_grad_() for scale in (4, 3))
    cases = [case(function, x, y) for function in (torch.ldexp, torch.isclose)]
    cases += [case(function, x) for function in (torch.frexp, torch.angle, torch.deg2rad, torch.rad2deg)]
    check_compiled([*cases, case(torch.ldexp, x, matrix.int())])
