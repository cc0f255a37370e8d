//! Pointwise arithmetic.

use std::f64::consts::PI;

use super::prelude::*;

/// `x + alpha * other`. Eager rounds `alpha` to the dtype, and fuses the rest.
fn add_scaled(x: Tensor, other: Tensor, alpha: Scalar) -> Result<Tensor> {
    let dtype = x.dtype();
    ensure!(
        alpha.dtype() != DType::Bool || dtype == DType::Bool,
        Runtime,
        "a bool alpha needs a bool result"
    );
    ensure!(dtype.is_float() || !alpha.dtype().is_float(), Runtime, "a float alpha needs a float result");
    Ok(if alpha.known() == Some(-1.0) && dtype != DType::Bool {
        x - other
    } else {
        other.fma(alpha.cast(dtype)?, x)
    })
}

#[aten(add.Tensor, add.Scalar, pointwise = Any)]
fn add(x: Tensor, other: Tensor, #[default(1)] alpha: Scalar) -> Result<Tensor> {
    add_scaled(x, other, alpha)
}

#[aten(sub.Tensor, sub.Scalar, pointwise = NoBool)]
fn sub(x: Tensor, other: Tensor, #[default(1)] alpha: Scalar) -> Result<Tensor> {
    ensure!(alpha.dtype() != DType::Bool, Runtime, "a bool alpha needs a bool result");
    add_scaled(x, other, Scalar::of(-alpha))
}

#[aten(rsub.Tensor, rsub.Scalar, pointwise = NoBool)]
fn rsub(x: Tensor, other: Tensor, #[default(1)] alpha: Scalar) -> Result<Tensor> {
    Ok(sub(other, x, alpha)?.like_result_of(&[other, x]))
}

#[aten(mul.Tensor, mul.Scalar, pointwise = Any)]
fn mul(x: Tensor, #[unrounded] other: Tensor) -> Tensor {
    x * other
}

#[aten(div.Tensor, div.Scalar, pointwise = IntToFloat)]
fn div(x: Tensor, #[unrounded] other: Tensor) -> Tensor {
    x / other
}

#[aten(div.Tensor_mode, div.Scalar_mode, pointwise = Any)]
fn div_mode(x: Tensor, #[unrounded] other: Tensor, rounding_mode: Option<String>) -> Result<Tensor> {
    let Some(mode) = rounding_mode else {
        let dtype = Promotion::IntToFloat.apply(x.dtype())?;
        return Ok(x.to(dtype) / other.to(dtype));
    };
    Promotion::Numbers.apply(x.dtype())?;
    match mode.as_str() {
        "floor" => floor_divide(x, other),
        "trunc" if !x.dtype().is_float() => Ok(x / divisor(x, other)?),
        // Eager rounds a 16-bit quotient before truncating it, unless the divisor is a single element.
        "trunc" if other.numel().equals(1) => Ok((x / other).trunc()),
        "trunc" => Ok((x / other).rounded().trunc()),
        _ => bail!(Runtime, "rounding_mode must be None, \"trunc\" or \"floor\""),
    }
}

/// Refuses an integer zero, unless there is nothing to divide.
fn divisor(x: Tensor, other: Tensor) -> Result<Tensor> {
    if !other.dtype().is_float() && !x.is_empty() {
        require(other.not_equal(0), || error!(Runtime, "ZeroDivisionError"))?;
    }
    Ok(other)
}

/// Whether rounding toward zero went up, which shows in a remainder against the divisor's sign.
fn rounded_up(remainder: Tensor, divisor: Tensor) -> Tensor {
    remainder.not_equal(0) & (remainder.lt(0) ^ divisor.lt(0))
}

/// Python's `//`. For floats it agrees with the exact remainder, where `floor(x / other)` may not.
#[aten(floor_divide, floor_divide.Scalar, floor_divide_.Tensor, pointwise = Numbers)]
pub fn floor_divide(x: Tensor, #[unrounded] other: Tensor) -> Result<Tensor> {
    let quotient = x / divisor(x, other)?;
    if !x.dtype().is_float() {
        return Ok(rounded_up(x - quotient * other, other).select(quotient - 1, quotient));
    }
    let remainder = x % other;
    let whole = (x - remainder) / other;
    let whole = rounded_up(remainder, other).select(whole - 1, whole);
    let nearest = (whole - whole.floor()).gt(0.5).select(whole.floor() + 1, whole.floor());
    Ok(other.equal(0).select(quotient, whole.equal(0).select(whole.copysign(quotient), nearest)))
}

#[aten(remainder.Tensor, remainder.Scalar, remainder.Scalar_Tensor, pointwise = Numbers)]
pub fn remainder(x: Tensor, other: Tensor) -> Result<Tensor> {
    let remainder = fmod(x, other)?;
    Ok(rounded_up(remainder, other).select(remainder + other, remainder))
}

#[aten(fmod.Tensor, fmod.Scalar, pointwise = Numbers)]
fn fmod(x: Tensor, other: Tensor) -> Result<Tensor> {
    Ok(x % divisor(x, other)?)
}

#[aten(pow.Tensor_Tensor, pow_.Tensor, pointwise = Numbers)]
pub fn pow(x: Tensor, exponent: Tensor) -> Tensor {
    if x.dtype().is_float() {
        return x.pow(exponent);
    }
    // By squaring, with no more steps than the exponent can have bits.
    let known = exponent.value().as_literal().map(|literal| literal.to_i64());
    let bits = known.map_or(x.dtype().bits(), |known| 64 - known.max(1).leading_zeros());
    let (mut power, mut square) = (Tensor::full(1, x.dtype(), &[]), x);
    for bit in 0..i64::from(bits) {
        power = ((exponent >> bit) & 1).equal(1).select(square * power, power);
        square = square.square();
    }
    let inverse = x.abs().equal(1).select((exponent & 1).equal(1).select(x, 1), 0);
    exponent.lt(0).select(inverse, power)
}

/// Unlike other pointwise results, eager's is always contiguous.
#[aten(pow.Scalar, pointwise = Numbers)]
fn pow_of_scalar(x: Tensor, exponent: Tensor) -> Tensor {
    pow(x, exponent).expand(&exponent.shape()).contiguous()
}

#[aten(pow.Tensor_Scalar, pow_.Scalar, pointwise = Any)]
fn pow_scalar(x: Tensor, exponent: Scalar) -> Result<Tensor> {
    let x = x.to(result_type(&[x, *exponent]));
    if x.dtype() == DType::Bool {
        return Ok(x | !*exponent);
    }
    if !x.dtype().is_float() {
        require(exponent.ge(0), || error!(Runtime, "integers to negative integer powers are not allowed"))?;
        return Ok(pow(x, exponent.cast(x.dtype())?));
    }
    let exponent = if x.dtype().is_half() { exponent.cast(x.dtype())? } else { exponent.to(x.dtype()) };
    // Eager takes square roots for these, which differ from `pow` at -0 and -inf. In float16 it does not.
    let roots = x.dtype() != DType::F16;
    Ok(match exponent.known() {
        Some(0.0) => Tensor::full(1, x.dtype(), &[]),
        Some(1.0) => x,
        Some(2.0) => x * x,
        Some(3.0) => x * x * x,
        Some(-1.0) => 1.0 / x,
        Some(-2.0) => 1.0 / (x * x),
        Some(0.5) if roots => x.sqrt(),
        Some(-0.5) if roots => x.rsqrt(),
        None if roots => {
            exponent.equal(0.5).select(x.sqrt(), exponent.equal(-0.5).select(x.rsqrt(), x.pow(exponent)))
        }
        _ => x.pow(exponent),
    })
}

#[aten(pointwise = Numbers)]
fn neg(x: Tensor) -> Tensor {
    -x
}

#[aten(pointwise = Numbers)]
fn abs(x: Tensor) -> Tensor {
    x.abs()
}

#[aten(promote = Numbers, aliases)]
fn positive(x: Tensor) -> Tensor {
    x
}

/// 0 for NaN.
#[aten(sign, sgn, pointwise = Any)]
fn sign(x: Tensor) -> Tensor {
    if x.dtype() == DType::Bool { x } else { x.gt(0).to(x.dtype()) - x.lt(0).to(x.dtype()) }
}

#[aten(copysign.Tensor, copysign.Scalar, pointwise = IntToFloat)]
fn copysign(x: Tensor, other: Tensor) -> Tensor {
    x.copysign(other)
}

#[aten(pointwise = IntToFloat)]
fn reciprocal(x: Tensor) -> Tensor {
    1.0 / x
}

#[aten(pointwise = IntToFloat)]
fn deg2rad(x: Tensor) -> Tensor {
    x * (PI / 180.0)
}

#[aten(pointwise = IntToFloat)]
fn rad2deg(x: Tensor) -> Tensor {
    x * (180.0 / PI)
}

#[aten(pointwise = Numbers)]
fn addcmul(x: Tensor, tensor1: Tensor, tensor2: Tensor, #[default(1)] value: Scalar) -> Result<Tensor> {
    Ok((tensor1 * value.cast(computed(x.dtype()))?.to_unrounded(x.dtype())).fma(tensor2, x))
}

#[aten(pointwise = Floats)]
fn addcdiv(x: Tensor, tensor1: Tensor, tensor2: Tensor, #[default(1)] value: Scalar) -> Tensor {
    x + tensor1 * value / tensor2
}

#[aten("prims.fma.default", pointwise = Any)]
fn fma(#[unrounded] a: Tensor, #[unrounded] b: Tensor, c: Tensor) -> Tensor {
    a.fma(b, c)
}

/// Steps from the nearer end, so that both ends are exact.
#[aten(lerp.Scalar, lerp.Tensor, pointwise = Floats)]
fn lerp(x: Tensor, #[unpromoted] end: Tensor, #[unpromoted] weight: Tensor) -> Result<Tensor> {
    let alike = end.dtype() == x.dtype() && (weight.dtype() == x.dtype() || weight.rank() == 0);
    ensure!(alike, Runtime, "end and weight must have the input's dtype");
    let weight = weight.to_unrounded(x.dtype());
    let near_start = weight.abs().lt(0.5);
    Ok(near_start.select(weight, weight - 1).fma(end - x, near_start.select(x, end)))
}

fn to_whole(x: Tensor, rounding: fn(Tensor) -> Tensor) -> Tensor {
    if x.dtype().is_float() { rounding(x) } else { x }
}

#[aten(pointwise = Numbers)]
fn floor(x: Tensor) -> Tensor {
    to_whole(x, Tensor::floor)
}

#[aten(pointwise = Numbers)]
fn ceil(x: Tensor) -> Tensor {
    to_whole(x, Tensor::ceil)
}

#[aten(pointwise = Numbers)]
fn trunc(x: Tensor) -> Tensor {
    to_whole(x, Tensor::trunc)
}

#[aten(pointwise = Numbers)]
fn round(x: Tensor) -> Tensor {
    to_whole(x, Tensor::round)
}

#[aten(round.decimals, pointwise = Floats)]
fn round_decimals(x: Tensor, decimals: i64) -> Tensor {
    let scale = 10f64.powf(decimals.unsigned_abs() as f64);
    if decimals < 0 { (x / scale).round() * scale } else { (x * scale).round() / scale }
}

#[aten(pointwise = Floats)]
fn frac(x: Tensor) -> Tensor {
    x - x.trunc()
}
