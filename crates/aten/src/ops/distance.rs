//! Distances between all pairs of rows.

use primfuse_ir::Coordinate;

use super::matmul::{summed_products, transposed};
use super::prelude::*;
use super::vector_norm::{by_order, norm_over};
use crate::shape::broadcast;

/// With more rows than this, eager finds Euclidean distances by a matrix product.
const FEW_ROWS: i64 = 25;

/// Checks two batches of rows, and gives the shape of their distances.
fn distances_shape(x1: Tensor, x2: Tensor) -> Result<Vec<Size>> {
    ensure!(x1.rank() >= 2 && x2.rank() >= 2, Runtime, "cdist only supports at least 2D tensors");
    ensure!(
        x1.dtype().is_float() && x1.dtype() == x2.dtype(),
        Runtime,
        "x1 and x2 must be of one float dtype"
    );
    let (first, second) = (x1.rank() - 2, x2.rank() - 2);
    let alike = x1.size(first + 1).equals(x2.size(second + 1));
    ensure!(alike, Runtime, "x1 and x2 must have the same number of columns");
    let batch = broadcast(&x1.shape()[..first], &x2.shape()[..second])?;
    Ok([batch, vec![x1.size(first), x2.size(second)]].concat())
}

/// `[.., row of x1, row of x2, column]`.
fn differences(x1: Tensor, x2: Tensor) -> Tensor {
    x1.unsqueeze(x1.rank() - 1) - x2.unsqueeze(x2.rank() - 2)
}

fn check_order(p: Scalar) -> Result<()> {
    require(p.ge(0), || error!(Runtime, "p must not be negative"))
}

/// The norms along the last dim. Unlike elsewhere, the count of order 0 is NaN if an element is.
fn lengths(differences: Tensor, p: Scalar) -> Result<Tensor> {
    let (dtype, last) = (differences.dtype(), [differences.rank() - 1]);
    if differences.is_empty() {
        return Ok(differences.sum(&last).squeeze(&last));
    }
    ensure!(!dtype.is_half(), NotImplemented, "not implemented for {dtype}");
    let count = differences.abs().ceil().min(1).sum(&last);
    Ok(by_order(p, [(0.0, count)], norm_over(differences, p, &last)).squeeze(&last))
}

/// The gradient of `differences`, given their `lengths` and the gradient of those.
fn lengths_backward(grad: Tensor, differences: Tensor, p: Scalar, lengths: Tensor) -> Result<Tensor> {
    let dtype = differences.dtype();
    ensure!(!dtype.is_half(), NotImplemented, "not implemented for {dtype}");
    let [grad, lengths] = [grad, lengths].map(|each| each.unsqueeze(each.rank()));
    let (sign, magnitude) =
        (differences.gt(0).select(1, differences.lt(0).select(-1, differences)), differences.abs());
    let over = |divisor: Tensor| lengths.equal(0).select(0, grad / divisor);
    let cases = [
        (0.0, Tensor::full(0, dtype, &differences.shape())),
        (1.0, grad * sign),
        (2.0, differences * over(lengths)),
        (f64::INFINITY, grad * sign * (1 - (magnitude - lengths).abs().ceil().min(1))),
    ];
    Ok(by_order(
        p,
        cases,
        magnitude.equal(0).select(0, sign * magnitude.pow(p - 1) * over(lengths.pow(p - 1))),
    ))
}

/// `sqrt(|a|² + |b|² - 2 a·b)`. Autograd derives the backward from other operators.
#[aten]
fn _euclidean_dist(x1: Tensor, x2: Tensor) -> Result<Tensor> {
    distances_shape(x1, x2)?;
    let squares = |x: Tensor| x.square().sum(&[x.rank() - 1]);
    let products = summed_products(x1, transposed(x2), &[])?;
    Ok((products.fma(-2, squares(x1)) + transposed(squares(x2))).max(0).sqrt())
}

#[aten]
fn _cdist_forward(x1: Tensor, x2: Tensor, p: Scalar, compute_mode: Option<i64>) -> Result<Tensor> {
    let shape = distances_shape(x1, x2)?;
    check_order(p)?;
    let by_product = match compute_mode.unwrap_or(0) {
        0 => p.known() == Some(2.0) && shape[shape.len() - 2..].iter().any(|rows| rows.exceeds(FEW_ROWS)),
        1 => p.known() == Some(2.0),
        2 => false,
        other => bail!(Runtime, "compute_mode must be 0, 1 or 2, not {other}"),
    };
    if by_product {
        return _euclidean_dist(x1, x2);
    }
    // Eager's maximum passes over NaN here.
    let differences = differences(x1, x2);
    lengths(by_order(p, [(f64::INFINITY, differences.is_nan().select(0, differences))], differences), p)
}

/// The gradient of `x1`, not yet summed over the dims that it is broadcast along.
#[aten]
fn _cdist_backward(grad_output: Tensor, x1: Tensor, x2: Tensor, p: Scalar, cdist: Tensor) -> Result<Tensor> {
    let (shape, differences) = (distances_shape(x1, x2)?, differences(x1, x2));
    if differences.is_empty() {
        return Ok(Tensor::full(0, x1.dtype(), &x1.shape()).like(x1));
    }
    grad_output.check_like("grad_output", x1.dtype(), &shape)?;
    cdist.check_like("cdist", x1.dtype(), &shape)?;
    let others = [shape.len() - 1];
    Ok(lengths_backward(grad_output, differences, p, cdist)?.sum(&others).squeeze(&others))
}

/// Checks a matrix, and counts the pairs of its rows.
fn pair_count(x: Tensor) -> Result<Size> {
    ensure!(x.rank() == 2, Runtime, "pdist only supports 2D tensors");
    ensure!(x.layout().is_contiguous(), Runtime, "pdist requires contiguous input");
    Promotion::Floats.apply(x.dtype())?;
    Ok((x.size(0) * (x.size(0) - 1)).floor_div(2))
}

/// Where the pair of rows `first < second` comes among all pairs, less `second`.
fn pair_base(first: Tensor, rows: &Size) -> Tensor {
    ((first * (Tensor::from(&(rows * 2 - 3)) - first)) >> 1) - 1
}

#[aten]
fn _pdist_forward(x: Tensor, #[default(2)] p: Scalar) -> Result<Tensor> {
    let (count, rows) = (pair_count(x)?, x.size(0));
    if count.equals(0) || x.is_empty() {
        return Ok(Tensor::full(0, x.dtype(), &[count]));
    }
    // With the rows in a circle, each pair is a row and one of the half circle that follows it.
    let (half, columns) = (rows.floor_div(2), x.size(1));
    let circle = Tensor::concat(&[x, x.slice(0, 0, &half, 1)], 0);
    let following = circle.reshape(&[circle.numel()]).map_value(|flat| {
        let strides = [columns.clone(), columns.clone(), Size::ONE];
        flat.strided(&[rows.clone(), half.clone(), columns.clone()], &strides, columns.clone())
    });
    let distances = lengths(x.unsqueeze(1) - following, p)?.reshape(&[&rows * &half]);

    // Counted from the end, the pairs of each first row start at a triangular number.
    let index = index_dtype(&(&rows * &rows));
    let pair = Tensor::iota(index, count.clone());
    let later = (Tensor::from(&(&count - 1)) - pair).to(DType::F64);
    let first = Tensor::from(&(&rows - 2)) - (later.fma(2, 0.25).sqrt() - 0.5).to(index);
    let second = pair - pair_base(first, &rows);
    let gap = second - first;
    let place = gap.le(&half).select(first * &half + gap, second * &half + &rows - gap) - 1;
    Ok(distances.gather(&[Coordinate::Operand(1)], &[place]))
}

#[aten]
fn _pdist_backward(grad_output: Tensor, x: Tensor, p: Scalar, pdist: Tensor) -> Result<Tensor> {
    let (count, rows) = ([pair_count(x)?], x.size(0));
    grad_output.check_like("grad_output", x.dtype(), &count)?;
    pdist.check_like("pdist", x.dtype(), &count)?;
    if count[0].equals(0) || x.is_empty() {
        return Ok(Tensor::full(0, x.dtype(), &x.shape()));
    }
    let index = index_dtype(&(&rows * &rows));
    let [own, other] = [0, 1].map(|dim| Tensor::iota(index, rows.clone()).along(dim, 2));
    let pair = pair_base(own.min(other), &rows) + own.max(other);
    let [grad, lengths] = [grad_output, pdist].map(|each| each.gather(&[Coordinate::Operand(1)], &[pair]));
    let terms = lengths_backward(grad, differences(x, x), p, lengths)?;
    Ok(own.equal(other).unsqueeze(2).select(0, terms).sum(&[1]).squeeze(&[1]))
}
