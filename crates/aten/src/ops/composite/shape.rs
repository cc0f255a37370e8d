//! Views and rearrangements of one tensor.

use super::prelude::*;
use crate::shape::{broadcast, inserted, replaced, wrap_dim, wrap_dims};

#[aten(aliases)]
fn broadcast_to(x: Tensor, size: Vec<Size>) -> Result<Tensor> {
    Ok(call!(expand(x, size)))
}

#[aten(aliases)]
fn expand_as(x: Tensor, other: Tensor) -> Result<Tensor> {
    broadcast_to(x, other.shape())
}

#[aten(aliases)]
pub fn broadcast_tensors(tensors: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let shape = tensors.iter().try_fold(Vec::new(), |all, each| broadcast(&all, &each.shape()))?;
    tensors.into_iter().map(|each| broadcast_to(each, shape.clone())).collect()
}

#[aten(aliases)]
fn view_as(x: Tensor, other: Tensor) -> Result<Tensor> {
    Ok(call!(view(x, other.shape())))
}

#[aten(aliases)]
fn reshape_as(x: Tensor, other: Tensor) -> Result<Tensor> {
    Ok(call!(reshape(x, other.shape())))
}

#[aten(flatten.using_ints, aliases)]
pub fn flatten(x: Tensor, #[default(0)] start_dim: i64, #[default(-1)] end_dim: i64) -> Result<Tensor> {
    let (first, last, mut shape) = (x.dim(start_dim)?, x.dim(end_dim)?, x.shape());
    ensure!(first <= last, Runtime, "start_dim cannot come after end_dim");
    if x.rank() == 0 {
        return Ok(call!(reshape(x, [1])));
    }
    let length: Size = shape.drain(first..=last).product();
    Ok(if first == last { x } else { call!(reshape(x, inserted(&shape, first, length))) })
}

#[aten(unflatten.int, aliases)]
fn unflatten(x: Tensor, dim: i64, mut sizes: Vec<Size>) -> Result<Tensor> {
    ensure!(x.rank() > 0, Runtime, "a 0-d tensor has no dim to unflatten");
    ensure!(!sizes.is_empty(), Runtime, "sizes must not be empty");
    let (dim, mut shape) = (x.dim(dim)?, x.shape());
    sizes = crate::ops::view::inferred(sizes, x.size(dim))?;
    shape.splice(dim..=dim, sizes);
    Ok(call!(view(x, shape)))
}

#[aten(aliases)]
fn ravel(x: Tensor) -> Result<Tensor> {
    Ok(call!(view(call!(contiguous(x)), [-1])))
}

/// Adds dims of size 1 as NumPy does: a vector becomes a row, and further dims go last.
pub fn at_least(rank: usize, x: Tensor) -> Result<Tensor> {
    match x.rank() {
        own if own >= rank => Ok(x),
        0 | 1 => at_least(rank, call!(unsqueeze(x, 0))),
        _ => Ok(call!(unsqueeze(x, -1))),
    }
}

macro_rules! at_least {
    ($($rank:literal $one:ident $several:ident),*) => {$(
        #[aten(aliases)]
        fn $one(x: Tensor) -> Result<Tensor> {
            at_least($rank, x)
        }

        #[aten($one.Sequence, aliases)]
        fn $several(tensors: Vec<Tensor>) -> Result<Vec<Tensor>> {
            tensors.into_iter().map($one).collect()
        }
    )*};
}
at_least!(1 atleast_1d atleast_1d_each, 2 atleast_2d atleast_2d_each, 3 atleast_3d atleast_3d_each);

#[aten(movedim.int, movedim.intlist, aliases)]
fn movedim(x: Tensor, source: Vec<i64>, destination: Vec<i64>) -> Result<Tensor> {
    ensure!(source.len() == destination.len(), Runtime, "source and destination must have the same length");
    let (from, to) = (wrap_dims(&source, x.rank())?, wrap_dims(&destination, x.rank())?);
    let mut others = (0..x.rank()).filter(|dim| !from.contains(dim));
    let moved = |dim| to.iter().position(|&own| own == dim).map(|number| from[number]);
    let order: Vec<usize> = (0..x.rank()).filter_map(|dim| moved(dim).or_else(|| others.next())).collect();
    Ok(call!(permute(x, order)))
}

#[aten(aliases)]
fn swapaxes(x: Tensor, axis0: i64, axis1: i64) -> Result<Tensor> {
    Ok(call!(transpose.int(x, axis0, axis1)))
}

#[aten(adjoint, mT, mH, aliases)]
fn adjoint(x: Tensor) -> Result<Tensor> {
    ensure!(x.rank() != 1, Runtime, "only matrices and batches of them can be transposed");
    if x.rank() == 0 { Ok(x) } else { swapaxes(x, -2, -1) }
}

#[aten(matrix_H, aliases)]
fn matrix_h(x: Tensor) -> Result<Tensor> {
    ensure!(x.rank() <= 2, Runtime, "the tensor must be a matrix");
    adjoint(x)
}

#[aten(numpy_T, aliases)]
fn numpy_t(x: Tensor) -> Result<Tensor> {
    Ok(call!(permute(x, (0..x.rank()).rev().collect::<Vec<_>>())))
}

#[aten]
fn flipud(x: Tensor) -> Result<Tensor> {
    ensure!(x.rank() >= 1, Runtime, "the input must have at least 1 dim");
    Ok(call!(flip(x, [0])))
}

#[aten]
fn fliplr(x: Tensor) -> Result<Tensor> {
    ensure!(x.rank() >= 2, Runtime, "the input must have at least 2 dims");
    Ok(call!(flip(x, [1])))
}

#[aten(aliases)]
#[allow(non_snake_case, reason = "the name is PyTorch's")]
fn linalg_diagonal(
    A: Tensor,
    #[default(0)] offset: i64,
    #[default(-2)] dim1: i64,
    #[default(-1)] dim2: i64,
) -> Result<Tensor> {
    Ok(call!(diagonal(A, offset, dim1, dim2)))
}

#[aten]
fn diag(x: Tensor, #[default(0)] diagonal: i64) -> Result<Tensor> {
    ensure!(matches!(x.rank(), 1 | 2), Runtime, "the input must be a vector or a matrix");
    Ok(if x.rank() == 1 { call!(diag_embed(x, diagonal)) } else { call!(diagonal_copy(x, diagonal)) })
}

#[aten]
fn diagflat(x: Tensor, #[default(0)] offset: i64) -> Result<Tensor> {
    diag(ravel(x)?, offset)
}

#[aten(fill_diagonal_)]
fn fill_diagonal(x: Tensor, fill_value: Scalar, #[default(false)] wrap: bool) -> Result<Tensor> {
    ensure!(x.rank() >= 2, Runtime, "the input must have at least 2 dims");
    let is_cube = x.rank() == 2 || same_sizes(&x.shape(), &vec![x.size(0); x.rank()]);
    ensure!(is_cube, Runtime, "all dims of the input must have one length");
    let position = |dim| Tensor::iota(DType::I64, x.size(dim)).along(dim, x.rank());
    let row = if wrap && x.rank() == 2 { position(0) % &(x.size(1) + 1) } else { position(0) };
    let is_diagonal = (1..x.rank()).fold(Tensor::from(true), |all, dim| all & row.equal(position(dim)));
    Ok(is_diagonal.select(fill_value.cast(x.dtype())?, x))
}

#[aten]
fn tile(x: Tensor, dims: Vec<Size>) -> Result<Tensor> {
    Ok(call!(repeat(x, [vec![Size::ONE; x.rank().saturating_sub(dims.len())], dims].concat())))
}

#[aten(repeat_interleave.self_int)]
fn repeat_each(x: Tensor, repeats: Size, dim: Option<i64>, output_size: Option<Size>) -> Result<Tensor> {
    ensure!(!repeats.less(0), Runtime, "repeats must not be negative");
    let x = if dim.is_some() { x } else { x.flattened() };
    ensure!(x.rank() > 0, Index, "a 0-d tensor has no dims");
    let dim = x.dim(dim.unwrap_or(0))?;
    let length = x.size(dim) * &repeats;
    ensure!(output_size.is_none_or(|size| size.equals(&length)), Runtime, "output_size must be {length}");
    let repeated = x.unsqueeze(dim + 1).expand(&inserted(&x.shape(), dim + 1, repeats));
    Ok(repeated.reshape(&replaced(&x.shape(), dim, length)))
}

#[aten(repeat_interleave.self_Tensor)]
fn repeat_interleave(
    x: Tensor,
    repeats: Tensor,
    dim: Option<i64>,
    output_size: Option<Size>,
) -> Result<Tensor> {
    let x = if dim.is_some() { x } else { x.flattened() };
    ensure!(x.rank() > 0, Index, "a 0-d tensor has no dims");
    ensure!(repeats.rank() <= 1, Runtime, "repeats must be 0-d or 1-d");
    let dim = x.dim(dim.unwrap_or(0))?;
    let index =
        call!(repeat_interleave.Tensor(call!(expand(repeats, [x.size(dim)])); output_size = output_size));
    Ok(call!(index_select(x, dim, index)))
}

#[aten]
fn take_along_dim(x: Tensor, indices: Tensor, dim: Option<i64>) -> Result<Tensor> {
    ensure!(indices.dtype() == DType::I64, Runtime, "the indices must be int64");
    let Some(dim) = dim else { return Ok(call!(gather(x.flattened(), 0, indices.flattened()))) };
    ensure!(x.rank() == indices.rank(), Runtime, "the input and the indices must have as many dims");
    let dim = x.dim(dim)?;
    if x.rank() == 0 {
        return Ok(call!(gather(x, 0, indices)));
    }
    let others = broadcast(&replaced(&x.shape(), dim, 1), &replaced(&indices.shape(), dim, 1))?;
    let [x, indices] = [x, indices].map(|own| own.expand(&replaced(&others, dim, own.size(dim))));
    let indices =
        if x.size(dim).exceeds(0) { call!(remainder.Scalar(indices, x.size(dim))) } else { indices };
    Ok(call!(gather(x, dim, indices)))
}

#[aten(aliases)]
fn sum_to_size(x: Tensor, size: Vec<Size>) -> Result<Tensor> {
    check_expands(&size, &x.shape())?;
    let leading = x.rank() - size.len();
    let is_summed = |&dim: &usize| dim < leading || !size[dim - leading].equals(x.size(dim));
    let dims: Vec<usize> = (0..x.rank()).filter(is_summed).collect();
    Ok(match () {
        _ if size.is_empty() => call!(sum(x)),
        _ if dims.is_empty() => x,
        _ => call!(view(call!(sum.dim_IntList(x, dims, true)), size)),
    })
}

fn shifted_by_half(x: Tensor, dim: Option<Vec<i64>>, rounding: i64) -> Result<Tensor> {
    let dims = dim.unwrap_or_else(|| (0..x.rank() as i64).collect());
    let shift =
        |&dim| Ok(x.shape().get(wrap_dim(dim, x.rank())?).map(|extent| (extent + rounding).floor_div(2)));
    Ok(call!(roll(x, dims.iter().map(shift).collect::<Result<Vec<_>>>()?, dims)))
}

#[aten]
fn fft_fftshift(x: Tensor, dim: Option<Vec<i64>>) -> Result<Tensor> {
    shifted_by_half(x, dim, 0)
}

#[aten]
fn fft_ifftshift(x: Tensor, dim: Option<Vec<i64>>) -> Result<Tensor> {
    shifted_by_half(x, dim, 1)
}

#[aten]
pub fn pad(
    x: Tensor,
    pad: Vec<Size>,
    #[default("constant")] mode: String,
    value: Option<Scalar>,
) -> Result<Tensor> {
    ensure!(pad.len().is_multiple_of(2), Runtime, "the padding must have an even length");
    if mode == "constant" {
        return Ok(call!(constant_pad_nd(x, pad, value.unwrap_or(Scalar::of(0.0.into())))));
    }
    ensure!(value.is_none_or(|value| value.known() == Some(0.0)), Runtime, "{mode} padding takes no value");
    let rank = pad.len() / 2;
    let fits = (1..=3).contains(&rank) && (rank + 1..=rank + 2).contains(&x.rank());
    ensure!(fits, NotImplemented, "{mode} padding takes 1 to 3 dims, with 1 or 2 more before them");
    Ok(match (mode.as_str(), rank) {
        ("reflect", 1) => call!(reflection_pad1d(x, pad)),
        ("reflect", 2) => call!(reflection_pad2d(x, pad)),
        ("reflect", _) => call!(reflection_pad3d(x, pad)),
        ("replicate", 1) => call!(replication_pad1d(x, pad)),
        ("replicate", 2) => call!(replication_pad2d(x, pad)),
        ("replicate", _) => call!(replication_pad3d(x, pad)),
        ("circular", _) => {
            (0..x.rank()).rev().zip(pad.as_chunks().0).try_fold(x, wrapped_around)?.contiguous()
        }
        _ => bail!(NotImplemented, "there is no padding mode {mode:?}"),
    })
}

/// A negative amount crops, before the other side wraps.
fn wrapped_around(x: Tensor, (dim, amounts): (usize, &[Size; 2])) -> Result<Tensor> {
    let [cropped, added] = [-1, 1].map(|sign| amounts.each_ref().map(|amount| (amount * sign).maximum(0)));
    let length = x.size(dim) - &cropped[0] - &cropped[1];
    ensure!(!length.less(0), Runtime, "the negative padding leaves less than nothing of dim {dim}");
    ensure!(!added.iter().any(|own| own.exceeds(&length)), Runtime, "the padding wraps more than once");
    let kept = x.slice(dim, &cropped[0], &length, 1);
    let (before, after) =
        (kept.slice(dim, &length - &added[0], &added[0], 1), kept.slice(dim, 0, &added[1], 1));
    Ok(Tensor::concat(&[before, kept, after], dim))
}
