"""The bounds of docs/accuracy.md that come from samples, against mpmath. SAMPLES sets how many there are."""

import math
import os
import random

import mpmath as mp
import pytest
import torch
from judging import name_of
from running import call_directly

aten = torch.ops.aten
SAMPLES = int(os.environ.get("SAMPLES", "80"))


def numbers(low, high, top=1023, bottom=-1074):
    """Half lie between `low` and `high`. The rest have any exponent, and are negative too if `low` is."""

    def draw(rng):
        if rng.random() < 0.5:
            return rng.uniform(low, high)
        exponent = rng.uniform(bottom, top) if rng.random() < 0.5 else rng.uniform(-8, min(top, 10))
        signs = [sign for sign, present in [(-1, low < 0), (1, high > 0)] if present]
        return rng.choice(signs) * 2**exponent

    return draw


def near_one(draw):
    """Half of them are mirrored to just below 1."""
    return lambda rng: draw(rng) if rng.random() < 0.5 else 1 - 2 ** rng.uniform(-53, 0)


def ndtri(p):
    start = torch.special.ndtri(torch.tensor(float(p), dtype=torch.float64)).item()
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), (start, start + 1e-9))


def trigamma(x):
    return mp.psi(1, x) if x > 0 else (mp.pi / mp.sinpi(x)) ** 2 - mp.psi(1, 1 - x)


def scaled(bessel, order, sign):
    return lambda x: bessel(order, x) * mp.exp(sign * abs(x))


def wave(x):
    return mp.sqrt(2 / mp.pi / abs(x)) if abs(x) > 0.5 else 0


def airy_unit(x):
    return (1 + abs(x) ** 1.5) * (0.56 * abs(x) ** -0.25 if x < -1 else mp.airyai(x))


ANY, POSITIVE, NEGATIVE = numbers(-10, 10), numbers(0, 10), numbers(-10, 0, top=30)
EXPONENTS, FRACTIONS = numbers(-750, 720, top=10), numbers(-1, 1, top=0)

# For each operator: its reference, its arguments, the bound in ULP, and perhaps a floor.
UNARY = {
    "exp": (mp.exp, EXPONENTS, 2),
    "expm1": (mp.expm1, EXPONENTS, 2),
    "exp2": (lambda x: 2**x, numbers(-1080, 1030, top=10), 2),
    "log": (mp.log, POSITIVE, 2),
    "log1p": (mp.log1p, lambda rng: rng.choice([FRACTIONS, POSITIVE])(rng), 2),
    "log2": (lambda x: mp.log(x, 2), POSITIVE, 2),
    "log10": (mp.log10, POSITIVE, 2),
    "sin": (mp.sin, ANY, 2),
    "cos": (mp.cos, ANY, 2),
    "tan": (mp.tan, ANY, 4),
    "asin": (mp.asin, near_one(FRACTIONS), 3),
    "acos": (mp.acos, near_one(FRACTIONS), 2),
    "atan": (mp.atan, ANY, 3),
    "sinh": (mp.sinh, EXPONENTS, 3),
    "cosh": (mp.cosh, EXPONENTS, 3),
    "tanh": (mp.tanh, ANY, 2.5),
    "asinh": (mp.asinh, ANY, 3),
    "acosh": (mp.acosh, lambda rng: 1 + POSITIVE(rng), 3),
    "atanh": (mp.atanh, near_one(FRACTIONS), 3),
    "sinc": (mp.sincpi, ANY, 4),
    "erf": (mp.erf, ANY, 2),
    "erfc": (mp.erfc, numbers(-6, 28, top=30), 8),
    "erfinv": (mp.erfinv, near_one(FRACTIONS), 4),
    "special_erfcx": (lambda x: mp.erfc(x) * mp.exp(x**2), numbers(-27, 27, top=30), 8),
    "special_ndtr": (mp.ncdf, numbers(-39, 9, top=30), 8),
    "special_log_ndtr": (
        lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
        numbers(-39, 39, top=30),
        10,
    ),
    "special_ndtri": (ndtri, near_one(numbers(0, 1, top=0)), 6),
    "lgamma of x > 0": (mp.loggamma, POSITIVE, 4, lambda x: 0.5),
    "lgamma of x < 0": (lambda x: mp.loggamma(x).real, NEGATIVE, 4, lambda x: max(mp.loggamma(-x), 2)),
    "digamma of x > 0": (mp.digamma, POSITIVE, 4, lambda x: 0.5),
    "digamma of x < 0": (mp.digamma, NEGATIVE, 8, lambda x: max(mp.log(1 - x), 1)),
    "i0": (lambda x: mp.besseli(0, x), EXPONENTS, 8),
    "special_i1": (lambda x: mp.besseli(1, x), EXPONENTS, 8),
    "special_i0e": (scaled(mp.besseli, 0, -1), ANY, 8),
    "special_i1e": (scaled(mp.besseli, 1, -1), ANY, 8),
    "special_modified_bessel_k0": (lambda x: mp.besselk(0, x), POSITIVE, 8),
    "special_modified_bessel_k1": (lambda x: mp.besselk(1, x), POSITIVE, 8),
    "special_scaled_modified_bessel_k0": (scaled(mp.besselk, 0, 1), POSITIVE, 8),
    "special_scaled_modified_bessel_k1": (scaled(mp.besselk, 1, 1), POSITIVE, 8),
    "special_bessel_j0": (lambda x: mp.besselj(0, x), ANY, 6, wave),
    "special_bessel_j1": (lambda x: mp.besselj(1, x), ANY, 6, wave),
    "special_bessel_y0": (lambda x: mp.bessely(0, x), POSITIVE, 6, wave),
    "special_bessel_y1": (lambda x: mp.bessely(1, x), POSITIVE, 6, wave),
    "special_spherical_bessel_j0": (mp.sinc, ANY, 4),
    "special_airy_ai": (mp.airyai, numbers(-10, 10, top=30), 6, airy_unit),
}


def assert_within(operator, reference, draw, bound, floor=lambda *_: 0, dtype=torch.float64):
    rng, info = random.Random(0), torch.finfo(dtype)
    columns = torch.tensor([draw(rng) for _ in range(SAMPLES)], dtype=dtype).view(SAMPLES, -1).T.contiguous()
    results = operator(*columns)

    def error(found, args):
        exact = reference(*args)
        if math.isnan(found):
            return math.inf
        if math.isinf(found) and exact * found > 0 and abs(exact) > info.max:
            return 0
        _, exponent = mp.frexp(max(abs(exact), floor(*args), info.tiny))
        return float(abs(found - exact) / mp.ldexp(info.eps, exponent - 1))

    with mp.workdps(40):
        rows = zip(results.tolist(), columns.T.tolist(), strict=True)
        worst, args = max((error(found, list(map(mp.mpf, args))), args) for found, args in rows)
    print(f"{worst:.2f} ULP at {args}")
    assert worst <= bound, f"{worst} ULP at {args}"


def native(name, *leading):
    operator = getattr(aten, name.split()[0]).default
    return lambda *args: call_directly(operator, (*leading, *args), {}, like=args[0])


@pytest.mark.parametrize("name", UNARY)
def test_float64(name):
    assert_within(native(name), *UNARY[name])


@pytest.mark.parametrize(("draw", "bound"), [(POSITIVE, 4), (NEGATIVE, 8)], ids=["positive", "negative"])
def test_float64_trigamma(draw, bound):
    assert_within(native("polygamma", 1), trigamma, draw, bound)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize(("name", "bound"), [("atan2", 3), ("hypot", 1.5)])
def test_polar_coordinates(name, bound, dtype):
    draw = ANY if dtype is torch.float64 else numbers(-10, 10, top=127, bottom=-145)

    def pair(rng):
        first = draw(rng)
        return first, draw(rng) if rng.random() < 0.5 else first * rng.uniform(-1, 1)

    assert_within(native(name), getattr(mp, name), pair, bound, dtype=dtype)


def shape_and_point(rng):
    a = 2 ** rng.uniform(*rng.choice([(-60, 0), (-3, 5), (3, 12)]))
    return a, rng.choice(
        [a * 2 ** rng.uniform(-3, 3), abs(rng.gauss(a, 3 * a**0.5)), 2 ** rng.uniform(-4, 6)]
    )


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1), (torch.float64, 2**15)], ids=name_of)
@pytest.mark.parametrize("name", ["igamma", "igammac"])
def test_incomplete_gamma(name, dtype, bound):
    def reference(a, x):
        with mp.workdps(60):
            lower = x < max(a, 1)
            tail = mp.gammainc(a, *((0, x) if lower else (x, mp.inf)), regularized=True)
            return tail if lower == (name == "igamma") else 1 - tail

    assert_within(native(name), reference, shape_and_point, bound, dtype=dtype)
