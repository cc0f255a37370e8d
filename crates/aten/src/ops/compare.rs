//! Comparisons, and choosing among elements.

use super::prelude::*;

use crate::shape::broadcast;
use crate::tensor::{extremes, greatest_finite};

macro_rules! comparisons {
    ($($name:ident $method:ident),*) => {$(
        #[aten($name.Tensor, $name.Scalar, pointwise = Any)]
        fn $name(x: Tensor, other: Tensor) -> Tensor {
            x.$method(other)
        }
    )*};
}
comparisons!(eq equal, ne not_equal, lt lt, le le, gt gt, ge ge);

#[aten(pointwise = Any)]
fn isnan(x: Tensor) -> Tensor {
    x.is_nan()
}

#[aten(pointwise = Any)]
fn isinf(x: Tensor) -> Tensor {
    if x.dtype().is_float() { x.is_infinite() } else { false.into() }
}

#[aten(pointwise = Any)]
fn isposinf(x: Tensor) -> Tensor {
    isinf(x) & x.gt(0)
}

#[aten(pointwise = Any)]
fn isneginf(x: Tensor) -> Tensor {
    isinf(x) & x.lt(0)
}

#[aten(pointwise = Any)]
fn isfinite(x: Tensor) -> Tensor {
    if x.dtype().is_float() { x.abs().lt(f64::INFINITY) } else { true.into() }
}

/// Equal, or a finite distance apart that is at most `atol + |rtol * other|`. Eager rounds after each step.
#[aten(pointwise = Any)]
fn isclose(
    x: Tensor,
    #[unpromoted] other: Tensor,
    #[default(1e-5)] rtol: Scalar,
    #[default(1e-8)] atol: Scalar,
    #[default(false)] equal_nan: bool,
) -> Result<Tensor> {
    ensure!(x.dtype() == other.dtype(), Runtime, "{} did not match {}", x.dtype(), other.dtype());
    require(rtol.ge(0) & atol.ge(0), || error!(Runtime, "rtol and atol must not be negative"))?;
    let float = Promotion::IntToFloat.apply(x.dtype())?;
    let allowed = ((other.to(float) * rtol).rounded().abs() + atol.to(float)).rounded();
    let distance = (x.to(float) - other.to(float)).rounded().abs();
    let near = (rtol.gt(0) | atol.gt(0)) & isfinite(distance) & distance.le(allowed);
    Ok(x.equal(other) | near | (x.is_nan() & other.is_nan() & equal_nan))
}

/// Whether every element is true, as a Python bool.
fn everywhere(truth: Tensor) -> Scalar {
    Scalar::of(truth.amin(&(0..truth.rank()).collect::<Vec<_>>()).reshape(&[]))
}

#[aten]
fn allclose(
    x: Tensor,
    other: Tensor,
    #[default(1e-5)] rtol: Scalar,
    #[default(1e-8)] atol: Scalar,
    #[default(false)] equal_nan: bool,
) -> Result<Scalar> {
    broadcast(&x.shape(), &other.shape())?;
    Ok(everywhere(isclose(x, other, rtol, atol, equal_nan)?))
}

#[aten(promote = Any)]
fn equal(x: Tensor, other: Tensor) -> Scalar {
    everywhere(if same_sizes(&x.shape(), &other.shape()) { x.equal(other) } else { false.into() })
}

/// 0 for NaN.
#[aten(pointwise = Any)]
fn heaviside(x: Tensor, #[unpromoted] values: Tensor) -> Result<Tensor> {
    ensure!(values.dtype() == x.dtype(), Runtime, "values must have the input's dtype");
    Ok(x.equal(0).select(values, x.gt(0).to(x.dtype())))
}

#[aten(pointwise = Any)]
fn signbit(x: Tensor) -> Tensor {
    if x.dtype().is_float() { x.sign_bit() } else { x.lt(0) }
}

#[aten(pointwise = Any)]
fn nan_to_num(x: Tensor, nan: Option<Scalar>, posinf: Option<Scalar>, neginf: Option<Scalar>) -> Tensor {
    if !x.dtype().is_float() {
        return x.like(x);
    }
    let or = |given: Option<Scalar>, default: f64| given.map_or(default.into(), Tensor::from).to(x.dtype());
    let greatest = greatest_finite(x.dtype());
    let finite = x.gt(0).select(or(posinf, greatest), or(neginf, -greatest));
    x.is_nan().select(or(nan, 0.0), x.is_infinite().select(finite, x)).like(x)
}

#[aten(pointwise = Any)]
fn maximum(x: Tensor, other: Tensor) -> Tensor {
    x.max(other)
}

#[aten(pointwise = Any)]
fn minimum(x: Tensor, other: Tensor) -> Tensor {
    x.min(other)
}

#[aten(pointwise = Any)]
fn fmax(x: Tensor, other: Tensor) -> Tensor {
    (x.ge(other) | other.is_nan()).select(x, other)
}

#[aten(pointwise = Any)]
fn fmin(x: Tensor, other: Tensor) -> Tensor {
    (x.le(other) | other.is_nan()).select(x, other)
}

#[aten(clamp.Tensor, pointwise = Any)]
fn clamp_tensor(x: Tensor, min: Option<Tensor>, max: Option<Tensor>) -> Result<Tensor> {
    Ok(match (min, max) {
        (Some(min), Some(max)) => x.to(Promotion::Numbers.apply(x.dtype())?).clamp(min, max),
        (Some(min), None) => min.max(x),
        (None, Some(max)) => max.min(x),
        (None, None) => bail!(Runtime, "at least one of min and max must not be None"),
    })
}

/// Unlike most scalars, the bounds promote.
#[aten(pointwise = Any)]
pub fn clamp(x: Tensor, min: Option<Scalar>, max: Option<Scalar>) -> Result<Tensor> {
    let operands: Vec<Tensor> = [min, max].into_iter().flatten().map(Tensor::from).chain([x]).collect();
    let dtype = Promotion::Numbers.of(&operands)?;
    let [least, greatest] = extremes(dtype).map(|end| end.to_i64());
    // An integer bound may lie outside the dtype's range, on the side where it has no effect.
    let within = |bound: Scalar, tighter: Tensor| {
        if dtype.is_float() {
            return bound.cast(dtype);
        }
        require(tighter.ge(least) & tighter.le(greatest), || {
            error!(Runtime, "a bound is outside the range of {dtype}")
        })?;
        Ok(tighter.to(dtype))
    };
    let min = min.map(|min| within(min, min.max(least))).transpose()?;
    clamp_tensor(x.to(dtype), min, max.map(|max| within(max, max.min(greatest))).transpose()?)
}

#[aten(pointwise = Any)]
fn clamp_min(x: Tensor, min: Scalar) -> Result<Tensor> {
    clamp(x, Some(min), None)
}

#[aten(clamp_min.Tensor, pointwise = Any)]
fn clamp_min_tensor(x: Tensor, min: Tensor) -> Tensor {
    min.max(x)
}

#[aten(pointwise = Any)]
fn clamp_max(x: Tensor, max: Scalar) -> Result<Tensor> {
    clamp(x, None, Some(max))
}

#[aten(clamp_max.Tensor, pointwise = Any)]
fn clamp_max_tensor(x: Tensor, max: Tensor) -> Tensor {
    max.min(x)
}

#[aten(where.self, pointwise = Any)]
fn choose(#[unpromoted] condition: Tensor, x: Tensor, other: Tensor) -> Result<Tensor> {
    ensure!(
        matches!(condition.dtype(), DType::Bool | DType::U8),
        Runtime,
        "the condition must be a bool tensor"
    );
    Ok(condition.select(x, other))
}

#[aten(masked_fill.Scalar, masked_fill.Tensor, masked_fill_.Scalar, masked_fill_.Tensor)]
fn masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Result<Tensor> {
    ensure!(mask.dtype() == DType::Bool, Runtime, "the mask must be a bool tensor");
    ensure!(value.rank() == 0, Runtime, "the value must be a number or a 0-d tensor");
    broadcast(&x.shape(), &mask.shape())?;
    Ok(mask.select(Scalar::of(value).cast(x.dtype())?, x))
}

/// How far each element of the last two dims lies above the `diagonal`.
fn above(x: Tensor, diagonal: Size) -> Result<Tensor> {
    ensure!(x.rank() >= 2, Runtime, "the input must have at least 2 dims");
    let (rows, columns) = (x.size(x.rank() - 2), x.size(x.rank() - 1));
    let (dtype, diagonal) =
        (index_dtype(&(&rows + &columns)), Tensor::from(&diagonal).clamp(&-&rows, &columns));
    Ok(Tensor::iota(dtype, columns) - (Tensor::iota(dtype, rows).unsqueeze(1) + diagonal))
}

#[aten(tril, tril_)]
fn tril(x: Tensor, #[default(0)] diagonal: Size) -> Result<Tensor> {
    Ok(above(x, diagonal)?.le(0).select(x, Tensor::full(0, x.dtype(), &[])))
}

#[aten(triu, triu_)]
fn triu(x: Tensor, #[default(0)] diagonal: Size) -> Result<Tensor> {
    Ok(above(x, diagonal)?.ge(0).select(x, Tensor::full(0, x.dtype(), &[])))
}
