//! Inverse trigonometric functions, and polar coordinates.

use std::f64::consts::{FRAC_PI_2, PI};

use primfuse_ir::{Operand, Value};

use crate::coefficients::{ASIN, ATAN};
use crate::float::{Float, Format, exp2, unless};

/// Whether `|x| > 1/2`. If so, `acos |x| / 2`, and else `asin |x|`.
fn small_angle(x: Value) -> (Value, Value) {
    let a = x.abs();
    let (steep, half_gap) = (a.gt(0.5), a.fma(-0.5, 0.5));
    let sine = steep.select(half_gap.sqrt(), a);
    (steep, sine.plus_odd_tail(steep.select(half_gap, a * a), &ASIN))
}

pub fn asin(x: Value) -> Value {
    let (steep, angle) = small_angle(x);
    steep.select(angle.fma(-2.0, FRAC_PI_2), angle).with_sign_of(x)
}

pub fn acos(x: Value) -> Value {
    let (steep, angle) = small_angle(x);
    let angle = angle.with_sign_of(x);
    steep.select(angle.fma(2.0, x.lt(0.0).select(PI, 0.0.like(x))), FRAC_PI_2 - angle)
}

/// `atan(ratio)` for a ratio in `[0, 1]`, or `atan(1 / ratio)` if `steep`.
fn first_quadrant(ratio: Value, steep: Value) -> Value {
    let angle = ratio.plus_odd_tail(ratio * ratio, &ATAN);
    steep.select(FRAC_PI_2 - angle, angle)
}

pub fn atan(x: Value) -> Value {
    let a = x.abs();
    let steep = a.gt(1.0);
    first_quadrant(steep.select(1.0 / a, a), steep).with_sign_of(x)
}

/// C's `atan2`.
pub fn atan2(y: Value, x: Value) -> Value {
    let (height, width) = (y.abs(), x.abs());
    let steep = height.gt(width);
    let quotient = steep.select(width, height) / steep.select(height, width);
    // Two zeros have the ratio 0, and two infinities 1.
    let ratio = height.equal(width).select(width.equal(0.0).select(0.0, 1.0.like(x)), quotient);
    let angle = first_quadrant(ratio, steep);
    x.bits().lt(0).select(PI - angle, angle).with_sign_of(y)
}

/// C's `hypot`: an infinity outweighs a NaN.
pub fn hypot(x: Value, y: Value) -> Value {
    let format = Format::of(x);
    let square = x.fma(x, y * y);
    let lowest_precise = exp2(2 + format.mantissa_bits - format.bias);
    unless(square.is_outside(lowest_precise, f64::INFINITY), [square.sqrt()], || {
        let shift = format.pick(100, 600);
        let scale = square.gt(1.0).select(exp2(-shift), exp2(shift).like(x));
        let (a, b) = (x * scale, y * scale);
        let infinite = x.abs().equal(f64::INFINITY) | y.abs().equal(f64::INFINITY);
        [infinite.select(f64::INFINITY, a.fma(a, b * b).sqrt() / scale)]
    })[0]
}
