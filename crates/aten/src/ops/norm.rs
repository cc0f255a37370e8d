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

/// The dtype that a norm's parameters share, which its statistics get too.
pub fn parameter_dtype(input: Tensor, parameters: &[Option<Tensor>]) -> Result<DType> {
    Promotion::Floats.apply(input.dtype())?;
    let mut dtypes = parameters.iter().flatten().map(|parameter| parameter.dtype());
    let dtype = dtypes.next().unwrap_or(input.dtype());
    ensure!(
        dtypes.all(|other| other == dtype) && [input.dtype(), computed(input.dtype())].contains(&dtype),
        Runtime,
        "the parameters must all have the input's dtype, or be float32 for a 16-bit input"
    );
    Ok(dtype)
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
    let fits = parameters.iter().flatten().all(|parameter| same_sizes(&parameter.shape(), shape));
    ensure!(fits, Runtime, "weight and bias must be of size {:?}", hints(shape));
    Ok(((first..input.rank()).collect(), parameter_dtype(input, &parameters)?))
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
    output_mask: [bool; 3],
) -> Result<[Option<Tensor>; 3]> {
    let (dims, _) = check_layer_norm(input, &normalized_shape, [weight, bias])?;
    let rows: Vec<usize> = (0..dims[0]).collect();
    let [for_input, for_weight, for_bias] = output_mask;
    ensure!(same_sizes(&grad_out.shape(), &input.shape()), Runtime, "grad_out must have the input's size");
    let one_per_row = |statistic: Tensor| statistic.numel().equals(input.count(&rows));
    ensure!(
        one_per_row(mean) && one_per_row(rstd),
        Runtime,
        "mean and rstd must have one element for each row"
    );
    let row_shape = padded_with_ones(&input.shape()[..rows.len()], input.rank());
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

/// A group norm's input as `[batch, group, channel, spatial..]`, and the dtype of its statistics.
fn check_group_norm(
    input: Tensor,
    sizes: [Size; 3],
    group: i64,
    parameters: [Option<Tensor>; 2],
) -> Result<(Tensor, DType)> {
    let [batch, channels, _] = &sizes;
    ensure!(
        group > 0 && channels.modulo(group).equals(0),
        Runtime,
        "the channels must divide into {group} groups"
    );
    let matching = input.rank() >= 2
        && same_sizes(&input.shape()[..2], &sizes[..2])
        && input.numel().equals(sizes.iter().product::<Size>());
    ensure!(matching, Runtime, "the input must have the sizes {:?}", hints(&sizes));
    let fits =
        parameters.iter().flatten().all(|vector| vector.rank() == 1 && vector.size(0).equals(channels));
    ensure!(fits, Runtime, "weight and bias must have one element for each channel");
    let shape = [&[batch.clone(), group.into(), channels.floor_div(group)], &input.shape()[2..]].concat();
    Ok((input.reshape(&shape), parameter_dtype(input, &parameters)?))
}

/// Reshapes to the dims `kept` of `grouped`, for broadcasting.
fn beside(grouped: Tensor, kept: [usize; 2], x: Tensor) -> Tensor {
    let extent = |dim| if kept.contains(&dim) { grouped.size(dim) } else { Size::ONE };
    x.reshape(&(0..grouped.rank()).map(extent).collect::<Vec<_>>())
}

/// Whether a group norm goes over the input channel by channel, and leaves the groups to small tables.
///
/// Where channels lie innermost, those of one group are too few to fill a vector.
fn goes_by_channel(input: Tensor) -> bool {
    input.shape()[2..].iter().product::<Size>().exceeds(8)
}

/// The input in the shape that it is gone over in, and what makes a table beside `grouped` broadcast to that.
fn image_of(input: Tensor, grouped: Tensor) -> (Tensor, impl Fn(Tensor) -> Tensor) {
    let by_channel = goes_by_channel(input);
    let spread = move |table: Tensor| {
        if !by_channel {
            return table;
        }
        let table = table.expand(&padded_with_ones(&grouped.shape()[..3], grouped.rank()));
        table.reshape(&padded_with_ones(&input.shape()[..2], input.rank())).tabulated()
    };
    (if by_channel { input } else { grouped }, spread)
}

fn padded_with_ones(shape: &[Size], rank: usize) -> Vec<Size> {
    [shape, &vec![Size::ONE; rank - shape.len()]].concat()
}

/// Stands a value for each channel of each sample beside `grouped`.
fn by_group(grouped: Tensor, table: Tensor) -> Tensor {
    table.reshape(&padded_with_ones(&grouped.shape()[..3], grouped.rank()))
}

#[aten]
#[expect(non_snake_case, reason = "the names are PyTorch's")]
fn native_group_norm(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    N: Size,
    C: Size,
    HxW: Size,
    group: i64,
    eps: Scalar,
) -> Result<[Tensor; 3]> {
    let (x, statistics) = check_group_norm(input, [N, C, HxW], group, [weight, bias])?;
    let dims: Vec<usize> = (2..x.rank()).collect();
    let (mean, squares) = if goes_by_channel(input) {
        let (means, squares) = moments(input, &dims[..dims.len() - 1]);
        let (mean, between) = moments(by_group(x, means), &[2]);
        (mean, by_group(x, squares).sum(&[2]) + between * &x.count(&dims[1..]))
    } else {
        moments(x, &dims)
    };
    let rstd = (squares / &x.count(&dims) + eps).rsqrt();
    let scale = weight.map_or(rstd, |weight| rstd * beside(x, [1, 2], weight));
    let (image, spread) = image_of(input, x);
    let (centred, scale) = (image - spread(mean), spread(scale));
    let output =
        bias.map_or_else(|| centred * scale, |bias| centred.fma(scale, spread(beside(x, [1, 2], bias))));
    let output =
        output.to(input.dtype()).reshape(&input.shape()).in_format(input.layout().suggested_format())?;
    Ok([output, mean.squeeze(&dims).to(statistics), rstd.squeeze(&dims).to(statistics)])
}

#[aten]
#[expect(non_snake_case, reason = "the names are PyTorch's")]
fn native_group_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Option<Tensor>,
    N: Size,
    C: Size,
    HxW: Size,
    group: i64,
    output_mask: [bool; 3],
) -> Result<[Option<Tensor>; 3]> {
    let (x, dtype) = check_group_norm(input, [N, C.clone(), HxW], group, [weight, None])?;
    grad_out.check_like("grad_out", input.dtype(), &input.shape())?;
    let one_per_group = [mean, rstd].iter().all(|statistic| statistic.numel().equals(x.count(&[0, 1])));
    ensure!(one_per_group, Runtime, "mean and rstd must have one element for each group of each sample");
    let [for_input, for_weight, for_bias] = output_mask;
    let (mean, rstd, (image, spread)) =
        (beside(x, [0, 1], mean), beside(x, [0, 1], rstd), image_of(input, x));
    let (grad, centred) = (grad_out.reshape(&image.shape()), image - spread(mean));
    // All three gradients follow from two sums over each channel of each sample.
    let spatial: Vec<usize> = (image.rank() + 2 - input.rank()..image.rank()).collect();
    let [sum, projection] = [grad, grad * centred].map(|terms| by_group(x, terms.sum(&spatial)));
    let projection = projection * rstd;
    let grad_input = for_input.then(|| {
        let weighted = |terms: Tensor| weight.map_or(terms, |weight| terms * beside(x, [1, 2], weight));
        let pull = |totals: Tensor| weighted(totals).sum(&[2]) / &(x.size(2) * image.count(&spatial)) * -rstd;
        let grad =
            centred.fma(spread(pull(projection) * rstd), grad.fma(spread(weighted(rstd)), spread(pull(sum))));
        grad.to(input.dtype()).reshape(&input.shape()).in_format(input.layout().suggested_format())
    });
    let vector = |totals: Tensor| totals.sum(&[0]).reshape(std::slice::from_ref(&C)).to(dtype);
    Ok([grad_input.transpose()?, for_weight.then(|| vector(projection)), for_bias.then(|| vector(sum))])
}
