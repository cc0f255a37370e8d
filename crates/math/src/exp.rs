//! The exponential, and the functions built on its argument reduction.

use std::f64::consts::LOG2_E;

use primfuse_ir::{Operand, Value};

use crate::coefficients::{EXP, EXPM1, LN_2};
use crate::float::{Float, Format, exp2};
use crate::pair::exact_ordered_sum;

/// `n = round(x * factor)`, and `2^(n + shift)`. The power is zero where its exponent is `-bias`.
pub fn round_to_power(x: Value, factor: f64, shift: i64) -> (Value, Value) {
    let format = Format::of(x);
    let rounder = format.rounder() + (format.bias + shift) as f64;
    let sum = x.fma(factor, rounder);
    (sum - rounder, (sum.bits() << format.mantissa_bits).bitcast(format.float))
}

/// `x - n * multiple * ln 2`.
fn subtract_ln_2(x: Value, n: Value, multiple: f64) -> Value {
    Format::of(x).entries(&LN_2).iter().fold(x, |rest, term| n.fma(-multiple * term, rest))
}

/// From here on, `exp(x) / 1000` is infinite.
pub fn overflowing_exponent(format: Format) -> f64 {
    format.pick(96.0, 717.0)
}

/// Within 2 ULP.
pub fn exp(x: Value) -> Value {
    let (mantissa, power) = exp_factors(x);
    mantissa * power * power
}

/// `factor * exp(x)`, also where the exponential alone would overflow. The factor is below 1000, and below 1
/// if the exponential underflows.
pub fn times_exp(factor: impl Operand, x: Value) -> Value {
    let (mantissa, power) = exp_factors(x);
    mantissa * factor * power * power
}

/// `exp(x) = exp(r) * 2^n * 2^n`, with `r = x - 2n ln 2`. Two equal factors reach both denormals and
/// infinity without a branch.
fn exp_factors(x: Value) -> (Value, Value) {
    let format = Format::of(x);
    // The power is shifted to be exactly zero where the result is. An underflow would be slow.
    let lowest_n = -(format.bias + format.mantissa_bits + 2) / 2;
    let shift = -format.bias - lowest_n;
    let x = x.at_least(2.0 * lowest_n as f64 / LOG2_E).at_most(overflowing_exponent(format));
    let (n, power) = round_to_power(x, LOG2_E / 2.0, shift);
    let unshifted: Vec<f64> = format.entries(&EXP).iter().map(|entry| entry * exp2(-2 * shift)).collect();
    (subtract_ln_2(x, n, 2.0).horner(&unshifted), power)
}

/// `exp(high + low)` in float64, within 0.7 ULP if the result is normal. `low` is a rounding error of `high`.
pub fn exp_of_pair(high: Value, low: Value) -> Value {
    const SATURATED: f64 = 750.0;
    let low = high.abs().ge(SATURATED).select(0.0, low);
    let high = high.at_least(-SATURATED).at_most(SATURATED);
    let n = (high * LOG2_E).round();
    let (r, r_low) = exact_ordered_sum(n.fma(-LN_2.double[0], high), n.fma(-LN_2.double[1], low));
    let (head, head_low) = exact_ordered_sum(1.0.like(r), r);
    let mantissa = head + (r * r).fma(r.polynomial(&EXPM1), r_low.fma(head, head_low));
    times_power_of_two(mantissa, n)
}

/// `mantissa * 2^n` for a whole `n`, in two steps, which reach both denormals and infinity.
pub fn times_power_of_two(mantissa: Value, n: Value) -> Value {
    let (half, first) = round_to_power(n, 0.5, 0);
    mantissa * first * round_to_power(n - half, 1.0, 0).1
}

/// `(exp(scale * r) - 1) / scale`, for `|scale * r| <= ln 2 / 2`.
fn expm1_near_zero(r: Value, scale: f64) -> Value {
    let entries = Format::of(r).entries(&EXPM1);
    let scaled: Vec<f64> = entries.iter().zip(1..).map(|(entry, power)| entry * scale.powi(power)).collect();
    (r * r).fma(r.horner(&scaled), r)
}

/// Within 2 ULP.
pub fn expm1(x: Value) -> Value {
    let format = Format::of(x);
    let clamped = x.at_least(-40.0).at_most(format.pick(89.0, 710.0));
    // `2^n` itself can overflow where the result does not.
    let (n, half_power) = round_to_power(clamped, LOG2_E, -1);
    let half = half_power.fma(expm1_near_zero(subtract_ln_2(clamped, n, 1.0), 1.0), half_power - 0.5);
    x.abs().lt(exp2(-format.mantissa_bits - 2)).select(x, half + half)
}

/// Within 2 ULP in float32, and 2.5 in float64.
///
/// With `a = -|x|` and `g = expm1(-2a) / -2`, `tanh |x| = g / (g - 1)`. The division yields only the
/// distance from the guess `min(|x|, 1)`, which makes its rounding errors small.
pub fn tanh(x: Value) -> Value {
    let format = Format::of(x);
    let a = (x.bits() | format.bits_of(-0.0)).bitcast(format.float).at_least(format.pick(-10.0, -20.0));
    let (n, power) = round_to_power(a, -2.0 * LOG2_E, 0);
    // One term of `ln 2` is enough: the larger `n` is, the less `g` matters.
    let g = power.fma(expm1_near_zero(n.fma(0.5 / LOG2_E, a), -2.0), power.fma(-0.5, 0.5));
    let minus_guess = a.at_least(-1.0);
    (minus_guess.fma(g, g - minus_guess) / (g - 1.0) - minus_guess).with_sign_of(x)
}
