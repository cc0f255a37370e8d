//! Hyperbolic functions and their inverses.

use std::f64::consts::LN_2;

use primfuse_ir::Value;

use crate::coefficients::SINH;
use crate::exp::times_exp;
use crate::float::{Float, exp2, unless};

pub fn sinh(x: Value) -> Value {
    let a = x.abs();
    let half = times_exp(0.5, a);
    a.lt(1.0).select(a.plus_odd_tail(a * a, &SINH), half - 0.25 / half).with_sign_of(x)
}

pub fn cosh(x: Value) -> Value {
    let half = times_exp(0.5, x.abs());
    half + 0.25 / half
}

/// `log(1 + excess)`, where that is `log(2a)` for an `a` so large that its square might overflow.
fn area(a: Value, excess: Value) -> Value {
    unless(a.gt(exp2(32)), [excess.log1p()], || [a.log() + LN_2])[0]
}

pub fn asinh(x: Value) -> Value {
    let a = x.abs();
    area(a, a.fma(a / (a.fma(a, 1.0).sqrt() + 1.0), a)).with_sign_of(x)
}

pub fn acosh(x: Value) -> Value {
    let excess = x - 1.0;
    // With `|x|`, the root is NaN for all `x < 1`.
    area(x, excess + excess.fma(x.abs(), excess).sqrt())
}

pub fn atanh(x: Value) -> Value {
    let a = x.abs();
    (((a + a) / (1.0 - a)).log1p() * 0.5).with_sign_of(x)
}
