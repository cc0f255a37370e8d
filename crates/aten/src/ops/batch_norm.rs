//! Batch norm, in each form that it arrives in.

use super::norm::{moments, parameter_dtype};
use super::prelude::*;

/// The dims that a batch norm covers, and the dtype of its statistics.
fn check(input: Tensor, per_channel: &[Option<Tensor>]) -> Result<(Vec<usize>, DType)> {
    ensure!(input.rank() >= 2, Index, "the input must have a dim of channels");
    let fits = per_channel.iter().flatten().all(|vector| vector.numel().equals(input.size(1)));
    ensure!(fits, Runtime, "parameters and statistics must have one element for each channel");
    Ok(((0..input.rank()).filter(|&dim| dim != 1).collect(), parameter_dtype(input, per_channel)?))
}

/// Only eager's kernel for dense operands looks past the strides of the input's dims of size 1.
fn format(input: Tensor, others_are_dense: bool) -> MemoryFormat {
    if others_are_dense { input.layout().channel_format() } else { input.layout().suggested_format() }
}

/// The running mean, and the reciprocal of the running deviation.
fn running(input: Tensor, statistics: [Option<Tensor>; 2], eps: Scalar) -> Result<(Tensor, Tensor)> {
    let [Some(mean), Some(var)] = statistics else {
        bail!(Runtime, "running_mean and running_var must be given in evaluation mode")
    };
    Ok((mean.along(1, input.rank()), (var.along(1, input.rank()) + eps).rsqrt()))
}

/// The output, the batch's mean and reciprocal deviation, and the new running statistics.
fn normalize(
    input: Tensor,
    [weight, bias]: [Option<Tensor>; 2],
    statistics: [Option<Tensor>; 2],
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> Result<([Tensor; 3], [Option<Tensor>; 2])> {
    let (dims, dtype) = check(input, &[weight, bias, statistics[0], statistics[1]])?;
    ensure!(
        statistics[0].is_some() == statistics[1].is_some(),
        Value,
        "give both running statistics or neither"
    );
    let is_dense = |vector: &Tensor| vector.layout().is_contiguous();
    let format = format(input, [weight, bias].iter().chain(&statistics).flatten().all(is_dense));
    let [weight, bias] = [weight, bias].map(|vector| vector.map(|vector| vector.along(1, input.rank())));
    let scale = |rstd: Tensor| weight.map_or(rstd, |weight| rstd * weight);
    let finish = |output: Tensor| output.to(input.dtype()).in_format(format);
    if !training {
        let (mean, rstd) = running(input, statistics, eps)?;
        let shift = (-mean).fma(scale(rstd), bias.unwrap_or(0.into()));
        let nothing = Tensor::full(0, dtype, &[Size::ZERO]);
        return Ok(([finish(input.fma(scale(rstd), shift))?, nothing, nothing], statistics));
    }
    ensure!(!input.is_empty(), Runtime, "the input must have at least one element");
    let ((mean, squares), count) = (moments(input, &dims), input.count(&dims));
    let rstd = (squares / &count + eps).rsqrt();
    let rstd = (squares.equal(0) & eps.equal(0)).select(0, rstd);
    let output =
        bias.map_or_else(|| (input - mean) * scale(rstd), |bias| (input - mean).fma(scale(rstd), bias));
    let moved = |old: Option<Tensor>, new: Tensor| {
        old.map(|old| (new.reshape(&old.shape()) * momentum + old * (1.0 - momentum)).to(dtype))
    };
    Ok((
        [finish(output)?, mean.squeeze(&dims).to(dtype), rstd.squeeze(&dims).to(dtype)],
        [moved(statistics[0], mean), moved(statistics[1], squares / &(count - 1))],
    ))
}

#[aten(native_batch_norm, _native_batch_norm_legit)]
fn native_batch_norm(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> Result<[Tensor; 3]> {
    let statistics = [running_mean, running_var];
    let (results, updated) = normalize(input, [weight, bias], statistics, training, momentum, eps)?;
    if training {
        for (old, new) in statistics.into_iter().flatten().zip(updated.into_iter().flatten()) {
            old.overwrite(new)?;
        }
    }
    Ok(results)
}

#[aten(_native_batch_norm_legit.no_stats)]
fn batch_norm_without_statistics(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> Result<[Tensor; 3]> {
    native_batch_norm(input, weight, bias, None, None, training, momentum, eps)
}

#[aten]
fn _native_batch_norm_legit_no_training(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    momentum: Scalar,
    eps: Scalar,
) -> Result<[Tensor; 3]> {
    native_batch_norm(input, weight, bias, running_mean, running_var, false, momentum, eps)
}

#[aten]
fn _native_batch_norm_legit_functional(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> Result<Vec<Tensor>> {
    let statistics = [Some(running_mean), Some(running_var)];
    let (results, updated) = normalize(input, [weight, bias], statistics, training, momentum, eps)?;
    Ok(results.into_iter().chain(updated.into_iter().flatten()).collect())
}

/// The fourth result of the newer forms is cuDNN's, and empty on a CPU.
fn with_reserve(results: impl Into<Vec<Tensor>>) -> Vec<Tensor> {
    let mut results = results.into();
    results.insert(3, Tensor::full(0, DType::U8, &[Size::ZERO]));
    results
}

#[aten]
fn _batch_norm_with_update(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    momentum: Scalar,
    eps: Scalar,
) -> Result<Vec<Tensor>> {
    native_batch_norm(input, weight, bias, running_mean, running_var, true, momentum, eps).map(with_reserve)
}

#[aten]
fn _batch_norm_with_update_functional(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: Scalar,
    eps: Scalar,
) -> Result<Vec<Tensor>> {
    _native_batch_norm_legit_functional(input, weight, bias, running_mean, running_var, true, momentum, eps)
        .map(with_reserve)
}

#[aten]
fn _batch_norm_no_update(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    momentum: Scalar,
    eps: Scalar,
) -> Result<Vec<Tensor>> {
    native_batch_norm(input, weight, bias, running_mean, running_var, false, momentum, eps).map(with_reserve)
}

#[aten]
fn native_batch_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    weight: Option<Tensor>,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    save_mean: Option<Tensor>,
    save_invstd: Option<Tensor>,
    train: bool,
    eps: Scalar,
    output_mask: [bool; 3],
) -> Result<[Option<Tensor>; 3]> {
    let statistics = if train { [save_mean, save_invstd] } else { [running_mean, running_var] };
    let (dims, dtype) = check(input, &[weight, statistics[0], statistics[1]])?;
    grad_out.check_like("grad_out", input.dtype(), &input.shape())?;
    let along = |vector: Tensor| vector.along(1, input.rank());
    let (mean, rstd) = match statistics {
        _ if !train => running(input, statistics, eps)?,
        [Some(mean), Some(rstd)] => (along(mean), along(rstd)),
        _ => bail!(Runtime, "the saved statistics must be given in training mode"),
    };
    let [for_input, for_weight, for_bias] = output_mask;
    let (sum, projection) = (grad_out.sum(&dims), (grad_out * (input - mean)).sum(&dims) * rstd);
    let grad_input = for_input.then(|| {
        let count = &input.count(&dims);
        let grad = if train {
            (input - mean).fma(-projection * rstd / count, grad_out - sum / count)
        } else {
            grad_out
        };
        let scale = weight.map_or(rstd, |weight| rstd * along(weight));
        let (own, other) = (input.layout(), grad_out.layout());
        let alike = (other.is_contiguous() || other.is_channels_last())
            && own.suggested_format() == other.suggested_format();
        (grad * scale).to(input.dtype()).in_format(format(input, alike))
    });
    let vector = |total: Tensor| total.squeeze(&dims).to(dtype);
    Ok([grad_input.transpose()?, for_weight.then(|| vector(projection)), for_bias.then(|| vector(sum))])
}

/// Despite its name, `save_var` is the reciprocal deviation.
#[aten]
fn batch_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    weight: Option<Tensor>,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    save_mean: Option<Tensor>,
    save_var: Option<Tensor>,
    update: bool,
    eps: Scalar,
    output_mask: [bool; 3],
    _reserve: Option<Tensor>,
) -> Result<[Option<Tensor>; 3]> {
    native_batch_norm_backward(
        grad_out,
        input,
        weight,
        running_mean,
        running_var,
        save_mean,
        save_var,
        update,
        eps,
        output_mask,
    )
}
