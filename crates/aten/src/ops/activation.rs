//! Activation functions. Where eager's vector and scalar code disagree on a NaN, these follow the vector code.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::compare::clamp;
use super::math::each;
use super::prelude::*;
use crate::layout;
use crate::shape::broadcast;

#[aten(pointwise = Numbers)]
pub fn relu(x: Tensor) -> Tensor {
    Tensor::from(0).max(x)
}

#[aten(pointwise = Numbers)]
fn threshold(x: Tensor, threshold: Scalar, value: Scalar) -> Tensor {
    x.le(threshold.to_unrounded(x.dtype())).select(value.to(x.dtype()), x)
}

#[aten(pointwise = Numbers)]
fn threshold_backward(grad_output: Tensor, x: Tensor, threshold: Scalar) -> Tensor {
    x.le(threshold.to_unrounded(x.dtype())).select(0, grad_output).like_result_of(&[x, grad_output])
}

#[aten(pointwise = Floats)]
pub fn leaky_relu(x: Tensor, #[default(0.01)] negative_slope: Scalar) -> Tensor {
    x.gt(0).select(x, x * negative_slope)
}

#[aten(pointwise = Floats)]
pub fn leaky_relu_backward(
    grad_output: Tensor,
    x: Tensor,
    negative_slope: Scalar,
    self_is_result: bool,
) -> Result<Tensor> {
    if self_is_result {
        require(negative_slope.ge(0), || error!(Runtime, "in place, a negative slope has no backward"))?;
    }
    Ok(x.gt(0).select(grad_output, grad_output * negative_slope).like_result_of(&[x, grad_output]))
}

/// These operands broadcast, but are not promoted.
fn check_prelu(operands: &[Tensor]) -> Result<()> {
    let dtype = operands[0].dtype();
    ensure!(operands.iter().all(|each| each.dtype() == dtype), Runtime, "all operands must be {dtype}");
    operands.iter().try_fold(Vec::new(), |shape, each| broadcast(&shape, &each.shape()))?;
    Promotion::Floats.apply(dtype).map(drop)
}

#[aten]
fn _prelu_kernel(x: Tensor, weight: Tensor) -> Result<Tensor> {
    check_prelu(&[x, weight])?;
    Ok(x.gt(0).select(x, weight * x).like_result_of(&[x, weight]))
}

/// Autograd sums the weight's gradient afterwards.
#[aten]
fn _prelu_kernel_backward(grad_output: Tensor, x: Tensor, weight: Tensor) -> Result<[Tensor; 2]> {
    let operands = [x, weight, grad_output];
    check_prelu(&operands)?;
    let by_input = x.gt(0).select(grad_output, weight * grad_output);
    let by_weight = x.gt(0).select(0, x * grad_output).expand(&by_input.shape());
    Ok([by_input, by_weight].map(|grad| grad.like_result_of(&operands)))
}

#[aten(pointwise = Floats)]
fn elu(
    x: Tensor,
    #[default(1)] alpha: Scalar,
    #[default(1)] scale: Scalar,
    #[default(1)] input_scale: Scalar,
) -> Tensor {
    x.lt(0).select((x * input_scale).expm1() * (alpha * scale), x * scale)
}

#[aten(pointwise = Floats)]
fn elu_backward(
    grad_output: Tensor,
    alpha: Scalar,
    scale: Scalar,
    input_scale: Scalar,
    is_result: bool,
    self_or_result: Tensor,
) -> Result<Tensor> {
    let x = self_or_result;
    if is_result {
        require(alpha.ge(0), || error!(Runtime, "in place, a negative alpha has no backward"))?;
    }
    let slope = if is_result { x + alpha * scale } else { (x * input_scale).exp() * (alpha * scale) };
    Ok(x.gt(0).select(grad_output * scale, grad_output * input_scale * slope))
}

#[aten(pointwise = Floats)]
fn celu(x: Tensor, #[default(1.0)] alpha: Scalar) -> Result<Tensor> {
    require(alpha.not_equal(0), || error!(Runtime, "ZeroDivisionError: alpha cannot be 0 for CELU"))?;
    Ok(elu(x, alpha, Scalar::of(1.into()), Scalar::of(1.0 / alpha)))
}

#[aten(pointwise = Numbers)]
fn hardtanh(x: Tensor, #[default(-1)] min_val: Scalar, #[default(1)] max_val: Scalar) -> Result<Tensor> {
    // For integers, eager truncates the limits instead of promoting.
    let limit = |limit: Scalar| if x.dtype().is_float() { limit } else { Scalar::of(limit.to(DType::I64)) };
    Ok(clamp(x, Some(limit(min_val)), Some(limit(max_val)))?.like(x))
}

#[aten(pointwise = Floats)]
fn hardtanh_backward(grad_output: Tensor, x: Tensor, min_val: Scalar, max_val: Scalar) -> Tensor {
    (x.gt(min_val) & x.lt(max_val)).select(grad_output, 0)
}

#[aten(pointwise = Floats)]
fn hardsigmoid(x: Tensor) -> Tensor {
    (x + 3).clamp(0, 6) / 6
}

#[aten(pointwise = Floats)]
fn hardsigmoid_backward(grad_output: Tensor, x: Tensor) -> Tensor {
    x.abs().lt(3).select(grad_output * (1.0 / 6.0), 0)
}

#[aten(pointwise = Floats)]
fn hardswish(x: Tensor) -> Tensor {
    x * (x + 3).clamp(0, 6) / 6
}

#[aten(pointwise = Floats)]
fn hardswish_backward(grad_output: Tensor, x: Tensor) -> Tensor {
    x.le(-3).select(0, x.ge(3).select(grad_output, grad_output * (x / 3 + 0.5)))
}

#[aten(pointwise = Floats)]
fn hardshrink(x: Tensor, #[default(0.5)] lambd: Scalar) -> Tensor {
    x.abs().le(lambd.to(x.dtype())).select(0, x)
}

#[aten(pointwise = Floats)]
fn hardshrink_backward(grad_out: Tensor, x: Tensor, lambd: Scalar) -> Tensor {
    softshrink_backward(grad_out, x, lambd)
}

#[aten(pointwise = Floats)]
fn softshrink(x: Tensor, #[default(0.5)] lambd: Scalar) -> Result<Tensor> {
    require(lambd.ge(0), || error!(Runtime, "lambd must not be negative"))?;
    Ok(x.gt(lambd).select(x - lambd, x.lt(-lambd).select(x + lambd, x * 0.0)))
}

#[aten(pointwise = Floats)]
fn softshrink_backward(grad_output: Tensor, x: Tensor, lambd: Scalar) -> Tensor {
    x.abs().gt(lambd.to(x.dtype())).select(grad_output, 0)
}

#[aten(pointwise = IntToFloat)]
fn sigmoid(x: Tensor) -> Tensor {
    x.sigmoid()
}

#[aten(pointwise = Floats)]
fn sigmoid_backward(grad_output: Tensor, output: Tensor) -> Tensor {
    grad_output * (1 - output) * output
}

#[aten(pointwise = Floats)]
fn tanh_backward(grad_output: Tensor, output: Tensor) -> Tensor {
    grad_output * output.fma(-output, 1)
}

/// The second result is `exp(-|x|)`, kept for the backward.
#[aten(promote = Floats)]
pub fn log_sigmoid_forward(x: Tensor) -> [Tensor; 2] {
    let buffer = (-x.abs()).exp();
    [x.min(0) - buffer.log1p(), buffer]
}

#[aten(pointwise = Floats)]
fn log_sigmoid_backward(grad_output: Tensor, x: Tensor, buffer: Tensor) -> Tensor {
    let share = buffer / (1 + buffer);
    (x.lt(0).select(1 - share, share) * grad_output).like(grad_output)
}

#[aten(pointwise = Floats)]
fn silu(x: Tensor) -> Tensor {
    x / (1 + (-x).exp())
}

#[aten(pointwise = Floats)]
fn silu_backward(grad_output: Tensor, x: Tensor) -> Tensor {
    grad_output * x.sigmoid() * x.fma(1 - x.sigmoid(), 1)
}

/// The wrapped dim, and the halves of `x` along it: the values and their gates.
fn halves(x: Tensor, dim: i64) -> Result<(usize, [Tensor; 2])> {
    ensure!(x.rank() > 0, Runtime, "glu does not support 0-dimensional tensors");
    let dim = x.dim(dim)?;
    ensure!(x.size(dim).modulo(2).equals(0), Runtime, "the halved dim {dim} must have an even size");
    Promotion::Floats.apply(x.dtype())?;
    let half = x.size(dim).floor_div(2);
    Ok((dim, [0, 1].map(|n| x.slice(dim, &half * n, &half, 1))))
}

#[aten]
fn glu(x: Tensor, #[default(-1)] dim: i64) -> Result<Tensor> {
    let (_, [value, gate]) = halves(x, dim)?;
    let shape = value.shape();
    let strides = layout::elementwise(&shape, &[Layout::new(shape.clone(), x.layout().strides)]);
    Ok((value * gate.sigmoid()).with_strides(strides))
}

#[aten]
fn glu_backward(grad_output: Tensor, x: Tensor, dim: i64) -> Result<Tensor> {
    let (dim, [value, gate]) = halves(x, dim)?;
    grad_output.check_like("grad_output", x.dtype(), &value.shape())?;
    let gate = gate.sigmoid();
    Ok(Tensor::concat(&[gate * grad_output, (1 - gate) * gate * value * grad_output], dim))
}

/// `log(1 + exp(beta * x)) / beta`, and `x` itself where that would overflow.
#[aten(pointwise = Floats)]
fn softplus(x: Tensor, #[default(1)] beta: Scalar, #[default(20)] threshold: Scalar) -> Tensor {
    let scaled = x * beta;
    scaled.gt(threshold).select(x, scaled.exp().log1p() / beta)
}

#[aten(pointwise = Floats)]
fn softplus_backward(grad_output: Tensor, x: Tensor, beta: Scalar, threshold: Scalar) -> Tensor {
    let scaled = x * beta;
    scaled.gt(threshold).select(grad_output, grad_output * scaled.exp() / (scaled.exp() + 1))
}

#[aten(pointwise = Floats)]
fn mish(x: Tensor) -> Tensor {
    x * x.exp().log1p().tanh()
}

#[aten(pointwise = Floats)]
fn mish_backward(grad_output: Tensor, x: Tensor) -> Tensor {
    let gate = x.exp().log1p().tanh();
    grad_output * (x * x.sigmoid()).fma(gate.fma(-gate, 1), gate)
}

/// `sqrt(2 / π)`.
const GELU_SCALE: f64 = FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;
const GELU_CUBIC: f64 = 0.044715;

/// The normal distribution function or its approximation, and the derivative of that.
fn gelu_gate(x: Tensor, approximate: &str) -> Result<(Tensor, Tensor)> {
    Ok(match approximate {
        "none" => (
            each("coarse_ndtr", x, primfuse_math::coarse_ndtr),
            (x.square() * -0.5).exp() * (0.5 * GELU_SCALE),
        ),
        "tanh" => {
            let tanh = (x * x.square().fma(GELU_SCALE * GELU_CUBIC, GELU_SCALE)).tanh();
            (
                tanh.fma(0.5, 0.5),
                tanh.fma(-tanh, 1) * x.square().fma(1.5 * GELU_SCALE * GELU_CUBIC, 0.5 * GELU_SCALE),
            )
        }
        _ => bail!(Runtime, "approximate must be \"none\" or \"tanh\""),
    })
}

#[aten(pointwise = Floats)]
pub fn gelu(x: Tensor, #[default("none")] approximate: String) -> Result<Tensor> {
    Ok(x * gelu_gate(x, &approximate)?.0)
}

#[aten(pointwise = Floats)]
fn gelu_backward(grad_output: Tensor, x: Tensor, #[default("none")] approximate: String) -> Result<Tensor> {
    let (gate, slope) = gelu_gate(x, &approximate)?;
    Ok(grad_output * x.fma(slope, gate))
}
