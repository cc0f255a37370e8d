//! Sorting, and the statistics that depend on order. NaN is the greatest element, and the two zeros are equal.
//!
//! Of equal elements the earlier comes first, also where eager leaves that open.

use primfuse_ir::{Binary, trace};

use super::prelude::*;
use super::reduce::finish;
use super::scan::running;
use crate::shape::replaced;
use crate::tensor::extremes;

/// Int32 or int64 elements that are in the order of those of `x`.
pub fn sort_keys(x: Tensor) -> Tensor {
    let wide = if x.dtype().bits() == 64 { DType::I64 } else { DType::I32 };
    if !x.dtype().is_float() {
        return x.to(wide);
    }
    let bits = x.bitcast(if x.dtype().is_half() { DType::I16 } else { wide }).to(wide);
    let infinity = extremes(x.dtype())[1].bits() as i64;
    let magnitude = bits & (i64::MAX >> (64 - x.dtype().bits()));
    magnitude.gt(infinity).select(infinity + 1, bits.lt(0).select(-magnitude, magnitude))
}

/// The positions along `dim` of the `count` elements that stand from `start` on once the keys are sorted.
pub fn ranked(keys: Tensor, dim: usize, start: impl Into<Size>, count: impl Into<Size>) -> Tensor {
    let last = keys.rank() - 1;
    if keys.is_empty() {
        return Tensor::full(0, DType::I64, &replaced(&keys.shape(), dim, count));
    }
    Tensor::from(trace::sort(keys.move_dim(dim, last).value(), start.into(), count.into()))
        .move_dim(last, dim)
}

/// The positions that sort `x` along `dim`.
pub fn ascending_order(x: Tensor, dim: usize) -> Tensor {
    ranked(sort_keys(x), dim, 0, x.size(dim))
}

/// Each element's position along `dim`, shaped to broadcast.
fn positions(x: Tensor, dim: usize) -> Tensor {
    Tensor::iota(index_dtype(&x.size(dim)), x.size(dim)).along(dim, x.rank())
}

/// The first position along `dim` where the condition holds, or else the dim's size.
pub fn first_where(condition: Tensor, dim: usize) -> Tensor {
    condition.select(positions(condition, dim), &condition.size(dim)).amin(&[dim])
}

/// The size of `dim`, where a 0-d tensor counts as one element.
fn length(x: Tensor, dim: usize) -> Size {
    if x.rank() == 0 { Size::ONE } else { x.size(dim) }
}

/// The first `count` elements in sorted order, and their positions.
fn leading(x: Tensor, dim: usize, count: Size, descending: bool) -> [Tensor; 2] {
    if x.rank() == 0 {
        return [x, Tensor::full(0, DType::I64, &[])];
    }
    let order = ranked(if descending { !sort_keys(x) } else { sort_keys(x) }, dim, 0, count);
    [x.take_along(dim, order), order]
}

#[aten]
fn sort(x: Tensor, #[default(-1)] dim: i64, #[default(false)] descending: bool) -> Result<[Tensor; 2]> {
    let dim = x.dim(dim)?;
    Ok(leading(x, dim, length(x, dim), descending).map(|result| result.like(x)))
}

#[aten(sort.stable)]
fn stable_sort(
    x: Tensor,
    _stable: Option<bool>,
    #[default(-1)] dim: i64,
    #[default(false)] descending: bool,
) -> Result<[Tensor; 2]> {
    sort(x, dim, descending)
}

#[aten(argsort, argsort.stable)]
fn argsort(
    x: Tensor,
    #[default(-1)] dim: i64,
    #[default(false)] descending: bool,
    #[default(false)] _stable: bool,
) -> Result<Tensor> {
    Ok(sort(x, dim, descending)?[1])
}

#[aten]
fn msort(x: Tensor) -> Result<Tensor> {
    Ok(sort(x, 0, false)?[0])
}

#[aten]
fn topk(
    x: Tensor,
    k: Size,
    #[default(-1)] dim: i64,
    #[default(true)] largest: bool,
    #[default(true)] _sorted: bool,
) -> Result<[Tensor; 2]> {
    let dim = x.dim(dim)?;
    ensure!(!k.less(0) && !k.exceeds(length(x, dim)), Runtime, "k is out of range");
    Promotion::Numbers.apply(x.dtype())?;
    Ok(leading(x, dim, k, largest))
}

/// One element of each row along `dim`, and its position, which `choose` gives.
fn pick(x: Tensor, dim: i64, keepdim: bool, choose: impl FnOnce(usize) -> Tensor) -> Result<[Tensor; 2]> {
    let dim = x.dim(dim)?;
    if x.rank() == 0 {
        return Ok([x, Tensor::full(0, DType::I64, &[])]);
    }
    ensure!(x.size(dim).exceeds(0), Index, "a reduced dim must not have size 0");
    let position = if x.is_empty() {
        Tensor::full(0, DType::I64, &replaced(&x.shape(), dim, 1))
    } else {
        choose(dim).to(DType::I64)
    };
    Ok([x.take_along(dim, position), position].map(|result| finish(result, &[dim], keepdim)))
}

#[aten(promote = Numbers)]
fn kthvalue(
    x: Tensor,
    k: Size,
    #[default(-1)] dim: i64,
    #[default(false)] keepdim: bool,
) -> Result<[Tensor; 2]> {
    let length = length(x, x.dim(dim)?);
    ensure!(length.equals(0) || k.exceeds(0) && !k.exceeds(&length), Runtime, "k is out of range");
    let keys = sort_keys(x);
    pick(x, dim, keepdim, |dim| {
        first_where(keys.equal(keys.take_along(dim, ranked(keys, dim, k - 1, 1))), dim)
    })
}

/// The position of the middle key, or of the lower of two.
fn middle(keys: Tensor, dim: usize) -> Tensor {
    ranked(keys, dim, (keys.size(dim) - 1).floor_div(2), 1)
}

/// A row's first NaN is its median.
#[aten(median.dim, promote = Numbers)]
fn median_along(x: Tensor, dim: i64, #[default(false)] keepdim: bool) -> Result<[Tensor; 2]> {
    pick(x, dim, keepdim, |dim| {
        let (middle, nan) = (middle(sort_keys(x), dim), first_where(x.is_nan(), dim));
        if x.dtype().is_float() { nan.lt(&x.size(dim)).select(nan, middle) } else { middle }
    })
}

/// The NaNs go to the two ends in turn, which leaves the median of the others in the middle of the row.
#[aten(nanmedian.dim, promote = Numbers)]
fn nanmedian_along(x: Tensor, dim: i64, #[default(false)] keepdim: bool) -> Result<[Tensor; 2]> {
    if !x.dtype().is_float() {
        return median_along(x, dim, keepdim);
    }
    pick(x, dim, keepdim, |dim| {
        let (keys, nans) = (sort_keys(x), running(x.is_nan().to(DType::I32), dim, Binary::Add, 0));
        let goes_first = x.is_nan() & (nans & 1).equal(&x.size(dim).modulo(2));
        let middle = middle(goes_first.select(!keys, keys), dim);
        x.take_along(dim, middle).is_nan().select(0, middle)
    })
}

/// The median of no elements is a NaN, converted to the dtype.
fn of_all(x: Tensor, along: fn(Tensor, i64, bool) -> Result<[Tensor; 2]>) -> Result<Tensor> {
    if x.is_empty() {
        return Ok(Tensor::full(f64::NAN, x.dtype(), &[]));
    }
    Promotion::Numbers.apply(x.dtype())?;
    Ok(along(x.flattened(), 0, false)?[0])
}

#[aten]
fn median(x: Tensor) -> Result<Tensor> {
    of_all(x, median_along)
}

#[aten]
fn nanmedian(x: Tensor) -> Result<Tensor> {
    of_all(x, nanmedian_along)
}

/// Whether each element differs from the one before it along `dim`. The first is compared with itself.
pub fn changes(x: Tensor, dim: usize) -> Tensor {
    let before = Tensor::concat(&[x.slice(dim, 0, 1, 1), x.slice(dim, 0, x.size(dim) - 1, 1)], dim);
    x.not_equal(before)
}

/// For each element along `dim`, the last position up to its own where `starts` holds, or else 0.
pub fn run_starts(starts: Tensor, dim: usize) -> Tensor {
    running(starts.select(positions(starts, dim), 0), dim, Binary::Max, 0)
}

/// The least of the most frequent elements, where it last occurs. No NaN is equal to another.
#[aten]
fn mode(x: Tensor, #[default(-1)] dim: i64, #[default(false)] keepdim: bool) -> Result<[Tensor; 2]> {
    pick(x, dim, keepdim, |dim| {
        let order = ascending_order(x, dim);
        let repeats = positions(x, dim) - run_starts(changes(x.take_along(dim, order), dim), dim);
        order.take_along(dim, first_where(repeats.equal(repeats.amax(&[dim])), dim))
    })
}
