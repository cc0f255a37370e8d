//! Normalisation layers.

use super::prelude::*;

/// The mean over `dims`, and the sum of squared deviations from it.
///
/// The second pass also sums the deviations, which is the first pass's rounding error. With that taken out,
/// equal elements have exactly their own mean, as they do under eager's Welford updates.
pub fn moments(x: Tensor, dims: &[usize]) -> (Tensor, Tensor) {
    let estimate = x.mean(dims);
    let deviation = x - estimate;
    let excess = deviation.sum(dims);
    let error = excess / &x.count(dims);
    (estimate + error, (deviation.square().sum(dims) - excess * error).max(0))
}

/// The dims that a layer norm covers, and the dtype of its statistics.
fn check_layer_norm(
    input: Tensor,
    shape: &[Size],
    parameters: [Option<Tensor>; 2],
) -> Result<(Vec<usize>, DType)> {
    ensure!(!shape.is_empty(), Runtime, "normalized_shape must have at least one dim");
    let first = input.rank().saturating_sub(shape.len());
    ensure!(same_sizes(&input.shape()[first..], shape), Runtime, "the input must end in {:?}", hints(shape));
    Promotion::Floats.apply(input.dtype())?;
    let dtype = parameters[0].or(parameters[1]).unwrap_or(input).dtype();
    for parameter in parameters.into_iter().flatten() {
        ensure!(
            same_sizes(&parameter.shape(), shape),
            Runtime,
            "weight and bias must be of size {:?}",
            hints(shape)
        );
        ensure!(
            parameter.dtype() == dtype && [input.dtype(), computed(input.dtype())].contains(&dtype),
            Runtime,
            "weight and bias must both have the input's dtype, or be float32 for a 16-bit input"
        );
    }
    Ok(((first..input.rank()).collect(), dtype))
}

#[aten]
pub fn native_layer_norm(
    input: Tensor,
    normalized_shape: Vec<Size>,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    eps: Scalar,
) -> Result<[Tensor; 3]> {
    let (dims, statistics) = check_layer_norm(input, &normalized_shape, [weight, bias])?;
    let (mean, squares) = moments(input, &dims);
    let rstd = (squares / &input.count(&dims) + eps).rsqrt();
    let output = match (weight, bias) {
        (Some(weight), Some(bias)) => ((input - mean) * rstd).fma(weight, bias),
        (Some(weight), None) => (input - mean) * rstd * weight,
        (None, Some(bias)) => (input - mean).fma(rstd, bias),
        (None, None) => (input - mean) * rstd,
    };
    let mean = if input.is_empty() { input.sum(&dims) } else { mean };
    Ok([output.to(input.dtype()), mean.to(statistics), rstd.to(statistics)])
}

#[aten]
fn native_layer_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Vec<Size>,
    mean: Tensor,
    rstd: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    output_mask: Vec<bool>,
) -> Result<[Option<Tensor>; 3]> {
    let (dims, _) = check_layer_norm(input, &normalized_shape, [weight, bias])?;
    let rows: Vec<usize> = (0..dims[0]).collect();
    let [for_input, for_weight, for_bias] = output_mask[..] else {
        bail!(Runtime, "output_mask must have 3 flags")
    };
    ensure!(same_sizes(&grad_out.shape(), &input.shape()), Runtime, "grad_out must have the input's size");
    let one_per_row = |statistic: Tensor| statistic.numel().equals(input.count(&rows));
    ensure!(
        one_per_row(mean) && one_per_row(rstd),
        Runtime,
        "mean and rstd must have one element for each row"
    );
    let row_shape = [&input.shape()[..rows.len()], &vec![Size::ONE; dims.len()]].concat();
    let (mean, rstd) = (mean.reshape(&row_shape), rstd.reshape(&row_shape));
    let normalized = (input - mean) * rstd;
    let grad_input = for_input.then(|| {
        let grad = weight.map_or(grad_out, |weight| grad_out * weight);
        (normalized.fma(-(grad * normalized).mean(&dims), grad - grad.mean(&dims)) * rstd).to(input.dtype())
    });
    let over_rows = |terms: Tensor, parameter: Option<Tensor>| {
        terms.sum(&rows).squeeze(&rows).to(parameter.unwrap_or(input).dtype())
    };
    Ok([
        grad_input,
        for_weight.then(|| over_rows(grad_out * normalized, weight)),
        for_bias.then(|| over_rows(grad_out, bias)),
    ])
}
