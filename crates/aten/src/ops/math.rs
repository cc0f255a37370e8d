//! Elementary functions.

use std::f64::consts::{LN_2, LOG2_E};

use primfuse_ir::Value;

use super::prelude::*;

/// One of `math`'s functions, of each element.
pub fn each(name: &'static str, x: Tensor, function: impl FnOnce(Value) -> Value) -> Tensor {
    formula(name, [x], |[x]| [function(x)])[0].to_unrounded(x.dtype())
}

/// The same for two tensors of one dtype.
pub fn each_pair(name: &'static str, pair: [Tensor; 2], function: fn(Value, Value) -> Value) -> Tensor {
    formula(name, pair, |[a, b]| [function(a, b)])[0].to_unrounded(pair[0].dtype())
}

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

/// Operators that are `math`'s function of the same name.
macro_rules! float_formulas {
    ($($name:ident),*) => {$(
        #[aten(pointwise = IntToFloat)]
        fn $name(x: Tensor) -> Tensor {
            each(stringify!($name), x, primfuse_math::$name)
        }
    )*};
}
float_formulas!(
    exp2, log2, log10, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, sinc, erfc, erfinv
);

#[aten(pointwise = IntToFloat)]
fn atan2(x: Tensor, other: Tensor) -> Tensor {
    each_pair("atan2", [x, other], primfuse_math::atan2)
}

#[aten(pointwise = Floats)]
fn hypot(x: Tensor, other: Tensor) -> Tensor {
    each_pair("hypot", [x, other], primfuse_math::hypot)
}

#[aten(pointwise = Floats)]
fn logaddexp(x: Tensor, other: Tensor) -> Tensor {
    // Equal infinities have no difference.
    x.max(other) + x.equal(other).select(LN_2, (-(x - other).abs()).exp().log1p())
}

#[aten(pointwise = Floats)]
fn logaddexp2(x: Tensor, other: Tensor) -> Tensor {
    x.max(other) + x.equal(other).select(1, exp2(-(x - other).abs()).log1p() * LOG2_E)
}
