//! The error function, its complement, and the normal distribution function.

use std::f64::consts::FRAC_1_SQRT_2;

use primfuse_ir::{DType, Operand, Value};

use crate::coefficients::{ERF, ERF_STEP, ERFCX, EXP2, LOG2_NORMAL_TAIL};
use crate::exp::{round_to_power, times_exp};
use crate::float::{Float, Format, PIECES, either, lookup, unless};
use crate::pair::exact_product;

/// Within 2 ULP. Each lane looks up the polynomial of its own piece, and the last piece ends at exactly 1.
pub fn erf(x: Value) -> Value {
    let format = Format::of(x);
    let step = format.entries(&ERF_STEP)[0];
    let a = x.abs().at_most((PIECES as f64 - 0.55) * step);
    let rounded = a.fma(1.0 / step, format.rounder());
    let piece = rounded.bits().convert(DType::I32);
    let r = (rounded - format.rounder()).fma(-step, a);
    let entries = format.entries(&ERF);
    let (constants, rest) = entries.split_at(PIECES);
    let slope = r.piecewise(rest, piece);
    // Only in the first piece is `r` the larger. There it is the leading term, free of rounding error.
    let constant = lookup(format, constants, piece);
    slope.fma(r, constant.gt(r).select(constant, r)).with_sign_of(x)
}

/// `exp(a²) erfc(a)`, for `a >= 0`.
fn positive_erfcx(a: Value) -> Value {
    let t = 1.0 / (a + 2.0);
    t * t.fma(-2.0, 0.5).polynomial(&ERFCX)
}

/// `factor * exp(scale * a²)` for `a >= 0`, without the square's rounding error. `±scale` is 1 or 1/2.
fn times_gaussian(factor: Value, a: Value, scale: f64) -> Value {
    // By then the exponential is 0 or infinite.
    let a = a.at_most(40.0);
    let (high, low) = exact_product(a * scale, a);
    times_exp(factor.fma(low, factor), high)
}

pub fn erfc(x: Value) -> Value {
    let a = x.abs();
    let tail = times_gaussian(positive_erfcx(a), a, -1.0);
    x.lt(0.0).select(2.0 - tail, tail)
}

/// `exp(x²) erfc(x)`.
pub fn erfcx(x: Value) -> Value {
    let a = x.abs();
    let scaled = positive_erfcx(a);
    unless(x.lt(0.0), [scaled], || [times_gaussian(2.0.like(x), a, 1.0) - scaled])[0]
}

/// `exp(a²/2) ndtr(-a)`, for `a >= 0`.
fn scaled_normal_tail(a: Value) -> Value {
    positive_erfcx(a * FRAC_1_SQRT_2) * 0.5
}

/// The standard normal distribution function.
pub fn ndtr(x: Value) -> Value {
    let a = x.abs();
    let tail = times_gaussian(scaled_normal_tail(a), a, -0.5);
    x.gt(0.0).select(1.0 - tail, tail)
}

/// [`ndtr`] within 2 ULP of 1/2, for far less work. Its tails end at exactly 0 and 1.
pub fn coarse_ndtr(x: Value) -> Value {
    if x.dtype() == DType::F64 {
        return (x * FRAC_1_SQRT_2).erf().fma(0.5, 0.5);
    }
    let exponent = x.abs().polynomial(&LOG2_NORMAL_TAIL);
    let (whole, power) = round_to_power(exponent, 1.0, 0);
    let tail = x.abs().gt(5.75).select(0.0, (exponent - whole).polynomial(&EXP2) * power);
    x.gt(0.0).select(1.0 - tail, tail)
}

pub fn log_ndtr(x: Value) -> Value {
    let scaled = scaled_normal_tail(x.abs());
    either(x.gt(0.0), || (-times_gaussian(scaled, x, -0.5)).log1p(), || (x * -0.5).fma(x, scaled.log()))
}
