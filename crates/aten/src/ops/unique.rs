//! The distinct elements or slices of a tensor. No NaN is equal to another.

use primfuse_ir::{Binary, Coordinate, Value, trace};

use super::prelude::*;
use super::scan::running;
use super::selection::{count_set, positions_set};
use super::sort::{ascending_order, changes, first_where, run_starts, sort_keys};
use crate::layout;
use crate::shape::replaced;

/// The elements of a vector, or the rows of a matrix, at these positions.
fn take(x: Tensor, positions: Tensor) -> Tensor {
    let shape = replaced(&x.shape(), 0, positions.numel());
    x.take_along(0, positions.along(0, x.rank()).expand(&shape))
}

/// What stands for a result that was not asked for.
fn nothing() -> Tensor {
    Tensor::full(0, DType::I64, &[Size::ZERO])
}

/// One row from each run of equal ones, the number of each row's run, and the length of each run. The rows are
/// first put in `order`.
fn runs(rows: Tensor, order: Option<Tensor>) -> Result<[Tensor; 3]> {
    let length = rows.size(0);
    let own = Tensor::iota(index_dtype(&length), length.clone());
    let starts =
        changes(order.map_or(rows, |order| take(rows, order)), 0).amax(&[1]).squeeze(&[1]) | own.equal(0);
    let (count, [starts, kept]) = measure(count_set(starts), [starts, order.unwrap_or_else(nothing)])?;
    let (order, firsts) = (order.and(Some(kept)), positions_set(starts, &count));
    let ends = Tensor::concat(
        &[firsts.slice(0, 1, &count - 1, 1), Tensor::full(&length, own.dtype(), &[Size::ONE])],
        0,
    );
    let numbers = (running(starts.to(own.dtype()), 0, Binary::Add, 0) - 1).to(DType::I64);
    let (chosen, numbers) = match order {
        None => (firsts, numbers),
        Some(order) => {
            let blank = Tensor::full(0, DType::I64, &[length]);
            (take(order, firsts), blank.scatter(numbers, &[Coordinate::Operand(1)], &[order], None))
        }
    };
    Ok([take(rows, chosen), numbers, (ends - firsts).to(DType::I64)])
}

/// The same for a vector of bools, which need no sorting.
fn truth_values(x: Tensor) -> Result<[Tensor; 3]> {
    let trues = count_set(x).to(DType::I64);
    let falses = Tensor::from(&x.numel()) - trues;
    let (count, [falses]) = measure(trues.min(1) + falses.min(1), [falses])?;
    let values = Tensor::iota(DType::I32, count).gt(0) | falses.equal(0);
    Ok([values, (x & falses.gt(0)).to(DType::I64), values.select(Tensor::from(&x.numel()) - falses, falses)])
}

fn distinct_elements(x: Tensor, sorts: bool, inverse: bool, counts: bool) -> Result<[Tensor; 3]> {
    let flat = x.flattened();
    let [values, numbers, lengths] = match sorts {
        _ if x.is_empty() => [flat, nothing(), nothing()],
        true if x.dtype() == DType::Bool => truth_values(flat)?,
        _ => runs(flat.unsqueeze(1), sorts.then(|| ascending_order(flat, 0)))?,
    };
    let numbers = if inverse { numbers.reshape(&x.shape()) } else { nothing() };
    Ok([values.flattened(), numbers, if counts { lengths } else { nothing() }])
}

/// The positions that sort the rows of a matrix of keys by their first differing column.
///
/// It is a quicksort of all groups at once, where a group holds the rows that have not yet been told apart. Each
/// round orders a group by where and how its rows first differ from its middle one, and so a long common
/// prefix costs no more rounds than a short one.
fn row_order(keys: Tensor) -> Tensor {
    let (length, width) = (keys.size(0), keys.size(1));
    let own = Tensor::iota(DType::I64, length.clone());
    let refine = |state: &[Value]| {
        let [order, first] = [state[0], state[1]].map(Tensor::from);
        let zeros = Tensor::full(0, DType::I64, &own.shape());
        let last = zeros.scatter(own, &[Coordinate::Operand(1)], &[first], None);
        let middle = take(order, (first + take(last, first)) >> 1);
        let column =
            first_where(take(keys, order).not_equal(take(keys, middle)), 1).squeeze(&[1]).to(DType::I64);
        let key_in = |row| keys.gather(&[Coordinate::Operand(1), Coordinate::Operand(2)], &[row, column]);
        let side = key_in(order).lt(key_in(middle)).select(column, Tensor::from(&(&width * 2)) - column);
        let (major, minor) = (first * &(&width * 2 + 1) + side, key_in(order));
        let by_minor = ascending_order(minor, 0);
        let moved = take(by_minor, ascending_order(take(major, by_minor), 0));
        let starts = changes(take(major, moved), 0) | changes(take(minor, moved), 0);
        let goes_on = column.lt(&width).amax(&[0]) & (!starts & own.gt(0)).amax(&[0]);
        [take(order, moved), run_starts(starts, 0).to(DType::I64), goes_on.reshape(&[])]
            .map(Tensor::value)
            .into()
    };
    let initial = [own, Tensor::full(0, DType::I64, &[length]), true.into()].map(Tensor::value);
    trace::repeat_while(&initial, |state| state[2], refine)[0].into()
}

/// Like eager, it gives the inverse and the counts whether or not they were asked for.
fn distinct_slices(x: Tensor, dim: i64, sorts: bool) -> Result<[Tensor; 3]> {
    ensure!(x.rank() > 0, Index, "a 0-d tensor has no dims");
    let dim = x.dim(dim)?;
    let slices = x.move_dim(dim, 0);
    let width: Size = slices.shape()[1..].iter().product();
    ensure!(width.exceeds(0), Runtime, "no dim but the chosen one may have size 0");
    if x.is_empty() {
        return Ok([x, nothing(), nothing()]);
    }
    let rows = slices.reshape(&[x.size(dim), width]);
    let [rows, numbers, lengths] = runs(rows, sorts.then(|| row_order(sort_keys(rows))))?;
    let values = rows.reshape(&replaced(&slices.shape(), 0, rows.size(0))).move_dim(0, dim);
    let innermost_first = (0..x.rank()).rev().filter(|&own| own != dim).chain([dim]);
    Ok([values.with_strides(layout::dense(&values.shape(), innermost_first)), numbers, lengths])
}

#[aten]
fn _unique2(
    x: Tensor,
    #[default(true)] _sorted: bool,
    #[default(false)] return_inverse: bool,
    #[default(false)] return_counts: bool,
) -> Result<[Tensor; 3]> {
    distinct_elements(x, true, return_inverse, return_counts)
}

#[aten]
fn _unique(
    x: Tensor,
    #[default(true)] _sorted: bool,
    #[default(false)] return_inverse: bool,
) -> Result<[Tensor; 2]> {
    distinct_elements(x, true, return_inverse, false).map(|[values, inverse, _]| [values, inverse])
}

#[aten]
fn unique_dim(
    x: Tensor,
    dim: i64,
    #[default(true)] _sorted: bool,
    #[default(false)] _return_inverse: bool,
    #[default(false)] _return_counts: bool,
) -> Result<[Tensor; 3]> {
    distinct_slices(x, dim, true)
}

#[aten]
fn unique_consecutive(
    x: Tensor,
    #[default(false)] return_inverse: bool,
    #[default(false)] return_counts: bool,
    dim: Option<i64>,
) -> Result<[Tensor; 3]> {
    match dim {
        Some(dim) if dim != 0 || x.rank() != 1 => distinct_slices(x, dim, false),
        _ => distinct_elements(x, false, return_inverse, return_counts),
    }
}

#[aten]
fn unique_dim_consecutive(
    x: Tensor,
    dim: i64,
    #[default(false)] _return_inverse: bool,
    #[default(false)] _return_counts: bool,
) -> Result<[Tensor; 3]> {
    distinct_slices(x, dim, false)
}
