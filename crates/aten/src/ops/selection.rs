//! Operators that keep or repeat elements, so that their result's size depends on data.

use primfuse_ir::{Binary, ErrorKind};

use super::index::within;
use super::prelude::*;
use super::scan::running;
use super::segment::owners;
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

/// How many bits of an int32 are set in each field of 1, 2, 4, 8, 16 and 32 bits.
fn bit_counts(word: Tensor) -> [Tensor; 6] {
    let mut counts = [word; 6];
    for (level, low) in
        [0x5555_5555, 0x3333_3333, 0x0f0f_0f0f, 0x00ff_00ff, 0xffff_i64].into_iter().enumerate()
    {
        counts[level + 1] = (counts[level] & low) + (counts[level] >> (1_i64 << level) & low);
    }
    counts
}

/// The place of the set bit that has `rank` others below it.
fn nth_set_bit(word: Tensor, mut rank: Tensor) -> Tensor {
    let mut place = Tensor::full(0, DType::I32, &[]);
    for (level, counts) in bit_counts(word).into_iter().enumerate().take(5).rev() {
        let width = 1_i64 << level;
        let below = counts >> place & (2 * width - 1);
        let is_above = rank.ge(below);
        (place, rank) = (is_above.select(place + width, place), is_above.select(rank - below, rank));
    }
    place
}

/// The row-major positions of the first `count` set elements. If there are too few, the rest mean nothing.
///
/// The mask is packed into words, so that the steps which go in order are few when few elements are set.
pub fn positions_set(mask: Tensor, count: &Size) -> Tensor {
    let (length, words) = (mask.numel(), mask.numel().ceil_div(32));
    let dtype = index_dtype(&length);
    if count.equals(0) || mask.is_empty() {
        return Tensor::full(0, dtype, std::slice::from_ref(count));
    }
    let padded = mask.flattened().padded(&[Size::ZERO], &[&words * 32 - length], false.into());
    let bits = padded.reshape(&[words, 32.into()]).to(DType::I32) << Tensor::iota(DType::I32, 32.into());
    let words = bits.sum(&[1]).squeeze(&[1]);
    let counts = bit_counts(words)[5].to(dtype);
    let before = running(counts, 0, Binary::Add, 0) - counts;
    let owner = owners(before, count);
    let rank = Tensor::iota(dtype, count.clone()) - before.take_along(0, owner);
    owner.to(dtype) * 32 + nth_set_bit(words.take_along(0, owner), rank.to(DType::I32))
}

/// Their coordinates, as a vector for each dim.
pub fn coordinates_set(mask: Tensor, count: &Size) -> Vec<Tensor> {
    let (mut rest, mut coordinates) = (positions_set(mask, count), Vec::new());
    for (dim, extent) in mask.shape().iter().enumerate().rev() {
        let outer = if dim == 0 { 0.into() } else { rest / extent };
        coordinates.insert(0, rest - outer * extent);
        rest = outer;
    }
    coordinates
}

/// The same as a matrix with a row for each element.
fn coordinate_rows(mask: Tensor, count: &Size) -> Tensor {
    if mask.rank() == 0 {
        return Tensor::full(0, DType::I64, &[count.clone(), Size::ZERO]);
    }
    let columns: Vec<Tensor> =
        coordinates_set(mask, count).iter().map(|own| own.to(DType::I64).unsqueeze(1)).collect();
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
    Ok(x.expand(&shape).flattened().take_along(0, positions_set(mask, &count)))
}

/// Each position, as many times as `repeats` says there.
#[aten(repeat_interleave.Tensor)]
fn repeated_positions(repeats: Tensor, output_size: Option<Size>) -> Result<Tensor> {
    ensure!(repeats.rank() == 1, Runtime, "repeats must be a vector");
    let (dtype, repeats) = (Promotion::Integers.apply(repeats.dtype())?, repeats.to(DType::I64));
    if repeats.is_empty() {
        return Ok(repeats.to(dtype));
    }
    require(repeats.ge(0), || error!(Runtime, "repeats must not be negative"))?;
    let ends = running(repeats, 0, Binary::Add, 0);
    require(ends.ge(0), || error!(Runtime, "the sum of the repeats overflows"))?;
    let total = repeats.sum(&[0]);
    let length = match output_size {
        Some(length) => length,
        None => measure(total, [])?.0,
    };
    check_extents(std::slice::from_ref(&length))?;
    require(total.equal(&length), || error!(Runtime, "output_size must be the sum of the repeats"))?;
    Ok(owners(ends - repeats, &length).to(dtype))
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
