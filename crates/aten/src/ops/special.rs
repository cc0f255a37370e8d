//! The gamma family, and other functions of `torch.special`.

use std::f64::consts::PI;

use primfuse_ir::Value;

use super::math::{each, each_pair};
use super::prelude::*;

/// As [`each`], but it refuses 16-bit floats.
pub fn each_wide(name: &'static str, x: Tensor, function: impl FnOnce(Value) -> Value) -> Result<Tensor> {
    Promotion::WideFloats.apply(x.dtype())?;
    Ok(each(name, x, function))
}

#[aten(pointwise = IntToFloat)]
fn lgamma(x: Tensor) -> Tensor {
    x.lgamma()
}

#[aten(pointwise = IntToFloat)]
fn digamma(x: Tensor) -> Tensor {
    x.digamma()
}

/// `(-1)^(n + 1) n! ζ(n + 1, x)`, which has a pole where digamma should be.
#[aten(pointwise = IntToFloat)]
fn polygamma(n: i64, x: Tensor) -> Result<Tensor> {
    ensure!(n >= 0, Runtime, "polygamma(n, x) does not support negative n");
    // Past 170, the factorial is infinite in every dtype.
    let factorial: f64 = (1..=n.min(171)).map(|factor| factor as f64).product();
    let scale = if n % 2 == 1 { factorial } else { -factorial };
    Ok(match n {
        0 => x.digamma(),
        1 => x.trigamma(),
        // Eager's series multiplies infinity by zero.
        _ => x.equal(f64::INFINITY).select(f64::NAN, Tensor::from(n as f64 + 1.0).zeta(x) * scale),
    })
}

#[aten(pointwise = IntToFloat)]
fn polygamma_(x: Tensor, n: i64) -> Result<Tensor> {
    polygamma(n, x)
}

#[aten(pointwise = Numbers)]
fn mvlgamma(x: Tensor, p: i64) -> Result<Tensor> {
    let x = x.to(Promotion::IntToFloat.apply(x.dtype())?);
    ensure!(p >= 1, Runtime, "p has to be greater than or equal to 1");
    let halves = Tensor::iota(DType::I32, p.into()).to(x.dtype()) * 0.5;
    let terms = (x.unsqueeze(x.rank()) - halves).rounded().lgamma().rounded();
    let constant = Scalar::of((p as f64 * (p - 1) as f64 / 4.0 * PI.ln()).into()).cast(x.dtype())?.rounded();
    Ok((terms.sum(&[x.rank()]).squeeze(&[x.rank()]).rounded() + constant).contiguous())
}

#[aten(pointwise = Floats)]
fn igamma(x: Tensor, other: Tensor) -> Tensor {
    each_pair("igamma", [x, other], primfuse_math::igamma)
}

#[aten(pointwise = Floats)]
fn igammac(x: Tensor, other: Tensor) -> Tensor {
    each_pair("igammac", [x, other], primfuse_math::igammac)
}

#[aten(special_zeta, special_zeta.other_scalar, special_zeta.self_scalar, pointwise = IntToFloat)]
fn special_zeta(x: Tensor, other: Tensor) -> Result<Tensor> {
    Promotion::WideFloats.apply(x.dtype())?;
    let zeta = x.zeta(other);
    // Where every term vanishes, the series of eager and of SciPy multiply zero by `other` and by about `x^23`.
    Ok((zeta.equal(0) & (other.is_infinite() | x.gt(2.5e13))).select(f64::NAN, zeta))
}

#[aten(pointwise = IntToFloat)]
fn special_erfcx(x: Tensor) -> Result<Tensor> {
    each_wide("erfcx", x, primfuse_math::erfcx)
}

#[aten(pointwise = IntToFloat)]
fn special_ndtr(x: Tensor) -> Tensor {
    each("ndtr", x, primfuse_math::ndtr)
}

#[aten(pointwise = IntToFloat)]
fn special_log_ndtr(x: Tensor) -> Result<Tensor> {
    each_wide("log_ndtr", x, primfuse_math::log_ndtr)
}

#[aten(pointwise = IntToFloat)]
fn special_ndtri(x: Tensor) -> Result<Tensor> {
    each_wide("ndtri", x, primfuse_math::ndtri)
}

#[aten(pointwise = IntToFloat)]
fn special_entr(x: Tensor) -> Tensor {
    x.lt(0).select(f64::NEG_INFINITY, x.equal(0).select(0, -x * x.log().rounded()))
}

/// `x * logarithm`, but 0 for a zero `x` unless `other` is NaN. Eager rounds a 16-bit logarithm.
fn times_logarithm(x: Tensor, other: Tensor, logarithm: Tensor) -> Tensor {
    (x.equal(0) & !other.is_nan()).select(0, x * logarithm.rounded())
}

#[aten(xlogy.Tensor, xlogy.Scalar_Other, xlogy.Scalar_Self, pointwise = IntToFloat)]
fn xlogy(x: Tensor, other: Tensor) -> Tensor {
    times_logarithm(x, other, other.log())
}

#[aten(special_xlog1py, special_xlog1py.other_scalar, special_xlog1py.self_scalar, pointwise = IntToFloat)]
fn special_xlog1py(x: Tensor, other: Tensor) -> Tensor {
    times_logarithm(x, other, other.log1p())
}

/// `eps` and `1 - eps` as eager rounds them, and whether they apply: a negative `eps` stands for none.
fn logit_bounds(eps: Option<Scalar>, dtype: DType) -> (Tensor, Tensor, Tensor) {
    let low = eps.map_or(Tensor::from(-1.0), Tensor::from).to(dtype);
    (low, (1 - low).rounded(), low.ge(0))
}

#[aten(pointwise = IntToFloat)]
fn logit(x: Tensor, eps: Option<Scalar>) -> Tensor {
    let (low, high, bounded) = logit_bounds(eps, x.dtype());
    let x = bounded.select(x.lt(low).select(low, high.min(x)), x);
    (x / (1 - x).rounded()).rounded().log()
}

#[aten(pointwise = Floats)]
fn logit_backward(grad_output: Tensor, x: Tensor, eps: Option<Scalar>) -> Tensor {
    let (low, high, bounded) = logit_bounds(eps, x.dtype());
    let inside = x.ge(bounded.select(low, 0)) & x.le(bounded.select(high, 1));
    inside.select(grad_output / (x * (1 - x)), bounded.select(0, f64::NAN).to(x.dtype()))
}
