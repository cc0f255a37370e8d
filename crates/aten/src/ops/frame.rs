//! `Tensor.unfold`: the windows along one dim, as a view.

use primfuse_ir::Window;

use super::prelude::*;
use super::view::zeros_for;
use crate::shape::replaced;

/// The wrapped dim and the number of windows. A 0-d tensor counts as a vector.
fn count_windows(x: Tensor, dim: i64, size: i64, step: i64) -> Result<(usize, Size)> {
    let dim = x.dim(dim)?;
    let extent = if x.rank() == 0 { Size::ONE } else { x.size(dim) };
    ensure!(size >= 0 && !extent.less(size), Runtime, "the size must be from 0 to {}", extent.hint());
    ensure!(step > 0, Runtime, "the step must be positive");
    Ok((dim, (extent - size).floor_div(step) + 1))
}

#[aten(aliases)]
fn unfold(x: Tensor, dimension: i64, size: i64, step: i64) -> Result<Tensor> {
    let ((dim, count), Layout { shape, strides, offset }) =
        (count_windows(x, dimension, size, step)?, x.layout());
    if x.rank() == 0 {
        return Ok(x.view(x.unsqueeze(0).slice(0, 0, size, 1), vec![Size::ONE], offset));
    }
    let windows = match size {
        0 => Tensor::full(0, x.dtype(), &[replaced(&shape, dim, count), vec![Size::ZERO]].concat()),
        _ => x.map_value(|value| value.windows(&[Window { dim, step, dilation: 1 }], &[size.into()])),
    };
    Ok(x.view(
        windows,
        [replaced(&strides, dim, &strides[dim] * step), vec![strides[dim].clone()]].concat(),
        offset,
    ))
}

/// Crops `dim` or pads it with zeros.
fn with_length(x: Tensor, dim: usize, length: Size) -> Tensor {
    let none = vec![Size::ZERO; x.rank()];
    if length.exceeds(x.size(dim)) {
        x.padded(&none, &replaced(&none, dim, length - x.size(dim)), 0.into())
    } else {
        x.slice(dim, 0, length, 1)
    }
}

/// Replaces `dim` and the next by one, of the sums over the elements whose two coordinates add up to its own.
fn antidiagonal_sums(x: Tensor, dim: usize) -> Tensor {
    // Summing along the shorter dim keeps the padding smaller than twice the tensor.
    let x = if x.size(dim).exceeds(x.size(dim + 1)) { x.move_dim(dim + 1, dim) } else { x };
    let (terms, rank) = (x.size(dim), x.rank());
    if terms.equals(1) {
        return x.squeeze(&[dim]);
    }
    let border = replaced(&vec![Size::ZERO; rank], dim + 1, &terms - 1);
    let window = Window { dim: dim + 1, step: 1, dilation: 1 };
    let shifts = x
        .padded(&border, &border, 0.into())
        .map_value(|value| value.windows(&[window], std::slice::from_ref(&terms)));
    let shift = Tensor::iota(DType::I64, terms).reversed(0).along(dim, rank + 1);
    shifts
        .take_along(rank, shift.expand(&replaced(&shifts.shape(), rank, 1)))
        .sum(&[dim])
        .squeeze(&[dim, rank])
}

/// Cuts each window into pieces of one step. Piece `p` of window `w` belongs at step `w + p`.
#[aten]
fn unfold_backward(
    grad_in: Tensor,
    input_sizes: Vec<Size>,
    dim: i64,
    size: i64,
    step: i64,
) -> Result<Tensor> {
    ensure!(step > 0, Value, "the step must be positive");
    let zeros = zeros_for(grad_in, &input_sizes)?;
    let shape = unfold(zeros, dim, size, step)?.shape();
    ensure!(
        same_sizes(&grad_in.shape(), &shape),
        Runtime,
        "grad_in must have the windows' size {:?}",
        hints(&shape)
    );
    if grad_in.is_empty() {
        return Ok(zeros);
    }
    if zeros.rank() == 0 {
        return Ok(grad_in.reshape(&[]));
    }
    let dim = zeros.dim(dim)?;
    let step = if shape[dim].equals(1) { size } else { step };
    let (before, after, pieces) =
        (&input_sizes[..dim], &input_sizes[dim + 1..], Size::from(size).ceil_div(step));
    let windows = with_length(grad_in.move_dim(zeros.rank(), dim + 1), dim + 1, &pieces * step);
    let sums = antidiagonal_sums(
        windows.reshape(&[before, &[shape[dim].clone(), pieces, step.into()], after].concat()),
        dim,
    );
    let covered = sums.reshape(&replaced(&input_sizes, dim, sums.size(dim) * step));
    Ok(with_length(covered, dim, input_sizes[dim].clone()))
}
