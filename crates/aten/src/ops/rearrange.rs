//! Copies with the elements in another order.

use super::copy::cat;
use super::prelude::*;
use super::view::{narrowed, transpose};

#[aten]
fn flip(x: Tensor, dims: Vec<i64>) -> Result<Tensor> {
    Ok(x.dims(&dims)?.into_iter().fold(x, Tensor::reversed).like(x))
}

#[aten]
fn repeat(x: Tensor, repeats: Vec<Size>) -> Result<Tensor> {
    ensure!(repeats.len() >= x.rank(), Runtime, "there must be a count for each dim");
    check_extents(&repeats)?;
    let shape = [vec![Size::ONE; repeats.len() - x.rank()], x.shape()].concat();
    let dims = || repeats.iter().cloned().zip(shape.iter().cloned());
    let spaced: Vec<Size> = dims().flat_map(|(_, extent)| [Size::ONE, extent]).collect();
    let tiled: Vec<Size> = dims().flat_map(<[Size; 2]>::from).collect();
    Ok(x.reshape(&spaced)
        .expand(&tiled)
        .reshape(&dims().map(|(count, extent)| count * extent).collect::<Vec<_>>()))
}

/// Without `dims`, it rolls the flattened tensor.
#[aten]
fn roll(x: Tensor, shifts: Vec<Size>, #[default([])] dims: Vec<i64>) -> Result<Tensor> {
    ensure!(!shifts.is_empty(), Runtime, "there must be at least one shift");
    if dims.is_empty() && shifts.len() == 1 {
        return Ok(roll(x.flattened(), shifts, vec![0])?.reshape(&x.shape()));
    }
    ensure!(shifts.len() == dims.len(), Runtime, "there must be a shift for each dim");
    if x.is_empty() {
        return Ok(x.like(x));
    }
    ensure!(x.rank() > 0, Index, "a 0-d tensor has no dim to roll");
    shifts.iter().zip(dims).try_fold(x, |x, (shift, dim)| {
        let dim = x.dim(dim)?;
        let kept = (-shift).modulo(x.size(dim));
        let pieces =
            vec![narrowed(x, dim, kept.clone(), x.size(dim) - &kept), narrowed(x, dim, Size::ZERO, kept)];
        cat(pieces, dim as i64)
    })
}

#[aten]
fn rot90(x: Tensor, #[default(1)] k: i64, #[default([0, 1])] dims: [i64; 2]) -> Result<Tensor> {
    let (rank, [first, second]) = (x.rank() as i64, dims);
    let valid = dims.iter().all(|dim| (-rank..rank).contains(dim)) && (first - second) % rank != 0;
    ensure!(valid, Runtime, "dims must be two different dims of the tensor");
    match k.rem_euclid(4) {
        0 => Ok(x),
        2 => flip(x, dims.into()),
        turns => transpose(flip(x, vec![if turns == 1 { second } else { first }])?, first, second),
    }
}

/// Splits the last three dims as `parts`, puts those in `order`, and merges them to `merged`.
fn reblocked(x: Tensor, parts: [Size; 5], order: [usize; 5], merged: [Size; 3]) -> Result<Tensor> {
    let leading = &x.shape()[..x.rank() - 3];
    let order: Vec<usize> = (0..leading.len()).chain(order.map(|part| leading.len() + part)).collect();
    let moved = x.reshape(&[leading, &parts].concat()).permute(&order);
    let format = x.layout().suggested_format();
    ensure!(
        x.is_empty() || format != MemoryFormat::ChannelsLast3d,
        Runtime,
        "the input must not be channels-last in 3-d"
    );
    moved.reshape(&[leading, &merged].concat()).in_format(format)
}

/// The channels, height and width of images that are to be scaled by the factor.
fn image_sizes(x: Tensor, factor: i64) -> Result<[Size; 3]> {
    ensure!(x.rank() >= 3, Runtime, "the input must have at least 3 dims");
    ensure!(factor > 0, Runtime, "the factor must be positive");
    ensure!(factor.checked_mul(factor).is_some(), Value, "the factor is too large");
    Ok([3, 2, 1].map(|from_end| x.size(x.rank() - from_end)))
}

fn divided(extent: &Size, name: &str, divisor: impl Into<Size>) -> Result<Size> {
    let divisor = divisor.into();
    let quotient = extent.floor_div(&divisor);
    ensure!(
        extent.equals(&quotient * &divisor),
        Runtime,
        "the {name} must be divisible by {}",
        divisor.hint()
    );
    Ok(quotient)
}

#[aten]
fn pixel_shuffle(x: Tensor, upscale_factor: i64) -> Result<Tensor> {
    let ([channels, height, width], factor) = (image_sizes(x, upscale_factor)?, Size::from(upscale_factor));
    let channels = divided(&channels, "number of channels", &factor * &factor)?;
    let merged = [channels.clone(), &height * &factor, &width * &factor];
    reblocked(x, [channels, factor.clone(), factor, height, width], [0, 3, 1, 4, 2], merged)
}

#[aten]
fn pixel_unshuffle(x: Tensor, downscale_factor: i64) -> Result<Tensor> {
    let ([channels, height, width], factor) =
        (image_sizes(x, downscale_factor)?, Size::from(downscale_factor));
    let (height, width) = (divided(&height, "height", &factor)?, divided(&width, "width", &factor)?);
    if x.is_empty() {
        // Eager leaves its sizes as they are.
        return Ok(x.like(x));
    }
    let merged = [&channels * &factor * &factor, height.clone(), width.clone()];
    reblocked(x, [channels, height, factor.clone(), width, factor], [0, 2, 4, 1, 3], merged)
}

#[aten(channel_shuffle, native_channel_shuffle)]
fn channel_shuffle(x: Tensor, groups: Size) -> Result<Tensor> {
    ensure!(x.rank() > 2, Runtime, "the input must have at least 3 dims");
    ensure!(groups.exceeds(0), Runtime, "the number of groups must be positive");
    let (shape, each) = (x.shape(), divided(&x.size(1), "number of channels", &groups)?);
    let grouped = x.reshape(&[&shape[..1], &[groups, each], &shape[2..]].concat());
    grouped.move_dim(1, 2).reshape(&shape).in_format(x.layout().suggested_format())
}
