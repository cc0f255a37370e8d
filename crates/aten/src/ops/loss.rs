//! Loss functions.

use primfuse_ir::Coordinate;

use super::activation::log_sigmoid_forward;
use super::prelude::*;
use crate::item::{FromItem, Item};
use crate::promotion::can_cast;
use crate::shape::{broadcast, without};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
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

impl Reduction {
    pub fn apply(self, losses: Tensor) -> Tensor {
        match self {
            Self::None => losses,
            Self::Mean => total(losses) / &losses.numel(),
            Self::Sum => total(losses),
        }
    }

    /// The derivative of the result by each of this many losses.
    pub fn share(self, count: Size) -> Tensor {
        1.0 / Tensor::from(&if self == Self::Mean { count } else { Size::ONE })
    }
}

pub fn total(x: Tensor) -> Tensor {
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

#[aten]
fn mse_loss(x: Tensor, target: Tensor, #[default(1)] reduction: Reduction) -> Result<Tensor> {
    Ok(reduction.apply(difference(x, target)?.square().like_result_of(&[x, target])))
}

#[aten(pointwise = Numbers)]
fn mse_loss_backward(grad_output: Tensor, x: Tensor, target: Tensor, reduction: Reduction) -> Tensor {
    ((x - target) * (2.0 * reduction.share(x.numel())).to_unrounded(x.dtype()) * grad_output).contiguous()
}

/// `x - target`, in their common dtype.
fn difference(x: Tensor, target: Tensor) -> Result<Tensor> {
    let dtype = Promotion::Floats.of(&[x, target])?;
    broadcast(&x.shape(), &target.shape())?;
    Ok(x.to(dtype) - target.to(dtype))
}

/// Some losses have the dtype of one operand, whatever those of the others.
fn stored_as(result: Tensor, dtype: DType) -> Result<Tensor> {
    let own = result.dtype();
    ensure!(
        can_cast(own, dtype),
        Runtime,
        "result type {own} can't be cast to the desired output type {dtype}"
    );
    Ok(result.to(dtype).rounded())
}

fn weighted(terms: Tensor, weight: Option<Tensor>) -> Result<Tensor> {
    let Some(weight) = weight else { return Ok(terms) };
    check_expands(&weight.shape(), &terms.shape())?;
    stored_as(terms * weight, terms.dtype())
}

#[aten]
fn smooth_l1_loss(
    x: Tensor,
    target: Tensor,
    #[default(1)] reduction: Reduction,
    #[default(1.0)] beta: Scalar,
) -> Result<Tensor> {
    require(beta.ge(0), || error!(Runtime, "smooth_l1_loss does not support negative values for beta"))?;
    let distance = difference(x, target)?.abs();
    let losses = distance.lt(beta).select(0.5 * distance * distance / beta, distance - 0.5 * beta);
    Ok(reduction.apply(losses.like_result_of(&[x, target])))
}

/// The gradient of a loss whose slope is a function of `x - target`.
fn by_difference(
    [grad_output, x, target]: [Tensor; 3],
    reduction: Reduction,
    slope: impl FnOnce(Tensor) -> Tensor,
) -> Result<Tensor> {
    let slope = slope(difference(x, target)?);
    broadcast(&slope.shape(), &grad_output.shape())?;
    stored_as(slope * reduction.share(x.numel()) * grad_output, x.dtype())
}

#[aten]
fn smooth_l1_loss_backward(
    grad_output: Tensor,
    x: Tensor,
    target: Tensor,
    reduction: Reduction,
    beta: Scalar,
) -> Result<Tensor> {
    by_difference([grad_output, x, target], reduction, |excess| {
        excess.le(-beta).select(-1, excess.ge(beta).select(1, excess / beta))
    })
}

#[aten]
fn huber_loss(
    x: Tensor,
    target: Tensor,
    #[default(1)] reduction: Reduction,
    #[default(1.0)] delta: Scalar,
) -> Result<Tensor> {
    require(delta.gt(0), || error!(Runtime, "huber_loss does not support non-positive values for delta"))?;
    let distance = difference(x, target)?.abs();
    let losses = distance.lt(delta).select(0.5 * distance * distance, (distance - 0.5 * delta) * delta);
    let (losses, fits) = (stored_as(losses, x.dtype())?, same_sizes(&losses.shape(), &x.shape()));
    Ok(reduction.apply(if fits { losses.like(x) } else { losses.like_result_of(&[x, target]) }))
}

#[aten]
fn huber_loss_backward(
    grad_output: Tensor,
    x: Tensor,
    target: Tensor,
    reduction: Reduction,
    delta: Scalar,
) -> Result<Tensor> {
    by_difference([grad_output, x, target], reduction, |excess| excess.clamp(-delta, delta))
}

/// `exp(-x * target)`. Eager stores each step, so that float16 overflows early.
fn odds_against(x: Tensor, target: Tensor) -> Result<Tensor> {
    let exponent = weighted(-x, Some(target))?;
    stored_as(exponent.to(Promotion::IntToFloat.apply(x.dtype())?).exp(), x.dtype())
}

#[aten]
fn soft_margin_loss(x: Tensor, target: Tensor, #[default(1)] reduction: Reduction) -> Result<Tensor> {
    Ok(reduction.apply(odds_against(x, target)?.log1p().like(x)))
}

#[aten]
fn soft_margin_loss_backward(
    grad_output: Tensor,
    x: Tensor,
    target: Tensor,
    reduction: Reduction,
) -> Result<Tensor> {
    let odds = odds_against(x, target)?;
    let slope = stored_as(target * odds, x.dtype())? * -reduction.share(x.numel()) / (odds + 1);
    Ok(weighted(slope, Some(grad_output))?.like_result_of(&[target, x]))
}

/// An operand of the binary cross entropy in the input's shape. Eager drops dims of size 1 before it broadcasts.
fn beside_probabilities(x: Tensor, other: Tensor) -> Result<Tensor> {
    ensure!(other.dtype() == x.dtype(), Runtime, "found dtype {} but expected {}", other.dtype(), x.dtype());
    Promotion::Floats.apply(x.dtype())?;
    if other.rank() == 0 || same_sizes(&other.shape(), &x.shape()) {
        return Ok(other);
    }
    let [own, whole] =
        [other, x].map(|each| Vec::from_iter(each.shape().into_iter().filter(|size| !size.equals(1))));
    check_expands(&own, &whole)?;
    Ok(other.reshape(&own).expand(&whole).reshape(&x.shape()))
}

/// The logarithms are kept above -100, so that the loss is finite.
#[aten]
fn binary_cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Option<Tensor>,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    let target = beside_probabilities(x, target)?;
    for (name, each) in [("input", x), ("target", target)] {
        require(each.ge(0) & each.le(1), || {
            error!(Runtime, "all elements of {name} should be between 0 and 1")
        })?;
    }
    let losses = (target - 1) * (-x).log1p().max(-100) - target * x.log().max(-100);
    Ok(reduction.apply(weighted(losses, weight)?.like(x)))
}

#[aten]
fn binary_cross_entropy_backward(
    grad_output: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Option<Tensor>,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    let (grad, target) = (beside_probabilities(x, grad_output)?, beside_probabilities(x, target)?);
    let least = Tensor::from(f64::from(1e-12_f32)).to(x.dtype());
    let grad = (grad * (x - target) / ((1 - x) * x).max(least)).rounded();
    Ok((weighted(grad, weight)? * reduction.share(x.numel())).like(x))
}

/// Autograd derives the backward from other operators.
#[aten]
fn binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
    #[default(1)] reduction: Reduction,
) -> Result<Tensor> {
    Promotion::Floats.apply(x.dtype())?;
    check_expands(&x.shape(), &target.shape())?;
    let mut likelihood = log_sigmoid_forward(x)[0];
    if let Some(pos_weight) = pos_weight {
        check_expands(&broadcast(&pos_weight.shape(), &target.shape())?, &x.shape())?;
        likelihood = likelihood * ((pos_weight - 1) * target + 1);
    }
    Promotion::Numbers.apply(target.dtype())?;
    let losses = stored_as((1 - target) * x - likelihood, target.dtype())?;
    Ok(reduction.apply(weighted(losses, weight)?.like(target)))
}
