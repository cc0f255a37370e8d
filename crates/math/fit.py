"""Fits the polynomials of primfuse-math and rewrites `src/coefficients.rs`. Needs mpmath and NumPy.

It prints the largest weighted error of each fit, in units of the format's rounding error.
"""

import functools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

Real = Any  # mpmath's numbers have no static type.
Function = Callable[[Real], Real]

NODES = 160
REWEIGHTINGS = 25
PIN_WEIGHT = 1e6


@dataclass(frozen=True)
class Format:
    name: str
    precision: int

    def pick(self, single: Any, double: Any) -> Any:
        return single if self.name == "single" else double

    def round(self, value: Real, direction: str = "n") -> Real:
        return mp.fadd(value, 0, prec=self.precision, rounding=direction)

    def literal(self, value: Real) -> str:
        return str(self.pick(np.float32, np.float64)(float(value)))


SINGLE, DOUBLE = Format("single", 24), Format("double", 53)


def nodes(interval: tuple[Real, Real]) -> list[Real]:
    """Chebyshev's."""
    low, high = map(mp.mpf, interval)
    return [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * NODES)) ** 2 for k in range(NODES)]


def fit(
    form: Format,
    target: Function,
    interval: tuple[Real, Real],
    count: int,
    weight: Function = lambda _: 1,
    start: Sequence[Real] = (),
    pins: Sequence[tuple[Real, Real]] = (),
    reweightings: int = REWEIGHTINGS,
) -> list[Real]:
    """The `count` coefficients, lowest first, that nearly minimise `max |weight * (polynomial - target)|`.

    They begin with `start`, and the polynomial passes through `pins`. Lawson's reweighting turns least
    squares into minimax. Coefficients are rounded one at a time, so that later ones make up for earlier ones.
    """
    xs = nodes(interval)
    ys, weights = [target(x) for x in xs], [abs(weight(x)) for x in xs]
    powers = [[x**k for x in xs + [x for x, _ in pins]] for k in range(2 * count)]

    def solve(shares: list[Real], known: list[Real]) -> list[Real]:
        masses = [share * w**2 for share, w in zip(shares, weights, strict=True)]
        masses += [PIN_WEIGHT * mp.fsum(masses)] * len(pins)
        values = [mass * y for mass, y in zip(masses, ys + [y for _, y in pins], strict=True)]
        moments = [mp.fdot(masses, row) for row in powers]
        free = range(len(known), count)
        right = [mp.fdot(values, powers[i]) - mp.fdot(known, moments[i:]) for i in free]
        return known + list(mp.lu_solve([[moments[i + j] for j in free] for i in free], right))

    def errors(coefficients: list[Real]) -> list[Real]:
        return [
            w * abs(mp.polyval(coefficients[::-1], x) - y) for x, y, w in zip(xs, ys, weights, strict=True)
        ]

    shares, rounded = [mp.mpf(1)] * NODES, list(start)
    for _ in range(reweightings):
        shares = [share * error for share, error in zip(shares, errors(solve(shares, rounded)), strict=True)]
        largest = max(shares)
        shares = [share / largest + 1e-3 for share in shares]
    while len(rounded) < count:
        rounded.append(form.round(solve(shares, rounded)[len(rounded)]))
    print(f" {float(max(errors(rounded)) * 2**form.precision):.2g}", end="", flush=True)
    return rounded


def terms_needed(form: Format, target: Function, interval: tuple[Real, Real], weight: Function) -> int:
    """Where the target's Chebyshev series falls below half a rounding error."""
    xs, us = nodes(interval), nodes((-1, 1))
    ys, limit = [target(x) for x in xs], 2 ** -(form.precision + 1) / max(abs(weight(x)) for x in xs)
    rows = [[mp.mpf(1)] * NODES, us]
    while any(abs(mp.fdot(row, ys)) * 2 / NODES > limit for row in rows[-2:]):
        rows.append([2 * u * last - before for u, before, last in zip(us, *rows[-2:], strict=True)])
        assert len(rows) < NODES / 3, "the target is not smooth enough"
    return len(rows) - 2


def smooth(
    form: Format, target: Function, interval: tuple[Real, Real], unit: Real = None, start: Sequence[Real] = ()
) -> list[Real]:
    """As many coefficients as it takes. Errors are relative to `unit`, or else to the target."""

    def weight(x: Real) -> Real:
        return 1 / (unit or target(x))

    count = terms_needed(form, target, interval, weight)
    return fit(form, target, interval, count, weight, start, reweightings=0)


def centred(form: Format, target: Function, interval: tuple[Real, Real], unit: Real = None) -> list[Real]:
    """The middle of the interval, then the polynomial of the distance from it, whose terms cancel less."""
    centre, radius = mp.mpf(interval[1] + interval[0]) / 2, mp.mpf(interval[1] - interval[0]) / 2
    return [centre, *smooth(form, lambda r: target(centre + r), (-radius, radius), unit)]


def costly(function: Callable[..., Real]) -> Callable[..., Real]:
    """Evaluates the function once for each argument, and to fewer digits."""
    return functools.cache(mp.workdps(40)(function))


def positive_terms(form: Format, total: Real, count: int) -> list[Real]:
    terms: list[Real] = []
    for _ in range(count):
        terms.append(form.round(total - mp.fsum(terms), "d"))
    return terms


def exp(form: Format) -> list[Real]:
    """`exp(r) = P(r)` for `|r| <= ln 2`."""
    return fit(form, mp.exp, (-0.6932, 0.6932), form.pick(8, 14), lambda r: mp.exp(-r), start=[1])


def expm1(form: Format) -> list[Real]:
    """`exp(r) - 1 = r + r² P(r)` for `|r| <= ln 2 / 2`."""
    return fit(form, lambda r: (mp.expm1(r) - r) / r**2, (-0.3466, 0.3466), form.pick(5, 11), lambda r: r)


def log(form: Format) -> list[Real]:
    """For `1 + r` in `[√½, √2]`, `log(1 + r)` is `r + r² P(r)` in float32.
    In float64 it is `2s + s³ P(s²)`, where `s = r / (2 + r)`."""
    if form is SINGLE:
        return fit(
            form, lambda r: (mp.log1p(r) - r) / r**2, (-0.2929, 0.4143), 8, lambda r: r**2 / mp.log1p(r)
        )
    return fit(form, lambda z: 2 * (mp.atanh(z**0.5) / z**0.5 - 1) / z, (0, 0.02944), 7, lambda z: z / 2)


def log_tail(form: Format) -> list[Real]:
    """`2 atanh(s) = 2s + 2s³/3 + s⁵ P(s²)` to 70 bits, for `|s| <= 3 - √8`. For float64 only."""
    if form is SINGLE:
        return []
    return fit(
        form,
        lambda z: 2 * (mp.atanh(z**0.5) / z**0.5 - 1 - z / 3) / z**2,
        (0, 0.02944),
        8,
        lambda z: z**2 / 2,
    )


def sin(form: Format) -> list[Real]:
    """`sin(r) = r + r³ P(r²)` for `|r|` up to a little over `π/4`."""
    return odd_tail(form, mp.sin, 0.63, form.pick(3, 6))


def cos(form: Format) -> list[Real]:
    """`cos(r) = P(r²)` for `|r|` up to a little over `π/4`."""
    return fit(form, lambda z: mp.cos(z**0.5), (0, 0.63), form.pick(5, 8), start=[1])


def sin_pi(form: Format) -> list[Real]:
    """`sin(πr) / π = r P(r²)` for `|r| <= 1/2`."""
    return fit(form, lambda z: mp.sincpi(z**0.5), (0, 0.25), form.pick(6, 9), start=[1])


def half_pi(form: Format) -> list[Real]:
    """Three positive terms whose sum is `π/2`."""
    return positive_terms(form, mp.pi / 2, 3)


def ln_2(form: Format) -> list[Real]:
    """Two terms whose sum is `ln 2`."""
    return [form.round(mp.ln2), form.round(mp.ln2 - form.round(mp.ln2))]


def two_over_pi(form: Format) -> list[Real]:
    """`2/π` is the sum of `entry[k] / 2^(48k)`. For float64 only."""
    with mp.workprec(2000):
        return [mp.floor(2 / mp.pi * 2 ** (48 * (k + 1))) % 2**48 / 2**48 for k in range(form.pick(0, 32))]


def interleaved(pieces: list[list[Real]]) -> list[Real]:
    return [entry for row in zip(*pieces, strict=True) for entry in row]


def erf_step(form: Format) -> list[Real]:
    """The spacing of the pieces of `ERF`. It has few bits, so that its multiples are exact."""
    return [mp.mpf(form.pick(17 / 32, 51 / 64))]


def erf(form: Format) -> list[Real]:
    """`erf(k * step + r) = P_k(r)` for `|r| <= step / 2`, but `P_0` leaves out a term `r`.
    Coefficient `n` of piece `k` is at `8n + k`."""
    (step,), count = erf_step(form), form.pick(7, 17)

    def piece(centre: Real) -> list[Real]:
        interval = (-step / 2, step / 2)
        return fit(form, lambda r: mp.erf(centre + r), interval, count, lambda r: 1 / mp.erf(centre + r))

    pieces = [fit(form, lambda r: mp.erf(r) - r, (0, step / 2), count, lambda r: 1 / mp.erf(r), start=[0])]
    pieces += [piece(k * step) for k in range(1, 8)]
    return interleaved(pieces)


def lgamma_offset(form: Format) -> list[Real]:
    """The `offset` that makes `LGAMMA` shortest."""
    return [mp.mpf(form.pick(0.25, 0.5))]


def lgamma(form: Format) -> list[Real]:
    """`lgamma(x) = (x - 1/2)(log x - 1) + P(1 / (x + offset))` for `x >= 1/2`.
    With a rounded `ln 2` it is exactly zero at 1 and 2."""
    (offset,) = lgamma_offset(form)

    def rest(w: Real) -> Real:
        x = 1 / w - offset
        return mp.loggamma(x) - (x - 0.5) * (mp.log(x) - 1)

    def weight(w: Real) -> Real:
        return 1 / max(1, mp.loggamma(1 / w - offset))

    pins = [(1 / (1 + offset), mp.mpf(0.5)), (1 / (2 + offset), 1.5 * (1 - form.round(mp.ln2)))]
    return fit(form, rest, (0, 1 / (0.5 + offset)), form.pick(7, 20), weight, pins=pins)


def digamma(form: Format) -> list[Real]:
    """`digamma(x) = log x + w P(w)` for `x >= 1`, where `w = 1/x`."""

    def weight(w: Real) -> Real:
        return w / max(1, abs(mp.digamma(1 / w - 1)))

    return fit(form, lambda w: (mp.digamma(1 / w) + mp.log(w)) / w, (0, 1), form.pick(6, 21), weight)


def trigamma(form: Format) -> list[Real]:
    """`trigamma(x) = w P(w)` for `x >= 1`, where `w = 1/x`."""
    return fit(form, lambda w: mp.psi(1, 1 / w) / w, (0, 1), form.pick(9, 24), start=[1])


def bernoulli(form: Format) -> list[Real]:
    """`B(2k) / (2k)!` from `k = 1` on. For float64 only."""
    return [form.round(mp.bernoulli(2 * k) / mp.factorial(2 * k)) for k in range(1, form.pick(0, 11))]


def log2_e(form: Format) -> list[Real]:
    """Two positive terms whose sum is `log2(e)`."""
    return positive_terms(form, 1 / mp.ln2, 2)


def log10_e(form: Format) -> list[Real]:
    """Two positive terms whose sum is `log10(e)`."""
    return positive_terms(form, 1 / mp.ln10, 2)


def log10_2(form: Format) -> list[Real]:
    """Two positive terms whose sum is `log10(2)`."""
    return positive_terms(form, mp.log10(2), 2)


def exp2(form: Format) -> list[Real]:
    """`2^r = P(r)` for `|r| <= 1/2`."""
    return fit(form, lambda r: 2**r, (-0.5, 0.5), form.pick(7, 12), lambda r: 2**-r, start=[1])


def odd_tail(form: Format, function: Function, limit: float, count: int) -> list[Real]:
    """`function(r) = r + r³ P(r²)` for `r² <= limit`."""
    return fit(form, lambda z: (function(z**0.5) / z**0.5 - 1) / z, (0, limit), count, lambda z: z)


def tan(form: Format) -> list[Real]:
    """`tan(r) = r + r³ P(r²)` for `|r|` up to a little over `π/4`."""
    return odd_tail(form, mp.tan, 0.63, form.pick(6, 14))


def asin(form: Format) -> list[Real]:
    """`asin(r) = r + r³ P(r²)` for `|r| <= 1/2`."""
    return odd_tail(form, mp.asin, 0.25, form.pick(5, 12))


def atan(form: Format) -> list[Real]:
    """`atan(r) = r + r³ P(r²)` for `|r| <= 1`."""
    return odd_tail(form, mp.atan, 1, form.pick(8, 20))


def sinh(form: Format) -> list[Real]:
    """`sinh(r) = r + r³ P(r²)` for `|r| <= 1`."""
    return odd_tail(form, mp.sinh, 1, form.pick(3, 7))


def erfcx(form: Format) -> list[Real]:
    """`erfcx(x) = t P(1/2 - 2t)` for `x >= 0`, where `t = 1 / (x + 2)`."""

    @costly
    def target(v: Real) -> Real:
        x = 2 / (0.5 - v) - 2
        return mp.exp(x**2) * mp.erfc(x) * (x + 2)

    return fit(form, target, (-0.5, 0.5), form.pick(11, 28), lambda v: 1 / target(v), pins=[(-0.5, 2)])


def log2_normal_tail(form: Format) -> list[Real]:
    """`ndtr(-a) = 2^P(a)` for `0 <= a <= 5.75`, to a small absolute error. For float32 only."""

    def weight(a: Real) -> Real:
        return mp.ncdf(-a) * (1 + a)

    return [] if form is DOUBLE else fit(form, lambda a: mp.log(mp.ncdf(-a), 2), (0, 5.75), 9, weight, [-1])


@costly
def erfinv_ratio(w: Real) -> Real:
    """`erfinv(x) / x`, where `w = -log(1 - x²)`."""
    x = mp.sqrt(-mp.expm1(-w))
    y = mp.sqrt(w)
    for _ in range(7):  # Newton's method for `log erfc(y) = log(1 - x)`.
        erfc = mp.erfc(y)
        y += (mp.log(erfc * (1 + x)) + w) * erfc * mp.exp(y**2) * mp.sqrt(mp.pi) / 2
    return y / x


def erfinv(form: Format) -> list[Real]:
    """`erfinv(x) = x C(w)` for `w = -log(1 - x²) <= 4`."""
    return centred(form, erfinv_ratio, (0, 4))


def erfinv_tail(form: Format) -> list[Real]:
    """`erfinv(x) = x √w P_k(r)` for `w = -log(1 - x²) = 2^(k + 2) (3/2 + r)` and `|r| <= 1/2`.
    Coefficient `n` of piece `k` is at `8n + k`."""

    def piece(scale: int) -> list[Real]:
        def target(r: Real) -> Real:
            return erfinv_ratio(scale * (1.5 + r)) / mp.sqrt(scale * (1.5 + r))

        return fit(form, target, (-0.5, 0.5), form.pick(9, 20), reweightings=0)

    return interleaved([piece(4 << k) for k in range(8)])


def lgamma_1p(form: Format) -> list[Real]:
    """`lgamma(1 + a) = a C(a)` for `0 <= a <= 1`. For float64 only."""
    return centred(form, lambda a: mp.loggamma(1 + a) / a, (0, 1), unit=1) if form is DOUBLE else []


def temme(form: Format) -> list[Real]:
    """Taylor's series of `η / μ` in `η`, where `η² / 2 = μ - log(1 + μ)`. For float64 only."""
    mu, series = [mp.mpf(0), mp.mpf(1)], [mp.mpf(1)]
    for n in range(2, 30):  # From `μ μ' = η (1 + μ)`.
        mu.append((mu[n - 1] - mp.fsum(j * mu[j] * mu[n + 1 - j] for j in range(2, n))) / (n + 1))
        series.append(-mp.fdot(mu[2:], series[::-1]))
    return series if form is DOUBLE else []


besselk, bessely = costly(mp.besselk), costly(mp.bessely)


def bessel_i_near(form: Format, n: int) -> list[Real]:
    """`I_n(x) = xⁿ P(x²)` for `x <= 8`."""
    return smooth(form, lambda z: mp.besseli(n, z**0.5) / z ** (n / 2), (0, 64), start=[0.5**n])


def bessel_i_far(form: Format, n: int) -> list[Real]:
    """`I_n(x) = exp(x) C(8 / x) / √x` for `x >= 8`."""
    return centred(form, costly(lambda w: mp.besseli(n, 8 / w) * mp.exp(-8 / w) * mp.sqrt(8 / w)), (0, 1))


def bessel_k_near(form: Format, n: int) -> list[Real]:
    """`K_n(x) = P(x²) / xⁿ - (-1)ⁿ log(x) I_n(x)` for `x <= 1`."""

    def target(x: Real) -> Real:
        return (besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x)) * x**n

    return smooth(form, lambda z: target(z**0.5), (0, 1))


def bessel_k_far(form: Format, n: int) -> list[Real]:
    """`K_n(x) = exp(-x) C(1 / x) / √x` for `x >= 1`."""
    return centred(form, lambda w: besselk(n, 1 / w) * mp.exp(1 / w) / mp.sqrt(w), (0, 1))


def bessel_j_near(form: Format, n: int) -> list[Real]:
    """`J_n(x) = xⁿ P(x²)` for `x <= 2`."""
    return smooth(form, lambda z: mp.besselj(n, z**0.5) / z ** (n / 2), (0, 4), start=[0.5**n])


def bessel_y_near(form: Format, n: int) -> list[Real]:
    """`Y_n(x) = P(x²) / xⁿ + (2/π) log(x) J_n(x)` for `x <= 2`."""

    def target(x: Real) -> Real:
        return (bessely(n, x) - 2 / mp.pi * mp.log(x) * mp.besselj(n, x)) * x**n

    return smooth(form, lambda z: target(z**0.5), (0, 4), unit=0.5)


def hankel(n: int, x: Real) -> Real:
    return mp.mpc(mp.besselj(n, x), bessely(n, x))


def bessel_modulus(form: Format, n: int) -> list[Real]:
    """`|J_n(x) + i Y_n(x)| = C(2 / x) / √x` for `x >= 2`."""
    return centred(form, lambda w: abs(hankel(n, 2 / w)) * mp.sqrt(2 / w), (0, 1))


def bessel_phase(form: Format, n: int) -> list[Real]:
    """`arg(J_n(x) + i Y_n(x)) = x - nπ/2 + C(2 / x)` for `x >= 2`."""
    return centred(form, lambda w: mp.arg(hankel(n, 2 / w) * mp.expj(n * mp.pi / 2 - 2 / w)), (0, 1), unit=1)


def airy_near(form: Format) -> list[Real]:
    """`Ai(x) = C(x)` for `-2 <= x <= 1`."""
    return centred(form, costly(mp.airyai), (-2, 1))


def airy_decay(form: Format) -> list[Real]:
    """`Ai(x) = exp(-ζ) C(1 / √x) / x^¼` for `x >= 1`, where `ζ = 2 x^1.5 / 3`."""
    return centred(form, costly(lambda w: mp.airyai(w**-2) * mp.exp(2 / w**3 / 3) / w**0.5), (0, 1))


@costly
def airy_wave(w: Real) -> Real:
    """`(Bi(-x) + i Ai(-x)) x^¼ exp(-i (ζ + π/4))` at `x = 1 / w²`."""
    x = w**-2
    return mp.mpc(mp.airybi(-x), mp.airyai(-x)) * x**0.25 * mp.expj(-2 * x**1.5 / 3 - mp.pi / 4)


def airy_modulus(form: Format) -> list[Real]:
    """`|Bi(-x) + i Ai(-x)| = C(1 / √x) / x^¼` for `x >= 2`."""
    return centred(form, lambda w: abs(airy_wave(w)), (0, 0.75))


def airy_phase(form: Format) -> list[Real]:
    """`arg(Bi(-x) + i Ai(-x)) = 2 x^1.5 / 3 + π/4 + C(1 / √x)` for `x >= 2`."""
    return centred(form, lambda w: mp.arg(airy_wave(w)), (0, 0.75), unit=1)


TABLES = (
    *(ln_2, exp, expm1, exp2, sinh, log, log_tail, log2_e, log10_e, log10_2),
    *(half_pi, two_over_pi, sin, cos, tan, sin_pi, asin, atan),
    *(erf_step, erf, erfcx, log2_normal_tail, erfinv, erfinv_tail),
    *(lgamma_offset, lgamma, lgamma_1p, digamma, trigamma, bernoulli, temme),
    *(airy_near, airy_decay, airy_modulus, airy_phase),
)
TABLES_BY_ORDER = (
    *(bessel_i_near, bessel_i_far, bessel_k_near, bessel_k_far),
    *(bessel_j_near, bessel_y_near, bessel_modulus, bessel_phase),
)


def literal(table: Callable[..., list[Real]], *order: int) -> str:
    lines = ["Table {"]
    for form in (SINGLE, DOUBLE):
        field = f"{form.name}: &[{', '.join(map(form.literal, table(form, *order)))}],"
        lines += textwrap.wrap(field, 110, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join([*lines, "}"])


def declaration(table: Callable[..., list[Real]]) -> str:
    print(f"\n{table.__name__}:", end="")
    comment = "".join(f"/// {line.strip()}\n" for line in str(table.__doc__).splitlines())
    if table in TABLES:
        return f"{comment}pub const {table.__name__.upper()}: Table = {literal(table)};\n"
    orders = ", ".join(literal(table, n) for n in (0, 1))
    return f"{comment}pub const {table.__name__.upper()}: [Table; 2] = [{orders}];\n"


def source() -> Iterator[str]:
    yield "//! Written by `fit.py`: do not edit. Each polynomial `P` starts with its constant term. Each `C`"
    yield "//! starts with a centre, which a polynomial of the distance from that centre follows."
    yield "#![allow(clippy::approx_constant)]\n\nuse crate::float::Table;\n"
    yield from map(declaration, TABLES + TABLES_BY_ORDER)


if __name__ == "__main__":
    mp.mp.dps = 100
    (Path(__file__).parent / "src" / "coefficients.rs").write_text("\n".join(source()), encoding="utf-8")
    print()
