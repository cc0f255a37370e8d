//! Losses and distances.

use std::f64::consts::TAU;

use super::convert::converted;
use super::prelude::*;
use super::shape::broadcast_tensors;
use crate::ops::loss::Reduction;
use crate::shape::without;

fn reduced(losses: Tensor, reduction: Reduction) -> Result<Tensor> {
    Ok(match reduction {
        Reduction::None => losses,
        Reduction::Mean => call!(mean(losses)),
        Reduction::Sum => call!(sum(losses)),
    })
}

#[aten]
fn l1_loss(x: Tensor, target: Tensor, #[default(1)] reduction: Reduction) -> Result<Tensor> {
    reduced(call!(abs(call!(sub.Tensor(x, target)))), reduction)
}

#[aten]
fn kl_div(
    x: Tensor,
    target: Tensor,
    #[default(1)] reduction: Reduction,
    #[default(false)] log_target: bool,
) -> Result<Tensor> {
    ensure!(
        x.dtype().is_float() && target.dtype().is_float(),
        Runtime,
        "the input and the target must be floats"
    );
    let losses = match log_target {
        true => call!(mul.Tensor(call!(exp(target)), call!(sub.Tensor(target, x)))),
        false => call!(sub.Tensor(call!(xlogy.Tensor(target, target)), call!(mul.Tensor(target, x)))),
    };
    reduced(losses, reduction)
}

#[aten]
fn poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool,
    full: bool,
    eps: Scalar,
    reduction: Reduction,
) -> Result<Tensor> {
    let (rate, log) = match log_input {
        true => (call!(exp(input)), input),
        false => (input, call!(log(call!(add.Tensor(input, eps))))),
    };
    let mut losses = call!(sub.Tensor(rate, call!(mul.Tensor(target, log))));
    if full {
        let leading = call!(sub.Tensor(call!(mul.Tensor(target, call!(log(target)))), target));
        let stirling = call!(add.Tensor(leading, call!(log(call!(mul.Tensor(target, TAU)))); alpha = 0.5));
        losses = call!(add.Tensor(losses, call!(masked_fill.Scalar(stirling, target.le(1), 0))));
    }
    reduced(losses, reduction)
}

#[aten]
fn hinge_embedding_loss(
    x: Tensor,
    target: Tensor,
    #[default(1.0)] margin: Scalar,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    let short = call!(clamp_min(call!(rsub.Scalar(x, margin)), 0));
    let [apart, near] = [(1, short), (-1, x)].map(|(other, loss)| {
        Ok(call!(where.self(call!(ne.Scalar(target, other)), loss, call!(zeros_like(x)))))
    });
    reduced(call!(add.Tensor(apart?, near?)), reduction)
}

#[aten]
fn margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    #[default(0.0)] margin: Scalar,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    let fits = input1.rank() == input2.rank() && input1.rank() == target.rank();
    ensure!(fits, Runtime, "all tensors must have the same number of dims");
    let lead = call!(mul.Tensor(call!(neg(target)), call!(sub.Tensor(input1, input2))));
    reduced(call!(clamp_min(call!(add.Tensor(lead, margin)), 0)), reduction)
}

#[aten]
fn cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    #[default(0.0)] margin: Scalar,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    let dim = target.rank();
    let fits = dim <= 1 && input1.rank() == dim + 1 && input2.rank() == dim + 1;
    ensure!(fits, Runtime, "the target must be 0-d or 1-d, and the inputs have one dim more");
    let dot = |a: Tensor, b: Tensor| Ok(call!(sum.dim_IntList(call!(mul.Tensor(a, b)), [dim])));
    let square = |a| Ok(call!(add.Tensor(dot(a, a)?, 1e-12)));
    let lengths = call!(sqrt(call!(mul.Tensor(square(input1)?, square(input2)?))));
    let cosine = call!(div.Tensor(dot(input1, input2)?, lengths));
    let apart =
        call!(where.ScalarOther(target.equal(-1), call!(clamp_min(call!(sub.Tensor(cosine, margin)), 0)), 0));
    reduced(call!(where.self(target.equal(1), call!(rsub.Scalar(cosine, 1)), apart)), reduction)
}

#[aten]
fn pairwise_distance(
    x1: Tensor,
    x2: Tensor,
    #[default(2.0)] p: Scalar,
    #[default(1e-6)] eps: Scalar,
    #[default(false)] keepdim: bool,
) -> Result<Tensor> {
    Ok(call!(norm.ScalarOpt_dim(call!(add.Tensor(call!(sub.Tensor(x1, x2)), eps)), p, [-1], keepdim)))
}

#[aten]
fn triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    #[default(1.0)] margin: Scalar,
    #[default(2.0)] p: Scalar,
    #[default(1e-6)] eps: Scalar,
    #[default(false)] swap: bool,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    let fits = anchor.rank() == positive.rank() && anchor.rank() == negative.rank();
    ensure!(fits, Runtime, "all tensors must have the same number of dims");
    let distance = |a, b| pairwise_distance(a, b, p, eps, false);
    let mut far = distance(anchor, negative)?;
    if swap {
        far = call!(minimum(far, distance(positive, negative)?));
    }
    let near = call!(add.Tensor(distance(anchor, positive)?, margin));
    reduced(call!(clamp_min(call!(sub.Tensor(near, far)), 0)), reduction)
}

#[aten]
fn cosine_similarity(
    x1: Tensor,
    x2: Tensor,
    #[default(1)] dim: i64,
    #[default(1e-8)] eps: Scalar,
) -> Result<Tensor> {
    let dtype = result_type(&[x1, x2]);
    ensure!(dtype.is_float(), Runtime, "the inputs must be floats");
    let unit = |x: Tensor| {
        let x = if x.dtype().is_float() { x } else { converted(x, dtype)? };
        Ok(call!(div.Tensor(x, call!(clamp_min(call!(linalg_vector_norm(x, 2, [dim], true)), eps)))))
    };
    let pair = broadcast_tensors(vec![x1, x2])?;
    Ok(call!(sum.dim_IntList(call!(mul.Tensor(unit(pair[0])?, unit(pair[1])?)), [dim])))
}

#[aten]
fn cdist(x1: Tensor, x2: Tensor, #[default(2.0)] p: Scalar, compute_mode: Option<i64>) -> Result<Tensor> {
    Ok(call!(_cdist_forward(x1, x2, p, compute_mode)))
}

#[aten]
fn pdist(x: Tensor, #[default(2.0)] p: Scalar) -> Result<Tensor> {
    Ok(call!(_pdist_forward(x.contiguous(), p)))
}

#[aten(nll_loss_nd, nll_loss, nll_loss2d)]
fn nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Option<Tensor>,
    #[default(1)] reduction: Reduction,
    #[default(-100)] ignore_index: Size,
) -> Result<Tensor> {
    ensure!(x.rank() > 0, Value, "the input must have a dim of classes");
    let fits = x.rank() == 1 || target.rank() > 0 && x.size(0).equals(target.size(0));
    ensure!(fits, Value, "the input and the target must have one batch size");
    if x.rank() <= 2 {
        return Ok(call_for!(
            [Tensor; 2],
            nll_loss_forward(x, target, weight, reduction as i64, ignore_index)
        )[0]);
    }
    let batch = without(&x.shape(), &[1]);
    ensure!(
        same_sizes(&target.shape(), &batch),
        Runtime,
        "the target must have the size {:?}",
        hints(&batch)
    );
    let area: Size = batch[1..].iter().product();
    let image = x.reshape(&[x.size(0), x.size(1), Size::ONE, area.clone()]);
    let target = target.reshape(&[x.size(0), Size::ONE, area]);
    let [losses, _] =
        call_for!([Tensor; 2], nll_loss2d_forward(image, target, weight, reduction as i64, ignore_index));
    Ok(if reduction == Reduction::None { losses.reshape(&batch) } else { losses })
}

#[aten]
fn cross_entropy_loss(
    x: Tensor,
    target: Tensor,
    weight: Option<Tensor>,
    #[default(1)] reduction: Reduction,
    #[default(-100)] ignore_index: Size,
    #[default(0.0)] label_smoothing: Scalar,
) -> Result<Tensor> {
    ensure!(x.rank() > 0, Index, "the input must have a dim of classes");
    require(label_smoothing.le(1), || error!(Runtime, "label_smoothing must be between 0 and 1"))?;
    let dim = usize::from(x.rank() > 1);
    let (classes, logs) = (x.size(dim), call!(log_softmax.int(x, dim)));
    let fits = weight.is_none_or(|weight| same_sizes(&weight.shape(), std::slice::from_ref(&classes)));
    ensure!(fits, Runtime, "there must be a weight for all {} classes or none", classes.hint());
    let weighted = weight.map_or(logs, |weight| logs * weight.along(dim, x.rank()));
    let smoothing = label_smoothing.max(0);
    if same_sizes(&x.shape(), &target.shape()) {
        ensure!(target.dtype().is_float(), Runtime, "probabilities as targets must be floats");
        ensure!(ignore_index.less(0), Runtime, "ignore_index does not go with probabilities as targets");
        let target = target * (1.0 - smoothing) + smoothing / &classes;
        return Ok(reduction.apply(-(weighted * target).sum(&[dim]).squeeze(&[dim])));
    }
    let plain = nll_loss(logs, target, weight, reduction, ignore_index.clone())?;
    if smoothing.known() == Some(0.0) {
        return Ok(plain);
    }
    let target = target.reshape(&without(&x.shape(), &[dim]));
    let counted = target.not_equal(&ignore_index);
    let mut smooth = counted.select(-weighted.sum(&[dim]).squeeze(&[dim]), 0);
    if reduction != Reduction::None {
        smooth = Reduction::Sum.apply(smooth);
    }
    if reduction == Reduction::Mean {
        let ones = Tensor::full(-1, x.dtype(), &x.shape());
        smooth = smooth / nll_loss(ones, target, weight, Reduction::Sum, ignore_index)?;
    }
    Ok(plain * (1.0 - smoothing) + smooth * (smoothing / &classes))
}
