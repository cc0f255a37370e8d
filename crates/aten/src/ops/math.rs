//! Elementary functions.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use super::prelude::*;

/// Operators that are a method of `Tensor`, applied to floats.
macro_rules! float_functions {
    ($($name:ident),*) => {$(
        #[aten(pointwise = IntToFloat)]
        fn $name(x: Tensor) -> Tensor {
            x.$name()
        }
    )*};
}
float_functions!(sqrt, rsqrt, exp, expm1, log, log1p, sin, cos, tanh, erf);

#[aten(pointwise = IntToFloat)]
fn exp2(x: Tensor) -> Tensor {
    Tensor::from(2.0).pow(x)
}

/// Scales the logarithm, but keeps exact powers of the base exact.
fn logarithm(x: Tensor, base: f64, log_of_e: f64) -> Tensor {
    let estimate = x.log() * log_of_e;
    Tensor::from(base).pow(estimate.round()).equal(x).select(estimate.round(), estimate)
}

#[aten(pointwise = IntToFloat)]
fn log2(x: Tensor) -> Tensor {
    logarithm(x, 2.0, LOG2_E)
}

#[aten(pointwise = IntToFloat)]
fn log10(x: Tensor) -> Tensor {
    logarithm(x, 10.0, LOG10_E)
}

#[aten(pointwise = Floats)]
fn logaddexp(x: Tensor, other: Tensor) -> Tensor {
    // Equal infinities have no difference.
    x.max(other) + x.equal(other).select(LN_2, (-(x - other).abs()).exp().log1p())
}
