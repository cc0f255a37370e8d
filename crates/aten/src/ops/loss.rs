//! Loss functions.

use primfuse_ir::Coordinate;

use super::prelude::*;
use crate::item::{FromItem, Item};
use crate::shape::without;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reduction {
    None,
    Mean,
    Sum,
}

impl FromItem for Reduction {
    fn from_item(item: Item) -> Result<Self> {
        let known = usize::try_from(i64::from_item(item)?)
            .ok()
            .and_then(|n| [Self::None, Self::Mean, Self::Sum].get(n));
        known.copied().ok_or_else(|| error!(Runtime, "reduction must be 0 (none), 1 (mean) or 2 (sum)"))
    }
}

fn total(x: Tensor) -> Tensor {
    x.sum(&(0..x.rank()).collect::<Vec<_>>()).reshape(&[])
}

/// The checked targets of a negative log-likelihood.
struct Targets {
    /// The input's dim of classes.
    dim: usize,
    classes: Tensor,
    counted: Tensor,
    weights: Tensor,
}

fn targets(x: Tensor, target: Tensor, weight: Option<Tensor>, ignore_index: &Size) -> Result<Targets> {
    Promotion::Floats.apply(x.dtype())?;
    ensure!(x.rank() > 0, Runtime, "the input must have a dim of classes");
    ensure!(matches!(target.dtype(), DType::I64 | DType::U8), Runtime, "targets must be int64 or uint8");
    let dim = usize::from(x.rank() > 1);
    let (count, batch) = (x.size(dim), without(&x.shape(), &[dim]));
    let single = x.rank() == 1 && same_sizes(&target.shape(), &[Size::ONE]);
    ensure!(
        single || same_sizes(&target.shape(), &batch),
        Runtime,
        "size mismatch: expected targets of size {:?}",
        hints(&batch)
    );
    let classes = target.to(DType::I64).reshape(&batch);
    let counted = classes.not_equal(ignore_index);
    require(!counted | (classes.ge(0) & classes.lt(&count)), || error!(Index, "a target is out of bounds"))?;
    if let Some(weight) = weight {
        ensure!(
            weight.numel().equals(&count),
            Runtime,
            "there must be a weight for all {} classes or none",
            count.hint()
        );
        ensure!(weight.dtype() == x.dtype(), Runtime, "the weights must have the input's dtype");
    }
    let weights = match weight {
        Some(weight) if count.exceeds(0) => {
            weight.reshape(&[count]).gather(&[Coordinate::Operand(1)], &[classes])
        }
        _ => Tensor::full(1, x.dtype(), &[]),
    };
    Ok(Targets { dim, classes, counted, weights })
}

/// The loss, and the total weight of the targets.
#[aten(nll_loss_forward, nll_loss2d_forward)]
fn nll_loss_forward(
    x: Tensor,
    target: Tensor,
    weight: Option<Tensor>,
    reduction: Reduction,
    ignore_index: Size,
) -> Result<[Tensor; 2]> {
    let Targets { dim, classes, counted, weights } = targets(x, target, weight, &ignore_index)?;
    let zero = Tensor::full(0, x.dtype(), &[]);
    let chosen =
        if x.size(dim).equals(0) { zero } else { x.take_along(dim, classes.unsqueeze(dim)).squeeze(&[dim]) };
    let (losses, total_weight) = (counted.select(-chosen * weights, 0), total(counted.select(weights, 0)));
    Ok(match reduction {
        Reduction::None if x.rank() > 1 => [losses, zero],
        Reduction::Mean => [total(losses) / total_weight, total_weight],
        Reduction::None | Reduction::Sum => [total(losses), total_weight],
    })
}

#[aten(nll_loss_backward, nll_loss2d_backward)]
fn nll_loss_backward(
    grad_output: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Option<Tensor>,
    reduction: Reduction,
    ignore_index: Size,
    total_weight: Tensor,
) -> Result<Tensor> {
    let Targets { dim, classes, counted, weights } = targets(x, target, weight, &ignore_index)?;
    let shape = if reduction == Reduction::None { classes.shape() } else { Vec::new() };
    ensure!(
        grad_output.numel().equals(shape.iter().product::<Size>()),
        Runtime,
        "the gradient must have the loss's size"
    );
    ensure!(total_weight.numel().equals(1), Runtime, "total_weight must have one element");
    let grad = -grad_output.reshape(&shape);
    let grad = if reduction == Reduction::Mean { grad / total_weight.reshape(&[]) } else { grad };
    let index = index_dtype(&x.size(dim));
    let marked = counted.select(classes, -1).to(index).unsqueeze(dim);
    let grad = (grad * weights).to(x.dtype()).expand(&classes.shape()).unsqueeze(dim);
    Ok(Tensor::iota(index, x.size(dim)).along(dim, x.rank()).equal(marked).select(grad, 0))
}

#[aten(promote = Floats)]
fn mse_loss(x: Tensor, target: Tensor, #[default(1)] reduction: Reduction) -> Result<Tensor> {
    crate::shape::broadcast(&x.shape(), &target.shape())?;
    let losses = (x - target).square();
    Ok(match reduction {
        Reduction::None => losses.like_result_of(&[x, target]),
        Reduction::Mean => total(losses) / &losses.numel(),
        Reduction::Sum => total(losses),
    })
}

#[aten(pointwise = Numbers)]
fn mse_loss_backward(grad_output: Tensor, x: Tensor, target: Tensor, reduction: Reduction) -> Tensor {
    let count = if reduction == Reduction::Mean { x.numel() } else { Size::ONE };
    ((x - target) * (2.0 / Tensor::from(&count)).to_unrounded(x.dtype()) * grad_output).contiguous()
}
