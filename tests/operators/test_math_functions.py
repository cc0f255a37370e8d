"""Elementary and special functions: exact results, the ends of each format, and what op_db omits."""

import math

import pytest
import torch
from judging import DTYPES, FLOATS, case
from running import call_directly, check_direct

aten = torch.ops.aten
WIDE = [torch.float32, torch.float64]


def ends(dtype):
    info = torch.finfo(dtype)
    magnitudes = [0.0, info.tiny * info.eps, info.tiny, 1.0, info.max / 2, info.max, math.inf, math.nan]
    return torch.tensor([sign * magnitude for magnitude in magnitudes for sign in (1, -1)], dtype=dtype)


def on_zeros(name, dtype):
    return case(getattr(aten, name).default, torch.tensor([0.0, -0.0], dtype=dtype), values="exact")


EXACT_AT_ZERO = """
    exp2 log2 log10 tan asin atan sinh cosh asinh atanh sinc erfc erfinv special_i1 special_i1e
    special_erfcx special_ndtr special_ndtri special_entr special_bessel_j0 special_bessel_j1
    special_bessel_y0 special_bessel_y1 special_modified_bessel_k0 special_modified_bessel_k1
    special_spherical_bessel_j0
""".split()  # noqa: SIM905

CALLS = {
    "zeros": [on_zeros(name, dtype) for name in EXACT_AT_ZERO for dtype in WIDE],
    "ends": [
        case(operator, ends(dtype)[:, None], ends(dtype))
        for operator in (aten.atan2.default, aten.hypot.default, aten.logaddexp2.default)
        for dtype in FLOATS
    ],
    "axes": [
        case(aten.atan2.default, *torch.tensor([[y], [x]], dtype=dtype), values="exact")
        for y in (0.0, -0.0)
        for x in (0.0, -0.0, 1.0, -math.inf)
        for dtype in WIDE
    ],
    "ndtr": [case(aten.special_ndtr.default, (torch.arange(-40, 40) / 4).to(dtype)) for dtype in DTYPES],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])


def native(operator, *args):
    return call_directly(operator.default, args, {}, like=args[0])


@pytest.mark.parametrize(
    ("dtype", "twos", "tens"), [(WIDE[0], (-149, 128), 38), (WIDE[1], (-1074, 1024), 308)]
)
def test_powers_of_the_base_are_exact(dtype, twos, tens):
    exponents = torch.arange(*twos).to(dtype)
    powers = torch.tensor([math.ldexp(1, n) for n in range(*twos)], dtype=dtype)
    assert native(aten.exp2, exponents).equal(powers)
    assert native(aten.log2, powers).equal(exponents)
    powers = torch.tensor([float(f"1e{n}") for n in range(1 - tens, tens + 1)], dtype=dtype)
    assert native(aten.log10, powers).equal(torch.arange(1 - tens, tens + 1).to(dtype))


@pytest.mark.parametrize("dtype", WIDE)
def test_incomplete_gamma_is_a_probability_at_the_ends(dtype):
    positive = ends(dtype)[2:12:2]
    lower, upper = (native(operator, positive[:, None], positive) for operator in (aten.igamma, aten.igammac))
    assert (lower.ge(0) & upper.ge(0)).all()
    torch.testing.assert_close(lower + upper, torch.ones_like(lower))
    assert lower.diagonal()[-2:].eq(0.5).all()


@pytest.mark.parametrize("name", ["j0", "j1", "y0", "y1"])
def test_bessel_functions_keep_their_phase_for_large_integers(name):
    operator, x = getattr(aten, f"special_bessel_{name}"), torch.tensor([10**4, 10**7, 2**30])
    torch.testing.assert_close(native(operator, x).double(), operator(x.double()), rtol=1e-5, atol=0)
