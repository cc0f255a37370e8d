//! Bessel functions of orders 0 and 1.
//!
//! Each is a power series near zero, with a logarithm for the second kinds. Further out it is its asymptotic
//! form, times a polynomial in `1/x`. As in SciPy, `J`, `Y` and the unscaled `I` are NaN at infinity.

use std::f64::consts::FRAC_2_PI;

use primfuse_ir::Value;

use crate::coefficients::{
    BESSEL_I_FAR, BESSEL_I_NEAR, BESSEL_J_NEAR, BESSEL_K_FAR, BESSEL_K_NEAR, BESSEL_MODULUS, BESSEL_PHASE,
    BESSEL_Y_NEAR,
};
use crate::exp::{overflowing_exponent, times_exp};
use crate::float::{Float, Format, Table, either};
use crate::trig::shifted_sin;

/// Where the series end.
const I_LIMIT: f64 = 8.0;
const K_LIMIT: f64 = 1.0;
const WAVE_LIMIT: f64 = 2.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Zero,
    One,
}

impl Order {
    fn pick<T>(self, zero: impl FnOnce() -> T, one: impl FnOnce() -> T) -> T {
        if self == Self::Zero { zero() } else { one() }
    }

    /// `xⁿ P(x²)`.
    fn series(self, x: Value, tables: &[Table; 2]) -> Value {
        let sum = (x * x).polynomial(&tables[self as usize]);
        self.pick(|| sum, || sum * x)
    }

    /// `P(x²) / xⁿ + log(x) * regular`, which is `pole` at zero.
    fn singular_series(self, x: Value, tables: &[Table; 2], regular: Value, pole: f64) -> Value {
        let sum = (x * x).polynomial(&tables[self as usize]);
        x.equal(0.0).select(pole, x.log().fma(regular, self.pick(|| sum, || sum / x)))
    }

    /// `C(limit / x) / √x`.
    fn amplitude(self, x: Value, tables: &[Table; 2], limit: f64) -> Value {
        (limit / x).centred_polynomial(&tables[self as usize]) / x.sqrt()
    }

    /// The function at `x`, given its value at `|x|`.
    fn reflect(self, x: Value, value: Value) -> Value {
        self.pick(|| value, || x.lt(0.0).select(-value, value))
    }
}

pub fn bessel_i(order: Order, x: Value) -> Value {
    let a = x.abs();
    let far = || {
        let finite = a.at_most(overflowing_exponent(Format::of(x)));
        a.equal(f64::INFINITY).select(f64::NAN, times_exp(order.amplitude(finite, &BESSEL_I_FAR, I_LIMIT), a))
    };
    order.reflect(x, either(a.le(I_LIMIT), || order.series(a, &BESSEL_I_NEAR), far))
}

/// `exp(-|x|) I(x)`.
pub fn scaled_bessel_i(order: Order, x: Value) -> Value {
    let a = x.abs();
    let near = || order.series(a, &BESSEL_I_NEAR) * (-a).exp();
    order.reflect(x, either(a.le(I_LIMIT), near, || order.amplitude(a, &BESSEL_I_FAR, I_LIMIT)))
}

fn k_near_zero(order: Order, x: Value) -> Value {
    let regular = order.series(x, &BESSEL_I_NEAR);
    order.singular_series(x, &BESSEL_K_NEAR, order.pick(|| -regular, || regular), f64::INFINITY)
}

pub fn bessel_k(order: Order, x: Value) -> Value {
    let far = || times_exp(order.amplitude(x, &BESSEL_K_FAR, K_LIMIT), -x);
    either(x.le(K_LIMIT), || k_near_zero(order, x), far)
}

/// `exp(x) K(x)`.
pub fn scaled_bessel_k(order: Order, x: Value) -> Value {
    either(x.le(K_LIMIT), || k_near_zero(order, x) * x.exp(), || order.amplitude(x, &BESSEL_K_FAR, K_LIMIT))
}

/// `Y(x)`, and `J(x)` a quarter turn later.
fn wave(order: Order, x: Value, quarter_turns: i64) -> Value {
    let shift = (WAVE_LIMIT / x).centred_polynomial(&BESSEL_PHASE[order as usize]);
    order.amplitude(x, &BESSEL_MODULUS, WAVE_LIMIT) * shifted_sin(x, shift, quarter_turns - order as i64)
}

pub fn bessel_j(order: Order, x: Value) -> Value {
    let a = x.abs();
    either(a.le(WAVE_LIMIT), || order.series(x, &BESSEL_J_NEAR), || order.reflect(x, wave(order, a, 1)))
}

pub fn bessel_y(order: Order, x: Value) -> Value {
    let near = || {
        let regular = order.series(x, &BESSEL_J_NEAR) * FRAC_2_PI;
        order.singular_series(x, &BESSEL_Y_NEAR, regular, f64::NEG_INFINITY)
    };
    either(x.le(WAVE_LIMIT), near, || wave(order, x, 0))
}
