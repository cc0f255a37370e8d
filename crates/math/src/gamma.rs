//! The logarithm of the gamma function, and its first two derivatives.
//!
//! Each is its asymptotic form plus one fitted polynomial, so that usual arguments take no branch. Negative
//! arguments are reflected.

use std::f64::consts::PI;

use primfuse_ir::Value;

use crate::coefficients::{DIGAMMA, LGAMMA, LGAMMA_OFFSET, SIN_PI, TRIGAMMA};
use crate::float::{Float, Format, unless};
use crate::log::Split;

/// `sin(πr) / π`, for `|r| <= 1/2`.
fn sin_pi_over_pi(r: Value) -> Value {
    r * (r * r).polynomial(&SIN_PI)
}

/// For `x >= 1/2`.
fn stirling(x: Value) -> Value {
    let split = Split::of_normal(x);
    // The 1 comes off the exponent's part, where that is exact for small `x`.
    let log_minus_one = split.exponent_log_plus(-1.0) + split.mantissa_log();
    let w = 1.0 / (x + Format::of(x).entries(&LGAMMA_OFFSET)[0]);
    (x - 0.5).fma(log_minus_one, w.polynomial(&LGAMMA))
}

/// For positive `x`, within 4 ULP of the result or of 1/2, whichever is larger, and exactly 0 at 1 and 2.
/// For negative `x`, within 4 ULP of the result, of `lgamma(-x)` or of 2, whichever is largest.
pub fn lgamma(x: Value) -> Value {
    unless(x.lt(0.5), [stirling(x)], || {
        // `Γ(x) = Γ(x + 1) / x` near zero, and `Γ(x) Γ(-x) = -π / (x sin πx)` further down.
        let near_zero = x.gt(-0.5);
        let other = stirling(near_zero.select(x + 1.0, -x));
        let divisor = Split::of(near_zero.select(x, x * sin_pi_over_pi(x - x.round())).abs());
        let negated = divisor.exponent_log_plus(divisor.mantissa_log() + near_zero.select(-other, other));
        [x.is_whole().select(f64::INFINITY, -negated)]
    })[0]
}

/// `digamma(x + 1)`, for finite `x >= 0`.
fn next_digamma(x: Value) -> Value {
    let next = x + 1.0;
    let (split, w) = (Split::of_normal(next), 1.0 / next);
    split.exponent_log_plus(w.fma(w.polynomial(&DIGAMMA), split.mantissa_log()))
}

/// For positive `x`, within 4 ULP of the result or of 1/2, whichever is larger. For negative `x`, within
/// 8 ULP of the result, of `digamma(1 - x)` or of 1, whichever is largest.
pub fn digamma(x: Value) -> Value {
    unless(x.is_outside(0.0, f64::INFINITY), [next_digamma(x) - 1.0 / x], || {
        // `digamma(x) = digamma(1 - x) - π cot πx`.
        let r = x - x.round();
        let cotangent = sin_pi_over_pi(0.5 - r.abs()) * PI / sin_pi_over_pi(r);
        let reflected = x.is_whole().select(f64::NAN, next_digamma(-x) - cotangent);
        [x.lt(0.0).select(reflected, x.equal(0.0).select(f64::INFINITY, x))]
    })[0]
}

/// `trigamma(x + 1)`, for `x >= 0`.
fn next_trigamma(x: Value) -> Value {
    let w = 1.0 / (x + 1.0);
    w * w.polynomial(&TRIGAMMA)
}

/// Within 4 ULP for positive `x`, and 8 ULP for negative `x`.
pub fn trigamma(x: Value) -> Value {
    let reciprocal = 1.0 / x;
    unless(x.lt(0.0), [reciprocal.fma(reciprocal, next_trigamma(x))], || {
        // `trigamma(x) = (π / sin πx)² - trigamma(1 - x)`.
        let cosecant = 1.0 / sin_pi_over_pi(x - x.round());
        [cosecant.fma(cosecant, -next_trigamma(-x))]
    })[0]
}
