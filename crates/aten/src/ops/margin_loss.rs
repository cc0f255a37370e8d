//! Hinge losses over several classes.
//!
//! Wherever autograd is on, `torch.compile` replaces these by other operators first.

use primfuse_ir::{Binary, ErrorKind};

use super::index::within;
use super::loss::Reduction;
use super::prelude::*;
use super::segment::places_along;
use crate::measure::measure;

/// The input as `[samples, classes]`.
fn scores(x: Tensor) -> Result<Tensor> {
    let classes = x.shape().pop().unwrap_or(Size::ONE);
    ensure!(
        x.rank() <= 2 && classes.exceeds(0),
        Runtime,
        "the input must be a vector or a matrix, with a class"
    );
    Promotion::Floats.apply(x.dtype())?;
    Ok(x.reshape(&[if x.rank() == 2 { x.size(0) } else { Size::ONE }, classes]))
}

/// Averages each sample's summed hinges over the classes.
fn finish(sums: Tensor, scores: Tensor, batched: bool, reduction: Reduction) -> Tensor {
    let losses = sums.reshape(&scores.shape()[..usize::from(batched)]) / &scores.size(1);
    reduction.apply(losses)
}

/// The backward of `finish`, as a column.
fn finish_backward(grad_output: Tensor, scores: Tensor, reduction: Reduction) -> Result<Tensor> {
    let count = if reduction == Reduction::None { scores.size(0) } else { Size::ONE };
    let fits = grad_output.numel().equals(&count) && grad_output.dtype() == scores.dtype();
    ensure!(fits, Runtime, "the gradient must have the loss's size and dtype");
    Ok(grad_output.reshape(&[count, Size::ONE]) * (reduction.share(scores.size(0)) / &scores.size(1)))
}

/// By how much each class comes within the margin of a sample's target.
struct Hinges {
    scores: Tensor,
    is_target: Tensor,
    active: Tensor,
    excess: Tensor,
    weights: Tensor,
}

fn hinges(x: Tensor, target: Tensor, p: Scalar, margin: Scalar, weight: Option<Tensor>) -> Result<Hinges> {
    let power = p.to(DType::I64);
    require(power.equal(1) | power.equal(2), || error!(Runtime, "only p == 1 and p == 2 are supported"))?;
    let scores = scores(x)?;
    let fits = target.rank() <= 1 && target.numel().equals(scores.size(0)) && target.dtype() == DType::I64;
    ensure!(fits, Runtime, "there must be an int64 target for each sample");
    let classes = within(target, &scores.size(1), ErrorKind::Runtime)?.along(0, 2);
    let chosen = |rows: Tensor| places_along(1, classes, classes.shape()).read(rows.expand(&scores.shape()));
    if let Some(weight) = weight {
        let fits = weight.rank() <= 1 && weight.numel().equals(scores.size(1)) && weight.dtype() == x.dtype();
        ensure!(fits, Runtime, "there must be a weight of the input's dtype for each class");
    }
    let index = index_dtype(&scores.size(1));
    let is_target = Tensor::iota(index, scores.size(1)).equal(classes.to(index));
    let excess = margin - chosen(scores) + scores;
    Ok(Hinges {
        scores,
        is_target,
        active: !is_target & excess.gt(0),
        excess,
        weights: weight.map_or(1.into(), chosen),
    })
}

#[aten]
fn multi_margin_loss(
    x: Tensor,
    target: Tensor,
    #[default(1)] p: Scalar,
    #[default(1)] margin: Scalar,
    weight: Option<Tensor>,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    let Hinges { scores, active, excess, weights, .. } = hinges(x, target, p, margin, weight)?;
    let terms = active.select(p.lt(2).select(excess, excess.square()) * weights, 0);
    Ok(finish(terms.sum(&[1]), scores, target.rank() > 0, reduction))
}

#[aten]
fn multi_margin_loss_backward(
    grad_output: Tensor,
    x: Tensor,
    target: Tensor,
    p: Scalar,
    margin: Scalar,
    weight: Option<Tensor>,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    let Hinges { scores, is_target, active, excess, weights } = hinges(x, target, p, margin, weight)?;
    let slopes = active.select(p.lt(2).select(1, 2 * excess) * weights, 0);
    let grad = is_target.select(-slopes.sum(&[1]), slopes) * finish_backward(grad_output, scores, reduction)?;
    Ok(grad.reshape(&x.shape()))
}

/// Each sample's labels, which end at its first -1. A label that is repeated counts again.
struct Labels {
    scores: Tensor,
    /// `[samples, labels]`, for the most labels that a sample has.
    classes: Tensor,
    listed: Tensor,
}

impl Labels {
    fn new(x: Tensor, target: Tensor) -> Result<Self> {
        let scores = scores(x)?;
        let fits = target.rank().max(1) == x.rank().max(1) && target.numel().equals(x.numel());
        ensure!(
            fits && (x.rank() < 2 || same_sizes(&target.shape(), &x.shape())),
            Runtime,
            "the target must have the input's size"
        );
        ensure!(target.dtype() == DType::I64, Runtime, "the target must be int64");
        let (classes, count) = (target.reshape(&scores.shape()), scores.size(1));
        require(classes.ge(-1) & classes.lt(&count), || error!(Runtime, "a target is out of range"))?;
        let lengths = classes.lt(0).select(Tensor::iota(DType::I64, count.clone()), &count).amin(&[1]);
        let most = measure(lengths.amax(&[0]).max(0), [])?.0.minimum(&count);
        let listed = Tensor::iota(DType::I64, most.clone()).lt(lengths);
        Ok(Self { scores, classes: classes.slice(1, 0, most, 1), listed })
    }

    /// Adds a term for each label to its class in `base`.
    fn added(&self, base: Tensor, terms: Tensor) -> Tensor {
        places_along(1, self.classes, self.classes.shape()).write(base, terms, Some(Binary::Add))
    }

    /// `[samples, labels, classes]`: by how much a class that is no label comes within 1 of a label, or else 0.
    fn hinges(&self, is_target: Tensor) -> Tensor {
        let chosen = places_along(1, self.classes, self.classes.shape()).read(self.scores);
        let floors = self.listed.select(1 - chosen, f64::NEG_INFINITY).unsqueeze(2);
        let excess = floors + is_target.select(f64::NEG_INFINITY, self.scores).unsqueeze(1);
        excess.gt(0).select(excess, 0)
    }
}

/// The loss, and 1 for each class that is among a sample's labels.
#[aten]
fn multilabel_margin_loss_forward(x: Tensor, target: Tensor, reduction: Reduction) -> Result<[Tensor; 2]> {
    let labels @ Labels { scores, listed, .. } = Labels::new(x, target)?;
    let is_target = labels.added(Tensor::full(false, DType::Bool, &scores.shape()), listed);
    let loss = finish(labels.hinges(is_target).sum(&[1, 2]), scores, x.rank() == 2, reduction);
    Ok([loss, is_target.to(x.dtype()).reshape(&target.shape())])
}

#[aten]
fn multilabel_margin_loss(x: Tensor, target: Tensor, #[default(1)] reduction: Reduction) -> Result<Tensor> {
    Ok(multilabel_margin_loss_forward(x, target, reduction)?[0])
}

#[aten]
fn multilabel_margin_loss_backward(
    grad_output: Tensor,
    x: Tensor,
    target: Tensor,
    reduction: Reduction,
    is_target: Tensor,
) -> Result<Tensor> {
    let labels @ Labels { scores, .. } = Labels::new(x, target)?;
    is_target.check_like("is_target", x.dtype(), &target.shape())?;
    let active = labels.hinges(is_target.reshape(&scores.shape()).not_equal(0)).gt(0).to(computed(x.dtype()));
    let slopes = labels.added(active.sum(&[1]).squeeze(&[1]), -active.sum(&[2]).squeeze(&[2]));
    Ok((slopes * finish_backward(grad_output, scores, reduction)?).to(x.dtype()).reshape(&x.shape()))
}
