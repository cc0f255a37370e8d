//! The p-norms of vectors, and operators that rescale by them.

use primfuse_ir::Coordinate;

use super::index::{Places, wrapped};
use super::prelude::*;
use super::reduce::{finish, reduced};

/// The case for this order, or else `general`. Only one is left where the order is known.
pub fn by_order<const N: usize>(order: Scalar, cases: [(f64, Tensor); N], general: Tensor) -> Tensor {
    cases.into_iter().fold(general, |other, (own, case)| order.equal(own).select(case, other))
}

/// The unrounded norm over the sorted `dims`, which are kept.
pub fn norm_over(x: Tensor, order: Scalar, dims: &[usize]) -> Tensor {
    let magnitude = x.abs();
    let unless_single = |norm: Tensor| if x.count(dims).equals(1) { magnitude } else { norm };
    let cases = [
        (0.0, magnitude.not_equal(0).to(x.dtype()).sum(dims)),
        (1.0, magnitude.sum(dims)),
        (2.0, unless_single(x.square().sum(dims).sqrt())),
        (f64::INFINITY, magnitude.amax(dims)),
        (f64::NEG_INFINITY, magnitude.amin(dims)),
    ];
    by_order(order, cases, unless_single(magnitude.pow(order).sum(dims).pow(1.0 / order)))
}

fn checked_norm(x: Tensor, order: Scalar, dims: &[usize]) -> Result<Tensor> {
    Promotion::Floats.apply(x.dtype())?;
    let has_identity = order.ge(0) & order.lt(f64::INFINITY);
    require(has_identity | x.count(dims).exceeds(0), || {
        error!(Runtime, "an empty dim has no norm of this order")
    })?;
    Ok(norm_over(x, order, dims))
}

#[aten]
fn linalg_vector_norm(
    x: Tensor,
    #[default(2)] ord: Scalar,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let dtype = dtype.unwrap_or(Promotion::Floats.apply(x.dtype())?);
    let widens = dtype == x.dtype() || (dtype.is_float() && dtype.bytes() > x.dtype().bytes());
    ensure!(widens, Runtime, "dtype must be a float that holds all of {}", x.dtype());
    let dims = reduced(x, dim)?;
    Ok(finish(checked_norm(x.to(dtype), ord, &dims)?, &dims, keepdim))
}

#[aten(_foreach_norm.Scalar)]
fn foreach_norm(x: Vec<Tensor>, #[default(2)] ord: Scalar, dtype: Option<DType>) -> Result<Vec<Tensor>> {
    ensure!(!x.is_empty(), Runtime, "a list must have at least one tensor");
    x.into_iter().map(|each| linalg_vector_norm(each, ord, None, false, dtype)).collect()
}

#[aten(norm.Scalar, norm.ScalarOpt_dtype, norm.ScalarOpt_dim, norm.ScalarOpt_dim_dtype)]
fn norm(
    x: Tensor,
    #[default(2)] p: Option<Scalar>,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    linalg_vector_norm(x, p.unwrap_or(Scalar::of(2.into())), dim, keepdim, dtype)
}

#[aten(promote = Floats)]
fn dist(x: Tensor, other: Tensor, #[default(2)] p: Scalar) -> Result<Tensor> {
    crate::shape::broadcast(&x.shape(), &other.shape())?;
    linalg_vector_norm((x - other).rounded(), p, None, false, None)
}

fn all_but(dim: usize, x: Tensor) -> Vec<usize> {
    (0..x.rank()).filter(|&other| other != dim).collect()
}

/// What takes a norm down to the limit, if it is above.
fn shrinkage(norm: Tensor, limit: Scalar) -> Tensor {
    norm.gt(limit).select(limit / (norm + 1e-7), 1)
}

#[aten(renorm, renorm_)]
fn renorm(x: Tensor, p: Scalar, dim: i64, maxnorm: Scalar) -> Result<Tensor> {
    require(p.gt(0), || error!(Runtime, "renorm: non-positive-norm not supported"))?;
    require(maxnorm.ge(0), || error!(Runtime, "renorm: expected maxnorm to be >= 0"))?;
    ensure!(x.rank() > 1, Runtime, "renorm: input needs at least 2 dimensions");
    Ok(x * shrinkage(checked_norm(x, p, &all_but(x.dim(dim)?, x))?, maxnorm).rounded())
}

/// A row that is named twice is written twice, with the same elements.
#[aten(embedding_renorm, embedding_renorm_)]
fn embedding_renorm(x: Tensor, indices: Tensor, max_norm: Scalar, norm_type: Scalar) -> Result<Tensor> {
    ensure!(x.rank() == 2, Runtime, "the weight must have 2 dims");
    ensure!(matches!(indices.dtype(), DType::I32 | DType::I64), Runtime, "indices must be int32 or int64");
    let places = Places {
        shape: vec![indices.numel(), x.size(1)],
        coordinates: vec![Coordinate::Operand(1), Coordinate::Dim(1)],
        indices: vec![wrapped(indices, &x.size(0))?.reshape(&[indices.numel(), Size::ONE])],
    };
    let rows = places.read(x);
    let norms = checked_norm(rows, norm_type, &[1])?.rounded();
    Ok(places.write(x, rows * shrinkage(norms, max_norm).rounded(), None).like(x))
}

/// The dims that a weight's norms cover, and its lengths `g` standing along the one that is left.
fn check_weight_norm(v: Tensor, g: Tensor, dim: i64) -> Result<(Vec<usize>, Tensor)> {
    Promotion::Floats.apply(v.dtype())?;
    ensure!(
        v.rank() > 0 && [0, v.rank() as i64 - 1].contains(&dim),
        Runtime,
        "dim must be the first or the last"
    );
    let dim = dim as usize;
    let fits = g.dtype() == v.dtype() && g.numel().equals(v.size(dim));
    ensure!(fits, Runtime, "g must have v's dtype, and an element for each index of dim {dim}");
    Ok((all_but(dim, v), g.along(dim, v.rank())))
}

/// `v` with the norms `g`, and the norms that it had.
#[aten]
fn _weight_norm_interface(v: Tensor, g: Tensor, #[default(0)] dim: i64) -> Result<[Tensor; 2]> {
    let (dims, lengths) = check_weight_norm(v, g, dim)?;
    let norms = v.square().sum(&dims).sqrt();
    Ok([v * (lengths / norms), norms.to(computed(v.dtype())).reshape(&g.shape()).like(g)])
}

#[aten]
fn _weight_norm_interface_backward(
    grad_w: Tensor,
    saved_v: Tensor,
    saved_g: Tensor,
    saved_norms: Tensor,
    dim: i64,
) -> Result<[Tensor; 2]> {
    let (dims, lengths) = check_weight_norm(saved_v, saved_g, dim)?;
    grad_w.check_like("grad_w", saved_v.dtype(), &saved_v.shape())?;
    ensure!(
        saved_norms.numel().equals(saved_g.numel()),
        Runtime,
        "there must be a norm for each element of g"
    );
    let norms = saved_norms.reshape(&lengths.shape());
    let grad_g = (grad_w * saved_v).sum(&dims) / norms;
    let grad_v = saved_v.fma(-grad_g / norms, grad_w) * (lengths / norms);
    Ok([grad_v, grad_g.reshape(&saved_g.shape())].map(|grad| grad.to(saved_v.dtype())))
}
