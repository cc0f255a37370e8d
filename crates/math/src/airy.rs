//! The Airy function.

use std::f64::consts::FRAC_PI_4;

use primfuse_ir::{DType, Value};

use crate::coefficients::{AIRY_DECAY, AIRY_MODULUS, AIRY_NEAR, AIRY_PHASE};
use crate::float::{Float, either};
use crate::trig::shifted_sin;

/// As in SciPy, it is NaN at both infinities.
pub fn airy_ai(x: Value) -> Value {
    let far = || {
        let a = x.abs();
        // The result is as sensitive to `ζ` as `ζ` is large, so that is a float64 in either format.
        let wide = a.convert(DType::F64);
        let zeta = (wide + wide) * wide.sqrt() / 3.0;
        let root = a.sqrt();
        let w = 1.0 / root;
        let decay = || w.centred_polynomial(&AIRY_DECAY) * (-zeta).exp().convert(x.dtype());
        let wave = || {
            let sine =
                shifted_sin(zeta + FRAC_PI_4, w.centred_polynomial(&AIRY_PHASE).convert(DType::F64), 0);
            w.centred_polynomial(&AIRY_MODULUS) * sine.convert(x.dtype())
        };
        a.equal(f64::INFINITY).select(f64::NAN, either(x.gt(0.0), decay, wave) / root.sqrt())
    };
    either(x.ge(-2.0) & x.le(1.0), || x.centred_polynomial(&AIRY_NEAR), far)
}
