//! Bessel and Airy functions.

use primfuse_ir::Value;
use primfuse_math::Order::{self, One, Zero};
use primfuse_math::{bessel_i, bessel_j, bessel_k, bessel_y, scaled_bessel_i, scaled_bessel_k};

use super::math::each;
use super::prelude::*;
use super::special::each_wide;

/// Eager's overflows with `exp(|x|)`, a little before the function does. A Kaiser window is then NaN, and not 0.
fn overflowing_bessel_i(order: Order, x: Value) -> Value {
    let limit = if x.dtype() == DType::F32 { 88.722_835 } else { f64::MAX.ln() };
    let exact = bessel_i(order, x);
    x.abs().gt(limit).select(exact * f64::INFINITY, exact)
}

macro_rules! bessel_functions {
    ($apply:ident -> $result:ty: $($name:ident = $function:ident($order:ident)),*) => {$(
        #[aten(pointwise = IntToFloat)]
        fn $name(x: Tensor) -> $result {
            $apply(stringify!($name), x, |x| $function($order, x))
        }
    )*};
}

bessel_functions!(each -> Tensor:
    i0 = overflowing_bessel_i(Zero),
    special_i1 = overflowing_bessel_i(One),
    special_i0e = scaled_bessel_i(Zero),
    special_i1e = scaled_bessel_i(One)
);

bessel_functions!(each_wide -> Result<Tensor>:
    special_bessel_j0 = bessel_j(Zero),
    special_bessel_j1 = bessel_j(One),
    special_bessel_y0 = bessel_y(Zero),
    special_bessel_y1 = bessel_y(One),
    special_modified_bessel_i0 = overflowing_bessel_i(Zero),
    special_modified_bessel_i1 = overflowing_bessel_i(One),
    special_modified_bessel_k0 = bessel_k(Zero),
    special_modified_bessel_k1 = bessel_k(One)
);

#[aten(pointwise = IntToFloat)]
fn special_scaled_modified_bessel_k0(r#x: Tensor) -> Result<Tensor> {
    each_wide("scaled_bessel_k0", x, |x| scaled_bessel_k(Zero, x))
}

#[aten(pointwise = IntToFloat)]
fn special_scaled_modified_bessel_k1(r#x: Tensor) -> Result<Tensor> {
    each_wide("scaled_bessel_k1", x, |x| scaled_bessel_k(One, x))
}

#[aten(pointwise = IntToFloat)]
fn special_spherical_bessel_j0(r#x: Tensor) -> Result<Tensor> {
    each_wide("spherical_bessel_j0", x, primfuse_math::spherical_bessel_j0)
}

#[aten(pointwise = IntToFloat)]
fn special_airy_ai(r#x: Tensor) -> Result<Tensor> {
    each_wide("airy_ai", x, primfuse_math::airy_ai)
}
