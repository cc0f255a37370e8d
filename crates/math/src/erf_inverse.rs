//! The inverses of the error function and of the normal distribution function.

use std::f64::consts::SQRT_2;

use primfuse_ir::{DType, Value};

use crate::coefficients::{ERFINV, ERFINV_TAIL};
use crate::float::{Float, Format, unless};

/// `erfinv(x) / x`, given `1 - x²`. As Giles found, it is smooth in `w = -log(1 - x²)`.
fn erfinv_ratio(complement: Value) -> Value {
    let format = Format::of(complement);
    let w = -complement.log();
    unless(w.ge(4.0), [w.centred_polynomial(&ERFINV)], || {
        // Each power of 2 has its piece. The eighth reaches past the smallest denormal.
        let octave = (w.bits() - format.bits_of(4.0)).shr_logical(format.mantissa_bits).convert(DType::I32);
        let mantissa = ((w.bits() & (format.exponent_one() - 1)) | format.bits_of(1.0)).bitcast(format.float);
        [(mantissa - 1.5).piecewise(&format.entries(&ERFINV_TAIL), octave) * w.sqrt()]
    })[0]
}

pub fn erfinv(x: Value) -> Value {
    x * erfinv_ratio(x.fma(-x, 1.0))
}

/// The quantile of the standard normal distribution.
pub fn ndtri(p: Value) -> Value {
    (p - 0.5) * (2.0 * SQRT_2) * erfinv_ratio(p.fma(-p, p) * 4.0)
}
