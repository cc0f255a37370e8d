//! Sine, cosine, and their ratios.

use std::f64::consts::FRAC_2_PI;

use primfuse_ir::{DType, Operand, Value, trace};

use crate::coefficients::{COS, HALF_PI, SIN, SIN_PI, TAN, TWO_OVER_PI};
use crate::float::{Float, Format, exp2, lookup, unless};
use crate::pair::{exact_product, exact_sum};

/// Within 2 ULP, for any argument.
pub fn sin(x: Value) -> Value {
    let [r, quadrant] = reduce(x);
    sin_in_quadrant(r, quadrant)
}

/// Within 2 ULP, for any argument.
pub fn cos(x: Value) -> Value {
    let [r, quadrant] = reduce(x);
    sin_in_quadrant(r, quadrant + 1)
}

pub fn tan(x: Value) -> Value {
    let [r, quadrant] = reduce(x);
    let tangent = r.plus_odd_tail(r * r, &TAN);
    (quadrant & 1).equal(0).select(tangent, -1.0 / tangent)
}

/// `sin(πx) / πx`.
pub fn sinc(x: Value) -> Value {
    let n = x.round();
    let r = x - n;
    let ratio = n.is_odd().select(n - x, r) / x;
    // Adding zero clears the sign of the zeros.
    x.equal(0.0).select(1.0, ratio.fma((r * r).polynomial(&SIN_PI), 0.0))
}

/// `sin(x) / x`.
pub fn spherical_bessel_j0(x: Value) -> Value {
    x.equal(0.0).select(1.0, x.abs().equal(f64::INFINITY).select(0.0, x.sin() / x))
}

/// `sin(x + shift + quarter_turns * π/2)`. The shift is small, and is not lost however large `x` is.
pub fn shifted_sin(x: Value, shift: Value, quarter_turns: i64) -> Value {
    let [r, first] = reduce(x);
    let [r, second] = reduce_moderate(r + shift);
    sin_in_quadrant(r, first + second + quarter_turns)
}

/// `sin(r + quadrant * π/2)`.
fn sin_in_quadrant(r: Value, quadrant: Value) -> Value {
    let square = r * r;
    // A cube of +0, times the negative polynomial, leaves either zero as it is.
    let sin = square.fma(r, 0.0).fma(square.polynomial(&SIN), r);
    let magnitude = (quadrant & 1).equal(0).select(sin, square.polynomial(&COS));
    let sign = (quadrant & 2) << (i64::from(r.dtype().bits()) - 2);
    (magnitude.bits() ^ sign).bitcast(r.dtype())
}

/// `r` within about `±π/4`, and an integer whose low two bits are those of `(x - r) / (π/2)`.
fn reduce(x: Value) -> [Value; 2] {
    let format = Format::of(x);
    unless(x.abs().gt(exp2(format.pick(17, 40))), reduce_moderate(x), || {
        let (r, n) = reduce_huge(x.convert(DType::F64), format);
        [r.convert(format.float), (n.convert(format.float) + format.rounder()).bits()]
    })
}

fn reduce_moderate(x: Value) -> [Value; 2] {
    let format = Format::of(x);
    let rounded = x.fma(FRAC_2_PI, format.rounder());
    let n = rounded - format.rounder();
    [format.entries(&HALF_PI).iter().fold(x, |rest, &term| n.fma(-term, rest)), rounded.bits()]
}

/// Payne and Hanek's reduction in float64: multiplies `x` exactly by only those digits of `2/π` that affect
/// the product modulo 4. The second result is a small whole number.
fn reduce_huge(x: Value, format: Format) -> (Value, Value) {
    const DIGIT_BITS: i64 = 48;
    // They give 130 bits after the point. No float64 is within 2^-62 of a multiple of π/2.
    const DIGITS_USED: i64 = 5;
    let Format { mantissa_bits, bias, .. } = Format::DOUBLE;
    let digits = &TWO_OVER_PI.double[..format.pick(8, 32)];

    let last_place = (x.abs().bits().shr_logical(mantissa_bits) - (bias + mantissa_bits)).convert(DType::I32);
    let first = ((last_place - 2).max(0).convert(DType::F32) / DIGIT_BITS as f64).convert(DType::I32);
    let scale = ((bias - first * DIGIT_BITS).convert(DType::I64) << mantissa_bits).bitcast(DType::F64);
    let (end, zero) = (first + DIGITS_USED, 0.0.like(x));
    let state = trace::repeat_while(
        &[first, x * scale, zero, zero, zero],
        |state| state[0].lt(end),
        |state| {
            let [index, scaled, mut n, mut high, mut low] = std::array::from_fn(|k| state[k]);
            let (product, product_low) = exact_product(scaled, lookup(Format::DOUBLE, digits, index));
            for term in [product, product_low] {
                let (sum, sum_low) = exact_sum(high, (term * 0.25).round().fma(-4.0, term));
                (n, high, low) = (n + sum.round(), sum - sum.round(), low + sum_low);
            }
            vec![index + 1, scaled * exp2(-DIGIT_BITS), n, high, low]
        },
    );
    let (n, high, low) = (state[2], state[3], state[4]);
    (high.fma(HALF_PI.double[0], low.fma(HALF_PI.double[0], high * HALF_PI.double[1])), n)
}
