//! Softmax and its logarithm.

use super::prelude::*;

/// `x` less its maximum along `dim`, and the dims to reduce.
fn shifted(x: Tensor, dim: i64, half_to_float: bool) -> Result<(Tensor, Vec<usize>)> {
    ensure!(!half_to_float, Runtime, "half_to_float is not supported on the CPU");
    let dims = x.dims(&[dim])?;
    // Eager looks at the dtype only if there are elements.
    let x = if x.dtype().is_float() || !x.is_empty() {
        x.to(Promotion::Floats.apply(x.dtype())?)
    } else {
        x.to(DType::F32)
    };
    Ok((x - x.amax(&dims), dims))
}

#[aten]
fn _softmax(x: Tensor, dim: i64, half_to_float: bool) -> Result<Tensor> {
    let (shifted, dims) = shifted(x, dim, half_to_float)?;
    Ok((shifted.exp() * (1 / shifted.exp().sum(&dims))).to_unrounded(x.dtype()))
}

/// A row of -inf gives zeros instead of NaN.
#[aten]
fn _safe_softmax(x: Tensor, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
    let softmax = _softmax(x.to(Promotion::Floats.apply(dtype.unwrap_or(x.dtype()))?), dim, false)?;
    Ok(x.amax(&x.dims(&[dim])?).equal(f64::NEG_INFINITY).select(0, softmax))
}

fn backward_dims(grad_output: Tensor, output: Tensor, dim: i64) -> Result<Vec<usize>> {
    ensure!(
        same_sizes(&grad_output.shape(), &output.shape()),
        Runtime,
        "the gradient must have the output's size"
    );
    output.dims(&[dim])
}

#[aten(promote = Floats)]
fn _softmax_backward_data(
    grad_output: Tensor,
    output: Tensor,
    dim: i64,
    _input_dtype: DType,
) -> Result<Tensor> {
    let dims = backward_dims(grad_output, output, dim)?;
    Ok((grad_output - (grad_output * output).sum(&dims)) * output)
}

#[aten]
fn _log_softmax(x: Tensor, dim: i64, half_to_float: bool) -> Result<Tensor> {
    let (shifted, dims) = shifted(x, dim, half_to_float)?;
    let total = shifted.exp().sum(&dims);
    // Eager's kernel for the last dim keeps the total and its logarithm in the input's dtype.
    let is_last = dims.iter().all(|&dim| dim + 1 == x.rank());
    Ok((shifted - if is_last { total.rounded().log().rounded() } else { total.log() })
        .to_unrounded(x.dtype()))
}

#[aten(promote = Floats)]
fn _log_softmax_backward_data(
    grad_output: Tensor,
    output: Tensor,
    dim: i64,
    _input_dtype: DType,
) -> Result<Tensor> {
    let dims = backward_dims(grad_output, output, dim)?;
    Ok(output.exp().fma(-grad_output.sum(&dims), grad_output))
}
