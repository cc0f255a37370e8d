//! Products of matrices and vectors.

use super::activation::{gelu, relu};
use super::prelude::*;
use crate::promotion::can_cast;
use crate::shape::{broadcast, wrap_dims};

/// Swaps the last two dims.
pub fn transposed(x: Tensor) -> Tensor {
    let mut order: Vec<usize> = (0..x.rank()).collect();
    order.swap(x.rank() - 2, x.rank() - 1);
    x.permute(&order)
}

/// The unrounded sum of `a * b` over the sorted `dims`, which the result lacks. The factors broadcast.
pub fn contract(a: Tensor, b: Tensor, dims: &[usize]) -> Result<Tensor> {
    let (dtype, shape) = (a.dtype(), broadcast(&a.shape(), &b.shape())?);
    let [a, b] = [a, b].map(|factor| factor.rounded().to(computed(dtype)).expand(&shape));
    Ok(if dtype.is_float() && !dims.is_empty() && !a.is_empty() {
        Tensor::from(a.value().dot(b.value(), dims)).to_unrounded(dtype)
    } else {
        (a * b).sum(dims).squeeze(dims).to(dtype)
    })
}

/// `[.., M, K]` times `[.., K, N]`, unrounded, and summed over the sorted dims `batches` too.
pub fn summed_products(a: Tensor, b: Tensor, batches: &[usize]) -> Result<Tensor> {
    let (inner, other) = (a.size(a.rank() - 1), b.size(b.rank() - 2));
    ensure!(
        inner.equals(&other),
        Runtime,
        "rows of {} elements cannot be multiplied with columns of {}",
        inner.hint(),
        other.hint()
    );
    ensure!(a.dtype() == b.dtype(), Runtime, "the factors must have the same dtype");
    if !a.is_empty() && !b.is_empty() {
        Promotion::Numbers.apply(a.dtype())?;
    }
    let dims = [batches, &[a.rank().max(b.rank())]].concat();
    contract(a.unsqueeze(a.rank() - 1), transposed(b).unsqueeze(b.rank() - 2), &dims)
}

/// The result is unrounded, so that a bias can be added first.
#[aten]
pub fn matmul(x: Tensor, other: Tensor) -> Result<Tensor> {
    match (x.rank(), other.rank()) {
        (0, _) | (_, 0) => bail!(Runtime, "both factors need at least one dim"),
        (_, 1) => matmul(x, other.unsqueeze(1)).map(|column| column.squeeze(&[column.rank() - 1])),
        (1, _) => matmul(x.unsqueeze(0), other).map(|row| row.squeeze(&[row.rank() - 2])),
        _ => summed_products(x, other, &[]),
    }
}

fn check_ranks(factors: [Tensor; 2], ranks: [usize; 2]) -> Result<()> {
    let [first, second] = ranks;
    ensure!(factors.map(Tensor::rank) == ranks, Runtime, "the factors must be {first}-d and {second}-d");
    Ok(())
}

fn check_batches(a: Tensor, b: Tensor) -> Result<()> {
    check_ranks([a, b], [3, 3])?;
    ensure!(a.size(0).equals(b.size(0)), Runtime, "the batches must have the same length");
    Ok(())
}

#[aten]
fn mm(x: Tensor, mat2: Tensor) -> Result<Tensor> {
    check_ranks([x, mat2], [2, 2])?;
    matmul(x, mat2)
}

#[aten]
fn bmm(x: Tensor, mat2: Tensor) -> Result<Tensor> {
    check_batches(x, mat2)?;
    matmul(x, mat2)
}

#[aten]
fn mv(x: Tensor, vec: Tensor) -> Result<Tensor> {
    check_ranks([x, vec], [2, 1])?;
    matmul(x, vec)
}

#[aten]
fn dot(x: Tensor, tensor: Tensor) -> Result<Tensor> {
    check_ranks([x, tensor], [1, 1])?;
    let product = matmul(x, tensor)?;
    Promotion::Numbers.apply(x.dtype())?;
    Ok(product)
}

#[aten]
fn vdot(x: Tensor, other: Tensor) -> Result<Tensor> {
    dot(x, other)
}

#[aten]
fn _int_mm(x: Tensor, mat2: Tensor) -> Result<Tensor> {
    ensure!(
        matches!((x.dtype(), mat2.dtype()), (DType::I8 | DType::U8, DType::I8)),
        Runtime,
        "the first factor must be int8 or uint8, and the second int8"
    );
    mm(x.to(DType::I32), mat2.to(DType::I32))
}

/// `beta * x + alpha * product`, where `factor` is the product's first.
///
/// As in BLAS, a term with a zero coefficient is left out, NaN and all. Eager's own loops for 16-bit floats
/// do that for `beta` only.
fn accumulated(x: Tensor, product: Tensor, factor: Tensor, beta: Scalar, alpha: Scalar) -> Result<Tensor> {
    let (dtype, shape) = (product.dtype(), product.shape());
    ensure!(x.dtype() == dtype, Runtime, "the addend must have the factors' dtype");
    check_expands(&x.shape(), &shape)?;
    let (beta, alpha) = (beta.cast(computed(dtype))?, alpha.cast(computed(dtype))?);
    let (x, product) = (x.to(computed(dtype)), product.to(computed(dtype)));
    let addend = beta.equal(0).select(0, x * beta);
    let sum = beta.equal(0).select(product * alpha, product.fma(alpha, addend));
    let sum = match () {
        _ if factor.is_empty() => addend,
        _ if dtype.is_half() => sum,
        _ => alpha.equal(0).select(addend, sum),
    };
    Ok(sum.expand(&shape).to_unrounded(dtype))
}

#[aten(addmm, addmm_)]
fn addmm(
    x: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    #[default(1)] beta: Scalar,
    #[default(1)] alpha: Scalar,
) -> Result<Tensor> {
    accumulated(x, mm(mat1, mat2)?, mat1, beta, alpha)
}

#[aten]
fn _addmm_activation(
    x: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    #[default(1)] beta: Scalar,
    #[default(1)] alpha: Scalar,
    #[default(false)] use_gelu: bool,
) -> Result<Tensor> {
    activated(addmm(x, mat1, mat2, beta, alpha)?, use_gelu)
}

/// The activation of a fused layer: GELU or ReLU.
pub fn activated(x: Tensor, use_gelu: bool) -> Result<Tensor> {
    if use_gelu {
        Promotion::Floats.apply(x.dtype())?;
        gelu(x.rounded(), "none".into())
    } else {
        Ok(relu(x.rounded()))
    }
}

#[aten(addmv, addmv_)]
fn addmv(
    x: Tensor,
    mat: Tensor,
    vec: Tensor,
    #[default(1)] beta: Scalar,
    #[default(1)] alpha: Scalar,
) -> Result<Tensor> {
    accumulated(x, mv(mat, vec)?, mat, beta, alpha)
}

#[aten(baddbmm, baddbmm_)]
fn baddbmm(
    x: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    #[default(1)] beta: Scalar,
    #[default(1)] alpha: Scalar,
) -> Result<Tensor> {
    accumulated(x, bmm(batch1, batch2)?, batch1, beta, alpha)
}

#[aten]
fn addbmm(
    x: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    #[default(1)] beta: Scalar,
    #[default(1)] alpha: Scalar,
) -> Result<Tensor> {
    check_batches(batch1, batch2)?;
    accumulated(x, summed_products(batch1, batch2, &[0])?, batch1, beta, alpha)
}

#[aten(addr, addr_, promote = Any)]
fn addr(
    x: Tensor,
    vec1: Tensor,
    vec2: Tensor,
    #[default(1)] beta: Scalar,
    #[default(1)] alpha: Scalar,
) -> Result<Tensor> {
    check_ranks([vec1, vec2], [1, 1])?;
    let (dtype, shape) = (x.dtype(), [vec1.size(0), vec2.size(0)]);
    check_expands(&x.shape(), &shape)?;
    for coefficient in [beta, alpha] {
        let own = coefficient.dtype();
        let fits = if own == DType::Bool { dtype == own } else { dtype.is_float() || !own.is_float() };
        ensure!(fits, Runtime, "a coefficient of type {own} does not fit a result of type {dtype}");
    }
    let (beta, alpha, column) = (beta.cast(dtype)?, alpha.cast(dtype)?, vec1.unsqueeze(1));
    let outer = ((alpha * column).rounded() * vec2).rounded();
    Ok(beta.equal(0).select(outer, (beta * x).rounded() + outer).like_result_of(&[x, column, vec2]))
}

#[aten]
fn linalg_cross(x: Tensor, other: Tensor, #[default(-1)] dim: i64) -> Result<Tensor> {
    ensure!(x.rank() == other.rank(), Runtime, "the factors must have the same number of dims");
    ensure!(x.rank() > 0, Index, "a 0-d tensor has no dims");
    let dim = x.dim(dim)?;
    ensure!(x.size(dim).equals(3) && other.size(dim).equals(3), Runtime, "dim {dim} must have length 3");
    broadcast(&x.shape(), &other.shape())?;
    ensure!(x.dtype() == other.dtype(), Runtime, "the factors must have the same dtype");
    Promotion::Numbers.apply(x.dtype())?;
    let term = |a: i64, b: i64| (x.slice(dim, a, 1, 1) * other.slice(dim, b, 1, 1)).rounded();
    Ok(Tensor::concat(&[[1, 2], [2, 0], [0, 1]].map(|[a, b]| term(a, b) - term(b, a)), dim))
}

#[aten]
pub fn linear(input: Tensor, weight: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    ensure!(weight.rank() <= 2, Runtime, "the weight must have at most 2 dims");
    let product = matmul(input, if weight.rank() == 2 { transposed(weight) } else { weight })?;
    let Some(bias) = bias else { return Ok(product) };
    // Eager calls addmm where it can, which is strict about the dtype, and otherwise adds in place.
    let flattens = input.layout().is_contiguous() && (input.rank() == 3 || bias.rank() == 1);
    let strict = input.rank() == 2 || (flattens && weight.rank() == 2);
    let fits = if strict { bias.dtype() == input.dtype() } else { can_cast(bias.dtype(), input.dtype()) };
    ensure!(fits, Runtime, "the bias must have the input's dtype");
    check_expands(&bias.shape(), &product.shape())?;
    Ok((product + bias).to(input.dtype()))
}

/// The sum over `sumdim` of a product of three, each with new dims at its `expand`. `nn.Bilinear` arrives so.
#[aten]
fn _trilinear(
    i1: Tensor,
    i2: Tensor,
    i3: Tensor,
    expand1: Vec<i64>,
    expand2: Vec<i64>,
    expand3: Vec<i64>,
    sumdim: Vec<i64>,
    #[default(1)] _unroll_dim: i64,
) -> Result<Tensor> {
    ensure!(
        i1.dtype() == i2.dtype() && i1.dtype() == i3.dtype(),
        Runtime,
        "the factors must have the same dtype"
    );
    let rank = i1.rank() + expand1.len();
    let sorted = |dims: &[i64]| {
        wrap_dims(dims, rank).map(|dims| (0..rank).filter(|dim| dims.contains(dim)).collect::<Vec<_>>())
    };
    let aligned = |x: Tensor, new: &[i64]| {
        ensure!(x.rank() + new.len() == rank, Runtime, "each factor must expand to {rank} dims");
        Ok(sorted(new)?.into_iter().fold(x.to(computed(x.dtype())), Tensor::unsqueeze))
    };
    let (summed, lacking) = (sorted(&sumdim)?, sorted(&expand3)?);
    let early: Vec<usize> = summed.iter().copied().filter(|dim| lacking.contains(dim)).collect();
    let pair = contract(aligned(i1, &expand1)?, aligned(i2, &expand2)?, &early)?;
    contract(early.into_iter().fold(pair, Tensor::unsqueeze), aligned(i3, &expand3)?, &summed)
        .map(|total| total.to(i1.dtype()))
}
