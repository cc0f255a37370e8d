//! Operators that keep or repeat elements, so that their result's size depends on data.

use primfuse_ir::{Binary, Coordinate, ErrorKind};

use super::index::within;
use super::prelude::*;
use super::segment::owners;
use super::sort::running;
use crate::layout;
use crate::shape::broadcast;

/// How many elements of a mask are set, as a 0-d tensor.
pub fn count_set(mask: Tensor) -> Tensor {
    mask.flattened().to(index_dtype(&mask.numel())).sum(&[0]).reshape(&[])
}

/// The same as a size. The mask is given back, so that it is not computed again.
pub fn measure_set(mask: Tensor) -> Result<(Size, Tensor)> {
    if mask.is_empty() {
        return Ok((Size::ZERO, mask));
    }
    measure(count_set(mask), [mask]).map(|(count, [mask])| (count, mask))
}

/// The first `count` elements of `x` where the mask, of the same shape, is set. Zeros follow if there are too few.
fn compacted(x: Tensor, mask: Tensor, count: &Size) -> Tensor {
    if count.equals(0) || mask.is_empty() {
        return Tensor::full(0, x.dtype(), std::slice::from_ref(count));
    }
    // All other elements go to a spare place at the end.
    let (mask, spare) = (mask.flattened(), Tensor::full(0, x.dtype(), &[count + 1]));
    let seen = running(mask.to(index_dtype(&mask.numel())), 0, Binary::Add);
    let places = mask.select(seen.to(DType::I64) - 1, count);
    spare.scatter(x.flattened(), &[Coordinate::Operand(1)], &[places], None).slice(0, 0, count, 1)
}

/// The row-major positions of the first `count` set elements.
pub fn positions_set(mask: Tensor, count: &Size) -> Tensor {
    compacted(Tensor::iota(index_dtype(&mask.numel()), mask.numel()), mask, count)
}

/// Their coordinates, as an int64 vector for each dim.
pub fn coordinates_set(mask: Tensor, count: &Size) -> Vec<Tensor> {
    let (mut rest, mut coordinates) = (positions_set(mask, count), Vec::new());
    for (dim, extent) in mask.shape().iter().enumerate().rev() {
        let outer = if dim == 0 { 0.into() } else { rest / extent };
        coordinates.insert(0, (rest - outer * extent).to(DType::I64));
        rest = outer;
    }
    coordinates
}

/// The same as a matrix with a row for each element.
fn coordinate_rows(mask: Tensor, count: &Size) -> Tensor {
    if mask.rank() == 0 {
        return Tensor::full(0, DType::I64, &[count.clone(), Size::ZERO]);
    }
    let columns: Vec<Tensor> = coordinates_set(mask, count).iter().map(|own| own.unsqueeze(1)).collect();
    Tensor::concat(&columns, 1)
}

#[aten(nonzero, argwhere)]
fn nonzero(x: Tensor) -> Result<Tensor> {
    let (count, mask) = measure_set(x.to(DType::Bool))?;
    let rows = coordinate_rows(mask, &count);
    Ok(rows.with_strides(layout::dense(&rows.shape(), [0, 1])))
}

/// The columns of `nonzero`, where a 0-d tensor counts as a vector.
#[aten(nonzero_numpy, aliases)]
fn nonzero_numpy(x: Tensor) -> Result<Vec<Tensor>> {
    let rows = nonzero(if x.rank() == 0 { x.unsqueeze(0) } else { x })?;
    let column =
        |dim: i64| rows.view(rows.slice(1, dim, 1, 1).squeeze(&[1]), vec![Size::ONE], rows.size(0) * dim);
    Ok((0..x.rank().max(1) as i64).map(column).collect())
}

#[aten(where, aliases)]
fn where_set(condition: Tensor) -> Result<Vec<Tensor>> {
    nonzero_numpy(condition)
}

#[aten]
fn nonzero_static(x: Tensor, size: Size, #[default(-1)] fill_value: Size) -> Result<Tensor> {
    ensure!(!size.less(0), Runtime, "size must not be negative");
    let mask = x.to(DType::Bool);
    let is_found = Tensor::iota(DType::I64, size.clone()).lt(count_set(mask));
    Ok(is_found.unsqueeze(1).select(coordinate_rows(mask, &size), &fill_value))
}

#[aten]
fn masked_select(x: Tensor, mask: Tensor) -> Result<Tensor> {
    ensure!(mask.dtype() == DType::Bool, Runtime, "the mask must be a bool tensor");
    let shape = broadcast(&x.shape(), &mask.shape())?;
    let (count, mask) = measure_set(mask.expand(&shape))?;
    Ok(compacted(x.expand(&shape), mask, &count))
}

/// Each position, as many times as `repeats` says there.
#[aten(repeat_interleave.Tensor)]
fn repeat_interleave(repeats: Tensor, output_size: Option<Size>) -> Result<Tensor> {
    ensure!(repeats.rank() == 1, Runtime, "repeats must be a vector");
    let (dtype, repeats) = (Promotion::Integers.apply(repeats.dtype())?, repeats.to(DType::I64));
    if repeats.is_empty() {
        return Ok(repeats.to(dtype));
    }
    require(repeats.ge(0), || error!(Runtime, "repeats must not be negative"))?;
    let ends = running(repeats, 0, Binary::Add);
    require(ends.ge(0), || error!(Runtime, "the sum of the repeats overflows"))?;
    let total = repeats.sum(&[0]);
    let length = match output_size {
        Some(length) => length,
        None => measure(total, [])?.0,
    };
    check_extents(std::slice::from_ref(&length))?;
    require(total.equal(&length), || error!(Runtime, "output_size must be the sum of the repeats"))?;
    Ok(owners(ends - repeats, &length)?.to(dtype))
}

#[aten]
fn one_hot(x: Tensor, #[default(-1)] num_classes: Size) -> Result<Tensor> {
    ensure!(x.dtype() == DType::I64, Runtime, "the classes must be int64");
    ensure!(!x.is_empty() || num_classes.exceeds(0), Runtime, "an empty tensor needs num_classes");
    let classes =
        if num_classes.equals(-1) { measure(x.flattened().amax(&[0]) + 1, [])?.0 } else { num_classes };
    ensure!(classes.exceeds(0), Runtime, "a class is out of range");
    let x = within(x, &classes, ErrorKind::Runtime)?;
    Ok(x.unsqueeze(x.rank()).equal(Tensor::iota(DType::I64, classes)).to(DType::I64))
}
