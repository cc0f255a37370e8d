//! Products and norms of vectors and matrices.

use super::prelude::*;
use crate::shape::{inserted, wrap_dims};

#[aten]
fn outer(x: Tensor, vec2: Tensor) -> Result<Tensor> {
    ensure!(x.rank() == 1 && vec2.rank() == 1, Runtime, "the factors must be 1-d");
    Ok(call!(mul.Tensor(call!(unsqueeze(x, 1)), vec2)))
}

#[aten]
fn inner(x: Tensor, other: Tensor) -> Result<Tensor> {
    if x.rank() == 0 || other.rank() == 0 {
        return Ok(call!(mul.Tensor(x, other)));
    }
    let fits = x.size(x.rank() - 1).equals(other.size(other.rank() - 1));
    ensure!(fits, Runtime, "the last dims must have one size");
    tensordot(x, other, vec![-1], vec![-1])
}

#[aten]
fn tensordot(x: Tensor, other: Tensor, dims_self: Vec<i64>, dims_other: Vec<i64>) -> Result<Tensor> {
    ensure!(dims_self.len() == dims_other.len(), Runtime, "both lists of dims must have one length");
    // A sum over every dim is no matrix product in eager.
    let is_product = dims_self.len() < x.rank().max(other.rank());
    let [x, other] = [x, other].map(|own| if is_product { crate::autocast::lowered(own) } else { own });
    ensure!(x.dtype() == other.dtype(), Runtime, "the factors must have the same dtype");
    let summed = [wrap_dims(&dims_self, x.rank())?, wrap_dims(&dims_other, other.rank())?];
    let kept = [x.rank(), other.rank()];
    let kept: [Vec<usize>; 2] = [0, 1].map(|n| (0..kept[n]).filter(|dim| !summed[n].contains(dim)).collect());
    // Both become `[kept of the first, kept of the second, summed]`.
    let (before, after) = (kept[0].len(), kept[1].len());
    let first =
        (0..after).fold(x.permute(&[&kept[0][..], &summed[0]].concat()), |own, _| own.unsqueeze(before));
    let second = other.permute(&[&kept[1][..], &summed[1]].concat());
    ensure!(summed[0].len() == summed[1].len(), Index, "a 0-d tensor has no dims");
    crate::ops::matmul::contract(first, second, &(before + after..first.rank()).collect::<Vec<_>>())
}

#[aten]
fn kron(x: Tensor, other: Tensor) -> Result<Tensor> {
    let rank = x.rank().max(other.rank());
    let [first, second] = [x, other].map(|own| [vec![Size::ONE; rank - own.rank()], own.shape()].concat());
    let spread = |shape: &[Size], side| {
        shape.iter().flat_map(|size| inserted(&[Size::ONE], side, size)).collect::<Vec<_>>()
    };
    let product = call!(mul.Tensor(x.reshape(&spread(&first, 0)), other.reshape(&spread(&second, 1))));
    Ok(product.reshape(&first.iter().zip(&second).map(|(a, b)| a * b).collect::<Vec<_>>()))
}

#[aten]
fn cross(x: Tensor, other: Tensor, dim: Option<i64>) -> Result<Tensor> {
    let first_triple = || x.shape().iter().position(|size| size.equals(3)).map(|dim| dim as i64);
    let Some(dim) = dim.or_else(first_triple) else { bail!(Runtime, "no dim has length 3") };
    Ok(call!(linalg_cross(x, other; dim = dim)))
}

#[aten]
fn linalg_vecdot(r#x: Tensor, y: Tensor, #[default(-1)] dim: i64) -> Result<Tensor> {
    ensure!(
        r#x.dtype().is_float() && r#x.dtype() == y.dtype(),
        Runtime,
        "the factors must have one float dtype"
    );
    if r#x.rank() == 1 && y.rank() == 1 {
        return Ok(call!(dot(r#x, y)));
    }
    Ok(call!(sum.dim_IntList(call!(mul.Tensor(r#x, y)), [dim])))
}

/// Multiplies in the order that takes the fewest operations.
#[aten]
fn linalg_multi_dot(tensors: Vec<Tensor>) -> Result<Tensor> {
    let count = tensors.len();
    ensure!(count >= 2, Runtime, "there must be at least 2 tensors");
    crate::limits::check_rank(count)?;
    let is_end = |number| number == 0 || number == count - 1;
    let fits = tensors.iter().enumerate().all(|(n, own)| own.rank() == 2 || own.rank() == 1 && is_end(n));
    ensure!(fits, Runtime, "the tensors must be matrices, but the first and the last may be vectors");
    let side = |own: &Tensor, dim| if own.rank() == 2 { own.size(dim).hint() as f64 } else { 1.0 };
    let sides: Vec<f64> = [side(&tensors[0], 0)]
        .into_iter()
        .chain(tensors[1..].iter().map(|own| own.size(0).hint() as f64))
        .chain([side(&tensors[count - 1], 1)])
        .collect();
    // For each run of factors, its cost and the start of its second part.
    let mut best = vec![vec![(0.0, 0); count]; count];
    for (first, last) in (1..count).flat_map(|span| (0..count - span).map(move |first| (first, first + span)))
    {
        let cost = |cut: usize| {
            best[first][cut - 1].0 + best[cut][last].0 + sides[first] * sides[cut] * sides[last + 1]
        };
        let cheapest = (first + 1..=last).map(|cut| (cost(cut), cut)).min_by(|a, b| a.0.total_cmp(&b.0));
        best[first][last] = cheapest.unwrap_or_default();
    }
    fn product(tensors: &[Tensor], best: &[Vec<(f64, usize)>], first: usize, last: usize) -> Result<Tensor> {
        if first == last {
            return Ok(tensors[first]);
        }
        let cut = best[first][last].1;
        Ok(call!(matmul(product(tensors, best, first, cut - 1)?, product(tensors, best, cut, last)?)))
    }
    product(&tensors, &best, 0, count - 1)
}

#[aten(linalg_matrix_power, matrix_power)]
fn matrix_power(x: Tensor, n: i64) -> Result<Tensor> {
    let is_square = x.rank() >= 2 && x.size(x.rank() - 1).equals(x.size(x.rank() - 2));
    ensure!(is_square, Runtime, "the input must be a batch of square matrices");
    ensure!(n >= 0, Unsupported, "primfuse does not invert matrices");
    Ok(match n {
        0 => call!(eye(x.size(x.rank() - 1); dtype = x.dtype())).expand(&x.shape()),
        1 => x,
        _ => {
            let squares = matrix_power(call!(matmul(x, x)), n / 2)?;
            if n % 2 == 0 { squares } else { call!(matmul(x, squares)) }
        }
    })
}

#[aten]
#[allow(non_snake_case, reason = "the name is PyTorch's")]
fn linalg_vander(r#x: Tensor, N: Option<Size>) -> Result<Tensor> {
    ensure!(
        !r#x.dtype().is_half() && r#x.dtype() != DType::Bool,
        Runtime,
        "not implemented for {}",
        r#x.dtype()
    );
    let rows = super::shape::at_least(1, r#x)?;
    let count = N.unwrap_or_else(|| rows.size(rows.rank() - 1));
    ensure!(count.exceeds(1), Runtime, "N must be greater than 1");
    let powers = call!(cumprod(
        rows.unsqueeze(rows.rank()).expand(&inserted(&rows.shape(), rows.rank(), count - 1)),
        -1
    ));
    Ok(call!(constant_pad_nd(powers, [1, 0], 1)))
}

#[aten]
fn linalg_matrix_norm(
    x: Tensor,
    ord: Scalar,
    #[default([-2, -1])] dim: [i64; 2],
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let [rows, columns] = matrix_dims(x, dim)?;
    let ord = ord.known().ok_or_else(|| error!(Unsupported, "ord must be known when compiling"))?;
    ensure!(ord.abs() != 2.0, Unsupported, "primfuse has no singular values");
    ensure!(ord.abs() == 1.0 || ord.is_infinite(), Runtime, "there is no matrix norm of order {ord}");
    let [summed, other] = if ord.is_infinite() { [columns, rows] } else { [rows, columns] };
    let sums = call!(linalg_vector_norm(x, 1, [summed], true; dtype = dtype));
    let extreme = match ord > 0.0 {
        true if sums.size(other).equals(0) => sums.sum(&[other]),
        true => call!(amax(sums, [other], true)),
        false => call!(amin(sums, [other], true)),
    };
    Ok(if keepdim { extreme } else { extreme.squeeze(&[rows, columns]) })
}

#[aten(linalg_matrix_norm.str_ord)]
fn named_matrix_norm(
    x: Tensor,
    #[default("fro")] ord: String,
    #[default([-2, -1])] dim: [i64; 2],
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    matrix_dims(x, dim)?;
    ensure!(ord != "nuc", Unsupported, "primfuse has no singular values");
    ensure!(ord == "fro", Runtime, "there is no matrix norm {ord:?}");
    Ok(call!(linalg_vector_norm(x, 2, dim, keepdim; dtype = dtype)))
}

fn matrix_dims(x: Tensor, dims: [i64; 2]) -> Result<[usize; 2]> {
    ensure!(x.rank() >= 2 && x.dtype().is_float(), Runtime, "the input must be floats, with at least 2 dims");
    wrap_dims(&dims, x.rank()).map(|dims| [dims[0], dims[1]])
}

/// The two dims of a matrix norm, or none for a vector norm.
fn norm_dims(x: Tensor, dim: &Option<Vec<i64>>) -> Result<Option<[i64; 2]>> {
    let dims = dim.clone().unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(matches!(dims.len(), 1 | 2), Runtime, "a norm with an order goes over 1 or 2 dims");
    Ok(dims.try_into().ok())
}

#[aten]
fn linalg_norm(
    x: Tensor,
    ord: Option<Scalar>,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let dims = if ord.is_some() || dim.is_some() { norm_dims(x, &dim)? } else { None };
    match (ord, dims) {
        (Some(ord), Some(dims)) => linalg_matrix_norm(x, ord, dims, keepdim, dtype),
        _ => {
            Ok(call!(linalg_vector_norm(x, ord.unwrap_or(Scalar::of(2.into())), dim, keepdim; dtype = dtype)))
        }
    }
}

#[aten(linalg_norm.ord_str)]
fn named_norm(
    x: Tensor,
    ord: String,
    dim: Option<Vec<i64>>,
    #[default(false)] keepdim: bool,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let Some(dims) = norm_dims(x, &dim)? else { bail!(Runtime, "the norm {ord:?} goes over 2 dims") };
    named_matrix_norm(x, ord, dims, keepdim, dtype)
}
