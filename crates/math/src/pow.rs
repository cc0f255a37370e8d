//! Powers.

use primfuse_ir::{DType, Value};

use crate::coefficients::EXP2;
use crate::exp::{exp, exp_of_pair, round_to_power, times_power_of_two};
use crate::float::{Float, Format, unless};
use crate::log::{log, log_as_pair};
use crate::pair::exact_product;

/// Within 1 ULP, and exact where the result is representable.
pub fn pow(x: Value, y: Value) -> Value {
    let format = Format::of(x);
    let magnitude = positive_pow(x.abs().convert(DType::F64), y.convert(DType::F64), format);
    let magnitude = y.equal(0.0).select(1.0, magnitude.convert(format.float));
    let signed = (y.is_whole() & y.is_odd()).select(magnitude.with_sign_of(x), magnitude);
    (x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !y.is_whole()).select(f64::NAN, signed)
}

/// `x^y` in float64, for `x >= 0` and `y != 0`, good enough to be rounded to `format`.
pub fn positive_pow(x: Value, y: Value, format: Format) -> Value {
    let power = if format.float == DType::F32 {
        exp(y * log(x))
    } else {
        let (log, log_low) = log_as_pair(x);
        let (product, product_low) = exact_product(y, log);
        exp_of_pair(product, y.fma(log_low, product_low))
    };
    x.equal(1.0).select(1.0, power)
}

/// Exact for whole `x`.
pub fn exp2(x: Value) -> Value {
    let Format { bias, mantissa_bits, .. } = Format::of(x);
    let (n, power) = round_to_power(x, 1.0, 0);
    unless(x.abs().gt((bias - 1) as f64), [(x - n).polynomial(&EXP2) * power], || {
        let x = x.at_least(-(bias + mantissa_bits + 1) as f64).at_most((bias + 1) as f64);
        [times_power_of_two((x - x.round()).polynomial(&EXP2), x.round())]
    })[0]
}
