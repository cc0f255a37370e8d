//! Operators on how a number is made up: of factors, of a mantissa and an exponent, or of parts.

use std::f64::consts::PI;

use primfuse_ir::trace;

use super::math::each;
use super::prelude::*;
use crate::shape::broadcast;

/// Euclid's algorithm. As in eager, the most negative integer has no magnitude and may give a negative
/// result.
#[aten(pointwise = Integers)]
fn gcd(x: Tensor, other: Tensor) -> Tensor {
    let [divisor] = formula("gcd", [x.abs(), other.abs()], |pair| {
        [trace::repeat_while(&pair, |pair| pair[0].not_equal(0), |pair| vec![pair[1] % pair[0], pair[0]])[1]]
    });
    divisor
}

/// As in C, narrow integers only wrap around after the magnitude is taken.
#[aten(pointwise = Integers)]
fn lcm(x: Tensor, other: Tensor) -> Tensor {
    let wide = x.dtype().max(DType::I32);
    (x.to(wide) / gcd(x, other).to(wide) * other.to(wide)).abs().to(x.dtype())
}

/// The integer dtype that is as wide as a float.
fn same_width(float: DType) -> DType {
    match float {
        DType::F64 => DType::I64,
        DType::F32 => DType::I32,
        _ => DType::I16,
    }
}

/// The bits of a float's mantissa, with the leading one.
pub fn precision(float: DType) -> i64 {
    match float {
        DType::F64 => 53,
        DType::F32 => 24,
        DType::F16 => 11,
        _ => 8,
    }
}

/// What is added to a float's exponent to store it.
pub fn exponent_bias(float: DType) -> i64 {
    (1 << (i64::from(float.bits()) - precision(float) - 1)) - 1
}

/// The next float above `x` where `upward` holds, and the next below it elsewhere.
pub fn neighbour(x: Tensor, upward: Tensor) -> Tensor {
    let bits = x.equal(0).select(upward.select(0.0, -0.0).to(x.dtype()), x).bitcast(same_width(x.dtype()));
    (upward ^ bits.lt(0)).select(bits + 1, bits - 1).bitcast(x.dtype())
}

#[aten(pointwise = Floats)]
fn nextafter(x: Tensor, other: Tensor) -> Tensor {
    (x.lt(other) | x.gt(other)).select(neighbour(x, x.lt(other)), x.is_nan().select(x, other))
}

/// A mantissa of a magnitude in [0.5, 1), and an exponent. Zeros, infinities and NaN stay, with an exponent
/// of 0.
#[aten(frexp.Tensor, pointwise = Floats)]
fn frexp(x: Tensor) -> [Tensor; 2] {
    let float = computed(x.dtype());
    let (wide, shift, bias) = (x.to(float), precision(float) - 1, exponent_bias(float));
    // Scaling makes a denormal normal.
    let small = wide.abs().lt(1);
    let bits = small.select(wide * 2f64.powi(64), wide).bitcast(same_width(float));
    let excess = ((bits >> shift) & (2 * bias + 1)) - (bias - 1);
    let exponent = small.select(excess - 64, excess).to(DType::I32);
    let ordinary = wide.not_equal(0) & wide.abs().lt(f64::INFINITY);
    let mantissa = (bits - (excess << shift)).bitcast(float);
    [ordinary.select(mantissa, wide).to(x.dtype()), ordinary.select(exponent, 0)]
}

/// `x * 2^exponent` for an int32 exponent, rounded once, even if the power alone is out of range.
fn scale(x: Tensor, exponent: Tensor) -> Tensor {
    let float = computed(x.dtype());
    let ([mantissa, own], bias) = (frexp(x.to(float)), exponent_bias(float));
    let total = (own + exponent.clamp(-4 * bias, 4 * bias)).clamp(4 - 2 * bias, 2 * bias);
    let power = |n: Tensor| ((n + bias).to(same_width(float)) << (precision(float) - 1)).bitcast(float);
    (mantissa * power(total >> 1) * power(total - (total >> 1))).to(x.dtype())
}

/// Only a float with an integer exponent is scaled exactly. Otherwise eager rounds `2^other` first.
#[aten(ldexp.Tensor, ldexp_)]
fn ldexp(x: Tensor, other: Tensor) -> Result<Tensor> {
    broadcast(&x.shape(), &other.shape())?;
    if x.dtype().is_float() && !other.dtype().is_float() {
        Promotion::Integers.apply(other.dtype())?;
        let scaled = scale(x, other.to(DType::I32));
        let fits = same_sizes(&scaled.shape(), &x.shape());
        return Ok(if fits { scaled.like(x) } else { scaled.like_result_of(&[x, other]) });
    }
    let two = Tensor::from(2.0);
    let two = if x.dtype().is_float() && x.dtype() != DType::F32 { two.to(x.dtype()) } else { two };
    let dtype = result_type(&[two, other]);
    let power = each("exp2", other.to(dtype), primfuse_math::exp2).rounded();
    let power = if two.is_number() { power.contiguous() } else { power.like_result_of(&[other]) };
    let dtype = result_type(&[x, power]);
    let factor = if power.numel().equals(1) { power.to_unrounded(dtype) } else { power.to(dtype) };
    Ok((x.to(dtype) * factor).like_result_of(&[x, power]))
}

/// Of a real number, where -0 counts as negative.
#[aten(pointwise = IntToFloat)]
fn angle(x: Tensor) -> Tensor {
    x.is_nan().select(x, x.sign_bit().select(Tensor::from(PI).to(x.dtype()), 0))
}

/// A real tensor is its own real part and its own conjugate.
#[aten(real, conj, conj_physical, conj_physical_, resolve_conj, resolve_neg, aliases)]
fn real(x: Tensor) -> Tensor {
    x
}

#[aten]
fn _conj_physical(x: Tensor) -> Tensor {
    x.like(x)
}

#[aten(pointwise = Any)]
fn isreal(_x: Tensor) -> Tensor {
    true.into()
}
