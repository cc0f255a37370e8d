//! Views, each with the operators that write a part back.

use primfuse_ir::Extents;

use super::prelude::*;
use crate::limits::check_pieces;
use crate::shape::{inserted, permuted, replaced, without, wrap_dim, wrap_dims};

#[aten(alias, detach, lift_fresh, aliases)]
fn alias(x: Tensor) -> Tensor {
    let Layout { strides, offset, .. } = x.layout();
    x.view(x, strides, offset)
}

/// Fills in a size of -1.
pub fn inferred(mut shape: Vec<Size>, numel: Size) -> Result<Vec<Size>> {
    let invalid = error!(Runtime, "shape {:?} is invalid for {} elements", hints(&shape), numel.hint());
    if let Some(dim) = shape.iter().position(|extent| extent.equals(-1)) {
        let others: Size = without(&shape, &[dim]).iter().product();
        if !others.exceeds(0) {
            return Err(invalid);
        }
        shape[dim] = numel.floor_div(others);
    }
    check_extents(&shape)?;
    if numel.equals(shape.iter().product::<Size>()) { Ok(shape) } else { Err(invalid) }
}

/// A view if the strides allow one, else a copy.
#[aten(aliases)]
fn reshape(x: Tensor, shape: Vec<Size>) -> Result<Tensor> {
    let (layout, shape) = (x.layout(), inferred(shape, x.numel())?);
    Ok(match layout.viewed_as(&shape) {
        Some(strides) => x.view(x.reshape(&shape), strides, layout.offset),
        None => x.reshape(&shape),
    })
}

#[aten(view, _unsafe_view, aliases)]
fn view(x: Tensor, size: Vec<Size>) -> Result<Tensor> {
    let viewed = reshape(x, size)?;
    ensure!(
        viewed.is_in_memory(),
        Runtime,
        "the size is not compatible with the strides {:?}",
        hints(&x.layout().strides)
    );
    Ok(viewed)
}

/// Unlike `view`, this takes any strides.
#[aten(view_copy, _reshape_copy)]
fn view_copy(x: Tensor, size: Vec<Size>) -> Result<Tensor> {
    Ok(x.reshape(&inferred(size, x.numel())?))
}

#[aten(view.dtype, aliases)]
fn view_dtype(x: Tensor, dtype: DType) -> Result<Tensor> {
    let (Layout { shape, mut strides, offset }, [from, to]) =
        (x.layout(), [x.dtype(), dtype].map(|dtype| dtype.bytes() as i64));
    if from == to {
        return Ok(x.view(x.reinterpreted(dtype), strides, offset));
    }
    ensure!(
        strides.pop().is_some_and(|last| last.equals(1)),
        Runtime,
        "to change the width, the last dim must have stride 1"
    );
    let is_whole = |count: &Size| (count * from).modulo(to).equals(0);
    ensure!(
        strides.iter().chain(shape.last()).chain([&x.storage_offset()]).all(is_whole),
        Runtime,
        "the last size, the other strides and the storage offset must be multiples of {}",
        to / from
    );
    ensure!(is_whole(&offset), Unsupported, "the view is not aligned with the tensor that it is of");
    let scaled = |count: &Size| (count * from).floor_div(to);
    Ok(x.view(
        x.reinterpreted(dtype),
        strides.iter().map(scaled).chain([Size::ONE]).collect(),
        scaled(&offset),
    ))
}

#[aten(aliases)]
pub fn expand(x: Tensor, mut size: Vec<Size>, #[default(false)] _implicit: bool) -> Result<Tensor> {
    let layout = x.layout();
    for (extent, own) in size.iter_mut().rev().zip(layout.shape.iter().rev()) {
        if extent.equals(-1) {
            *extent = own.clone();
        }
    }
    check_extents(&size)?;
    check_expands(&layout.shape, &size)?;
    Ok(x.view(x.expand(&size), layout.expanded(&size), layout.offset))
}

fn reordered(x: Tensor, order: &[usize]) -> Tensor {
    let Layout { strides, offset, .. } = x.layout();
    x.view(x.permute(order), permuted(&strides, order), offset)
}

#[aten(aliases)]
fn permute(x: Tensor, dims: Vec<i64>) -> Result<Tensor> {
    ensure!(dims.len() == x.rank(), Runtime, "the order must name all {} dims", x.rank());
    Ok(reordered(x, &wrap_dims(&dims, x.rank())?))
}

#[aten(transpose.int, transpose_, aliases)]
pub fn transpose(x: Tensor, dim0: i64, dim1: i64) -> Result<Tensor> {
    let (a, b) = (x.dim(dim0)?, x.dim(dim1)?);
    let swapped = |dim| if dim == a || dim == b { a + b - dim } else { dim };
    Ok(reordered(x, &(0..x.rank()).map(swapped).collect::<Vec<_>>()))
}

#[aten(aliases)]
fn t(x: Tensor) -> Result<Tensor> {
    ensure!(x.rank() <= 2, Runtime, "t() expects a tensor with at most 2 dims");
    transpose(x, 0, -1)
}

#[aten(squeeze, squeeze.dim, squeeze.dims, aliases)]
fn squeeze(x: Tensor, dim: Option<Vec<i64>>) -> Result<Tensor> {
    let mut dims = dim.map_or_else(|| Ok((0..x.rank()).collect()), |dims| x.dims(&dims))?;
    dims.retain(|&dim| x.size(dim).equals(1));
    Ok(squeezed(x, &dims))
}

fn squeezed(x: Tensor, dims: &[usize]) -> Tensor {
    let Layout { strides, offset, .. } = x.layout();
    x.view(x.squeeze(dims), without(&strides, dims), offset)
}

#[aten(aliases)]
pub fn unsqueeze(x: Tensor, dim: i64) -> Result<Tensor> {
    let (Layout { shape, strides, offset }, dim) = (x.layout(), wrap_dim(dim, x.rank() + 1)?);
    let stride = if dim < shape.len() { &shape[dim] * &strides[dim] } else { Size::ONE };
    Ok(x.view(x.unsqueeze(dim), inserted(&strides, dim, stride), offset))
}

/// Evenly spaced positions along one dim.
struct Range {
    dim: usize,
    start: Size,
    length: Size,
    step: i64,
}

impl Range {
    fn along(x: Tensor, dim: i64) -> Result<(usize, Size)> {
        ensure!(x.rank() > 0, Index, "a 0-d tensor has no dim to index");
        x.dim(dim).map(|dim| (dim, x.size(dim)))
    }

    /// Python's `start:end:step`.
    fn slice(x: Tensor, dim: i64, start: Option<Size>, end: Option<Size>, step: i64) -> Result<Self> {
        let (dim, extent) = Self::along(x, dim)?;
        ensure!(step > 0, Runtime, "a slice's step must be positive");
        let clamped = |bound: Size, least: &Size| match if bound.less(0) { bound + &extent } else { bound } {
            bound if bound.less(least) => least.clone(),
            // A bound that varies up to a fixed extent, as a length does among positions, stays as it is.
            bound if bound.exceeds(&extent) || extent.as_const().is_none() && bound.assume_equal(&extent) => {
                extent.clone()
            }
            bound => bound,
        };
        let start = start
            .filter(|start| *start != Size::ZERO)
            .map_or(Size::ZERO, |start| clamped(start, &Size::ZERO));
        let end = end.map_or(extent.clone(), |end| clamped(end, &start));
        Ok(Self { dim, length: (end - &start - 1).floor_div(step) + 1, start, step })
    }

    fn index(x: Tensor, dim: i64, index: Size) -> Result<Self> {
        let (dim, extent) = Self::along(x, dim)?;
        let start = if index.less(0) { &index + &extent } else { index.clone() };
        ensure!(
            !start.less(0) && start.less(&extent),
            Index,
            "index {} is out of range for dim {dim}",
            index.hint()
        );
        Ok(Self { dim, start, length: Size::ONE, step: 1 })
    }

    fn of(&self, x: Tensor) -> Tensor {
        let Layout { strides, offset, .. } = x.layout();
        let (part, stride) = (x.slice(self.dim, &self.start, &self.length, self.step), &strides[self.dim]);
        x.view(part, replaced(&strides, self.dim, stride * self.step), offset + stride * &self.start)
    }

    /// `x`, with `src` broadcast into this range.
    fn filled(self, x: Tensor, src: Tensor) -> Result<Tensor> {
        let shape = replaced(&x.shape(), self.dim, self.length);
        check_expands(&src.shape(), &shape)?;
        Ok(x.spliced(self.dim, self.start, self.step, src.to(x.dtype()).expand(&shape)).replacing(x))
    }
}

pub fn zeros_for(grad: Tensor, shape: &[Size]) -> Result<Tensor> {
    check_extents(shape)?;
    Ok(Tensor::full(0, grad.dtype(), shape))
}

#[aten(slice.Tensor, aliases)]
fn slice(
    x: Tensor,
    #[default(0)] dim: i64,
    start: Option<Size>,
    end: Option<Size>,
    #[default(1)] step: i64,
) -> Result<Tensor> {
    Ok(Range::slice(x, dim, start, end, step)?.of(x))
}

#[aten]
fn slice_scatter(
    x: Tensor,
    src: Tensor,
    #[default(0)] dim: i64,
    start: Option<Size>,
    end: Option<Size>,
    #[default(1)] step: i64,
) -> Result<Tensor> {
    let range = Range::slice(x, dim, start, end, step)?;
    let shape = replaced(&x.shape(), range.dim, &range.length);
    ensure!(same_sizes(&src.shape(), &shape), Runtime, "src must have the slice's size {:?}", hints(&shape));
    range.filled(x, src)
}

#[aten]
fn slice_backward(
    grad_output: Tensor,
    input_sizes: Vec<Size>,
    dim: i64,
    start: Size,
    end: Size,
    step: i64,
) -> Result<Tensor> {
    let zeros = zeros_for(grad_output, &input_sizes)?;
    Range::slice(zeros, dim, Some(start), Some(end), step)?.filled(zeros, grad_output)
}

/// The view of `length` elements of `dim`, which the caller has checked.
pub fn narrowed(x: Tensor, dim: usize, start: Size, length: Size) -> Tensor {
    Range { dim, start, length, step: 1 }.of(x)
}

#[aten(aliases)]
fn narrow(x: Tensor, dim: i64, start: Size, length: Size) -> Result<Tensor> {
    ensure!(x.rank() > 0, Runtime, "a 0-d tensor cannot be narrowed");
    ensure!(!length.less(0), Runtime, "the length must not be negative");
    let (dim, extent) = Range::along(x, dim)?;
    let start = if start.less(0) { start + &extent } else { start };
    ensure!(!start.less(0) && !start.exceeds(&extent), Index, "the start is out of range for dim {dim}");
    ensure!(
        !(&start + &length).exceeds(&extent),
        Runtime,
        "the start plus the length exceeds {}",
        extent.hint()
    );
    Ok(narrowed(x, dim, start, length))
}

/// Unlike `narrow`, this refuses a dim past the last with a plain `RuntimeError`.
#[aten]
fn narrow_copy(x: Tensor, dim: i64, start: Size, length: Size) -> Result<Tensor> {
    ensure!(dim < x.rank() as i64, Runtime, "the tensor has no dim {dim}");
    narrow(x, dim, start, length)
}

#[aten(select.int, aliases)]
fn select(x: Tensor, dim: i64, index: Size) -> Result<Tensor> {
    let range = Range::index(x, dim, index)?;
    Ok(squeezed(range.of(x), &[range.dim]))
}

#[aten]
fn select_scatter(x: Tensor, src: Tensor, dim: i64, index: Size) -> Result<Tensor> {
    let range = Range::index(x, dim, index)?;
    let shape = without(&x.shape(), &[range.dim]);
    ensure!(same_sizes(&src.shape(), &shape), Runtime, "src must have the slice's size {:?}", hints(&shape));
    let src = src.unsqueeze(range.dim);
    range.filled(x, src)
}

#[aten]
fn select_backward(grad_output: Tensor, input_sizes: Vec<Size>, dim: i64, index: Size) -> Result<Tensor> {
    select_scatter(zeros_for(grad_output, &input_sizes)?, grad_output, dim, index)
}

#[aten(unbind.int, aliases)]
fn unbind(x: Tensor, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
    let count = Range::along(x, dim)?.1.specialize();
    check_pieces(count)?;
    (0..count).map(|index| select(x, dim, index.into())).collect()
}

#[aten(split_with_sizes, unsafe_split_with_sizes, aliases)]
fn split_with_sizes(x: Tensor, split_sizes: Vec<Size>, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
    ensure!(x.rank() > 0, Runtime, "a 0-d tensor cannot be split");
    let (dim, extent) = Range::along(x, dim)?;
    split_sizes.chunks(1).try_for_each(check_extents)?;
    ensure!(
        extent.equals(split_sizes.iter().sum::<Size>()),
        Runtime,
        "the sizes must sum to {}",
        extent.hint()
    );
    let mut end = Size::ZERO;
    let pieces = split_sizes.into_iter().map(|length| {
        end = &end + &length;
        narrowed(x, dim, &end - &length, length)
    });
    Ok(pieces.collect())
}

#[aten(split.Tensor, unsafe_split.Tensor, aliases)]
fn split(x: Tensor, split_size: Size, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
    ensure!(x.rank() > 0, Runtime, "a 0-d tensor cannot be split");
    let extent = Range::along(x, dim)?.1;
    ensure!(
        split_size.exceeds(0) || (split_size.equals(0) && extent.equals(0)),
        Runtime,
        "split_size must be positive"
    );
    let whole = (&extent - 1).floor_div(&split_size).specialize().max(0);
    check_pieces(whole)?;
    let mut sizes = vec![split_size.clone(); whole as usize];
    sizes.push(extent - split_size * whole);
    split_with_sizes(x, sizes, dim)
}

fn strided_layout(
    x: Tensor,
    shape: Vec<Size>,
    strides: Vec<Size>,
    storage_offset: Option<Size>,
) -> Result<Layout> {
    check_extents(&shape)?;
    ensure!(shape.len() == strides.len(), Runtime, "there must be a stride for each dim");
    let negative = strides.iter().chain(&storage_offset).any(|step| step.less(0));
    ensure!(!negative, Runtime, "strides and the storage offset must not be negative");
    let reaches = shape.iter().zip(&strides).map(|(extent, stride)| [extent.hint(), stride.hint()]);
    reaches.chain(storage_offset.iter().map(|own| [1, own.hint()])).try_for_each(Extents::check_product)?;
    let offset = x.layout().offset + storage_offset.map_or(Size::ZERO, |offset| offset - x.storage_offset());
    Ok(Layout { shape, strides, offset })
}

#[aten(aliases)]
pub fn as_strided(
    x: Tensor,
    size: Vec<Size>,
    stride: Vec<Size>,
    storage_offset: Option<Size>,
) -> Result<Tensor> {
    x.view_at(strided_layout(x, size, stride, storage_offset)?)
}

#[aten]
fn as_strided_scatter(
    x: Tensor,
    src: Tensor,
    size: Vec<Size>,
    stride: Vec<Size>,
    storage_offset: Option<Size>,
) -> Result<Tensor> {
    ensure!(same_sizes(&src.shape(), &size), Runtime, "src must have the size {:?}", hints(&size));
    let copy = x.with_copied_storage();
    copy.store(&strided_layout(x, size, stride, storage_offset)?, src.to(x.dtype()))?;
    copy.refreshed()
}

#[aten(aliases)]
fn _reshape_alias(x: Tensor, size: Vec<Size>, stride: Vec<Size>) -> Result<Tensor> {
    as_strided(x, size, stride, None)
}

/// Takes the elements as they lie in memory.
#[aten(aliases)]
fn resize_(x: Tensor, size: Vec<Size>, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    check_extents(&size)?;
    if memory_format.is_none() && same_sizes(&size, &x.shape()) {
        return Ok(x);
    }
    let strides = memory_format.unwrap_or(MemoryFormat::Contiguous).strides(&size)?;
    x.resized(size, strides)
}

#[aten(aliases)]
fn resize_as_(x: Tensor, the_template: Tensor, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    let suggested = |format| {
        if format == MemoryFormat::Preserve { the_template.layout().suggested_format() } else { format }
    };
    resize_(x, the_template.shape(), memory_format.map(suggested))
}

#[aten]
fn resize(x: Tensor, size: Vec<Size>, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    resize_(x.like(x), size, memory_format)
}

#[aten]
fn resize_as(x: Tensor, the_template: Tensor, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    resize_as_(x.like(x), the_template, memory_format)
}
