"""Fits the polynomials of primfuse-math and rewrites `src/coefficients.rs`. Needs mpmath, NumPy and rustfmt.

It prints the largest weighted error of each fit, in units of the format's rounding error.
"""

import subprocess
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


def fit(
    form: Format,
    target: Function,
    interval: tuple[Real, Real],
    count: int,
    weight: Function = lambda _: 1,
    start: Sequence[Real] = (),
    pins: Sequence[tuple[Real, Real]] = (),
) -> list[Real]:
    """The `count` coefficients, lowest first, that nearly minimise `max |weight * (polynomial - target)|`.

    They begin with `start`, and the polynomial passes through `pins`. Lawson's reweighting turns least
    squares into minimax. Coefficients are rounded one at a time, so that later ones make up for earlier ones.
    """
    low, high = map(mp.mpf, interval)
    xs = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * NODES)) ** 2 for k in range(NODES)]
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
    for _ in range(REWEIGHTINGS):
        shares = [share * error for share, error in zip(shares, errors(solve(shares, rounded)), strict=True)]
        largest = max(shares)
        shares = [share / largest + 1e-3 for share in shares]
    while len(rounded) < count:
        rounded.append(form.round(solve(shares, rounded)[len(rounded)]))
    print(f" {float(max(errors(rounded)) * 2**form.precision):.2g}", end="", flush=True)
    return rounded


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
    return fit(form, lambda z: (mp.sinc(z**0.5) - 1) / z, (0, 0.63), form.pick(3, 6), lambda z: z)


def cos(form: Format) -> list[Real]:
    """`cos(r) = P(r²)` for `|r|` up to a little over `π/4`."""
    return fit(form, lambda z: mp.cos(z**0.5), (0, 0.63), form.pick(5, 8), start=[1])


def sin_pi(form: Format) -> list[Real]:
    """`sin(πr) / π = r P(r²)` for `|r| <= 1/2`."""
    return fit(form, lambda z: mp.sincpi(z**0.5), (0, 0.25), form.pick(6, 9), start=[1])


def half_pi(form: Format) -> list[Real]:
    """Three positive terms whose sum is `π/2`."""
    terms: list[Real] = []
    for _ in range(3):
        terms.append(form.round(mp.pi / 2 - mp.fsum(terms), "d"))
    return terms


def ln_2(form: Format) -> list[Real]:
    """Two terms whose sum is `ln 2`."""
    return [form.round(mp.ln2), form.round(mp.ln2 - form.round(mp.ln2))]


def two_over_pi(form: Format) -> list[Real]:
    """`2/π` is the sum of `entry[k] / 2^(48k)`. For float64 only."""
    with mp.workprec(2000):
        return [mp.floor(2 / mp.pi * 2 ** (48 * (k + 1))) % 2**48 / 2**48 for k in range(form.pick(0, 32))]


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
    return [entry for row in zip(*pieces, strict=True) for entry in row]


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


TABLES = (
    *(ln_2, exp, expm1, log, log_tail),
    *(half_pi, two_over_pi, sin, cos, sin_pi),
    *(erf_step, erf, lgamma_offset, lgamma, digamma, trigamma, bernoulli),
)


def source() -> Iterator[str]:
    yield "//! Written by `fit.py`: do not edit. Each polynomial `P` starts with its constant term."
    yield "#![allow(clippy::approx_constant)]\n\nuse crate::float::Table;\n"
    for table in TABLES:
        print(f"{table.__name__}:", end="")
        yield from (f"/// {line.strip()}" for line in str(table.__doc__).splitlines())
        yield f"pub const {table.__name__.upper()}: Table = Table {{"
        for form in (SINGLE, DOUBLE):
            yield f"{form.name}: &[{', '.join(map(form.literal, table(form)))}],"
        yield "};\n"
        print()


if __name__ == "__main__":
    mp.mp.dps = 100
    path = Path(__file__).parent / "src" / "coefficients.rs"
    path.write_text("\n".join(source()), encoding="utf-8")
    subprocess.run(["rustfmt", "--edition", "2024", path], check=True)
