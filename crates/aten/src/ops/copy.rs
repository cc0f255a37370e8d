//! Operators that copy elements: conversions, joining and padding.

use super::prelude::*;
use super::view::unsqueeze;

use crate::shape::{inserted, replaced, without, wrap_dim};

#[aten]
fn clone(x: Tensor, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    Ok(x.with_strides(x.layout().copied(memory_format)?))
}

#[aten]
fn _to_copy(
    x: Tensor,
    options: Options,
    #[default(false)] _non_blocking: bool,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    Ok(x.to(options.dtype.unwrap_or(x.dtype())).with_strides(x.layout().copied(memory_format)?))
}

#[aten("prims.convert_element_type.default")]
fn convert_element_type(a: Tensor, dtype: DType) -> Tensor {
    a.to(dtype).like(a)
}

#[aten(copy, copy_)]
fn copy(x: Tensor, src: Tensor, #[default(false)] _non_blocking: bool) -> Result<Tensor> {
    check_expands(&src.shape(), &x.shape())?;
    Ok(src.to(x.dtype()).expand(&x.shape()).replacing(x))
}

#[aten]
pub fn cat(tensors: Vec<Tensor>, #[default(0)] dim: i64) -> Result<Tensor> {
    ensure!(!tensors.is_empty(), Value, "expected a non-empty list of tensors");
    ensure!(tensors.iter().all(|tensor| tensor.rank() > 0), Runtime, "a 0-d tensor cannot be concatenated");
    let dtype = result_type(&tensors);
    // A tensor of size [0] once stood for any empty one. It still fits anywhere, and only counts for the dtype.
    let counted = tensors.iter().filter(|tensor| !same_sizes(&tensor.shape(), &[Size::ZERO]));
    let pieces: Vec<Tensor> = counted.map(|tensor| tensor.to(dtype)).collect();
    let Some(first) = pieces.first() else { return Ok(tensors[0].to(dtype)) };
    let dim = first.dim(dim)?;
    for piece in &pieces {
        ensure!(piece.rank() == first.rank(), Runtime, "the tensors must have the same number of dims");
        let matching = same_sizes(&without(&piece.shape(), &[dim]), &without(&first.shape(), &[dim]));
        ensure!(matching, Runtime, "sizes must match except in dim {dim}");
    }
    Tensor::concat(&pieces, dim).in_format(shared_format(&tensors))
}

fn shared_format(tensors: &[Tensor]) -> MemoryFormat {
    let formats = tensors.iter().map(|tensor| tensor.layout().suggested_format());
    formats
        .reduce(|a, b| if a == b { a } else { MemoryFormat::Contiguous })
        .unwrap_or(MemoryFormat::Contiguous)
}

#[aten]
fn stack(tensors: Vec<Tensor>, #[default(0)] dim: i64) -> Result<Tensor> {
    let Some(first) = tensors.first() else { bail!(Runtime, "expected a non-empty list of tensors") };
    let equal = tensors.iter().all(|tensor| same_sizes(&tensor.shape(), &first.shape()));
    ensure!(equal, Runtime, "each tensor must have the same size");
    let dim = wrap_dim(dim, first.rank() + 1)?;
    let pieces = tensors.iter().map(|&tensor| unsqueeze(tensor, dim as i64));
    let stacked = cat(pieces.collect::<Result<_>>()?, dim as i64)?;
    if dim == first.rank() {
        return Ok(stacked);
    }
    // Eager joins along the existing dim and then splits it, which decides the strides.
    let joined = replaced(&first.shape(), dim, first.size(dim) * tensors.len() as i64);
    let strides = shared_format(&tensors).strides(&joined)?;
    Ok(stacked.with_strides(inserted(&strides, dim, &strides[dim] * first.size(dim))))
}

/// Pads `dim` of each tensor to whole chunks, and joins the flattened chunks of the same number.
#[aten]
fn _chunk_cat(tensors: Vec<Tensor>, dim: i64, num_chunks: i64) -> Result<Tensor> {
    ensure!(num_chunks > 0, Runtime, "num_chunks must be positive");
    let Some(first) = tensors.first() else { bail!(Runtime, "expected a non-empty list of tensors") };
    let valid = tensors.iter().all(|tensor| !tensor.is_empty() && tensor.dtype() == first.dtype());
    ensure!(valid, Runtime, "the tensors must have the same dtype, and none may be empty");
    let same_rank = tensors.iter().all(|tensor| tensor.rank() == first.rank());
    ensure!(
        same_rank || dim >= 0,
        Runtime,
        "dim must not be negative if the tensors differ in their number of dims"
    );
    let dim = if same_rank { first.dim(dim)? } else { dim as usize };
    ensure!(tensors.iter().all(|tensor| dim < tensor.rank()), Runtime, "each tensor must have a dim {dim}");
    let leading = &first.shape()[..dim];
    let chunked = tensors.iter().map(|tensor| {
        ensure!(same_sizes(&tensor.shape()[..dim], leading), Runtime, "sizes must match before dim {dim}");
        let (length, none) = (tensor.size(dim).ceil_div(num_chunks), vec![Size::ZERO; tensor.rank()]);
        let padded =
            tensor.padded(&none, &replaced(&none, dim, &length * num_chunks - tensor.size(dim)), 0.into());
        let chunk = length * tensor.shape()[dim + 1..].iter().product::<Size>();
        Ok(padded.reshape(&[leading, &[num_chunks.into(), chunk]].concat()))
    });
    Ok(Tensor::concat(&chunked.collect::<Result<Vec<_>>>()?, dim + 1))
}

/// `pad` holds a pair for each dim from the last. A negative amount crops.
#[aten]
fn constant_pad_nd(x: Tensor, pad: Vec<Size>, #[default(0)] value: Scalar) -> Result<Tensor> {
    let (pairs, odd) = pad.as_chunks::<2>();
    ensure!(odd.is_empty() && pairs.len() <= x.rank(), Runtime, "pad must hold a pair for at most every dim");
    let (mut kept, mut widths) = (x, [vec![Size::ZERO; x.rank()], vec![Size::ZERO; x.rank()]]);
    for (dim, amounts) in (0..x.rank()).rev().zip(pairs) {
        let cropped = amounts.clone().map(|amount| if amount.less(0) { -&amount } else { Size::ZERO });
        let length = x.size(dim) - &cropped[0] - &cropped[1];
        ensure!(!length.less(0), Runtime, "dim {dim} is shorter than its negative padding");
        kept = kept.slice(dim, &cropped[0], length, 1);
        (0..2).for_each(|side| widths[side][dim] = &amounts[side] + &cropped[side]);
    }
    if pad.iter().any(|amount| amount.exceeds(0)) {
        let padded = kept.padded(&widths[0], &widths[1], value.cast(x.dtype())?);
        return padded.in_format(x.layout().suggested_format());
    }
    Ok(kept.with_strides(Layout::new(kept.shape(), x.layout().strides).preserved()))
}
