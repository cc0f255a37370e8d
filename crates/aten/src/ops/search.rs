//! Finding values in sorted sequences, and in sets.

use primfuse_ir::{Coordinate, ErrorKind};

use super::index::within;
use super::prelude::*;
use super::sort::{ascending_order, sort_keys};

/// One plan serves the lengths that need up to so many more halvings than others.
const SPARE_HALVINGS: usize = 4;
/// A sequence with this many elements for each value is read through its sorter, and not put in order first.
const FEW_SOUGHT: i64 = 16;
/// Comparing every pair is faster than sorting if one set is no larger than this.
const MOST_COMPARED: i64 = 32;

/// The elements of a sequence at these positions. It is a vector, or has a row for each row of positions.
pub fn elements_at(sequence: Tensor, positions: Tensor) -> Tensor {
    match sequence.rank() {
        1 => sequence.gather(&[Coordinate::Operand(1)], &[positions]),
        rank => sequence.take_along(rank - 1, positions),
    }
}

/// How many elements of the sorted sequence are below each value, or with `right`, not above it. The sequence is a
/// vector, or has a row along the last dim for each row of values. The result is int32 unless the rows are huge.
///
/// It looks at the elements that eager looks at, and so agrees with it about NaN and unsorted sequences too.
pub fn insertion_points(sequence: Tensor, values: Tensor, right: bool) -> Tensor {
    bisect(&sequence.size(sequence.rank() - 1), |positions| elements_at(sequence, positions), values, right)
}

fn bisect(length: &Size, read: impl Fn(Tensor) -> Tensor, values: Tensor, right: bool) -> Tensor {
    let mut start = Tensor::full(0, index_dtype(length), &values.shape());
    if values.is_empty() {
        return start;
    }
    let stride = if length.as_const().is_some() { 1 } else { SPARE_HALVINGS };
    let halvings = (0..63).step_by(stride).find(|&halvings| length.less(1 << halvings)).unwrap_or(63);
    let mut remaining = start + length;
    for _ in 0..halvings {
        let middle = start + (remaining >> 1);
        let found = read(middle);
        let passes = !(if right { found.gt(values) } else { found.ge(values) }) & remaining.gt(0);
        start = passes.select(middle + 1, start);
        remaining = passes.select(remaining - 1, remaining) >> 1;
    }
    start
}

#[aten(searchsorted.Tensor, searchsorted.Scalar)]
fn searchsorted(
    sorted_sequence: Tensor,
    x: Tensor,
    #[default(false)] out_int32: bool,
    #[default(false)] right: bool,
    side: Option<String>,
    sorter: Option<Tensor>,
) -> Result<Tensor> {
    let right = match side.as_deref() {
        None => right,
        Some("right") => true,
        Some("left") if !right => false,
        Some("left") => bail!(Runtime, "side and right must not be opposites"),
        Some(_) => bail!(Runtime, "side must be left or right"),
    };
    let shape = sorted_sequence.shape();
    let Some((length, rows)) = shape.split_last() else { bail!(Runtime, "the sequence must have a dim") };
    let fits = rows.is_empty() || x.rank() == shape.len() && same_sizes(rows, &x.shape()[..rows.len()]);
    ensure!(fits, Runtime, "the sequence must be a vector, or have a row for each row of values");
    ensure!(!out_int32 || length.less(i64::from(i32::MAX)), Runtime, "the sequence is too long for int32");
    if let Some(sorter) = sorter {
        sorter.check_like("the sorter", DType::I64, &shape)?;
        within(sorter, length, ErrorKind::Runtime)?;
    }
    let dtype = result_type(&[sorted_sequence, x]);
    if !x.is_empty() {
        Promotion::Numbers.apply(dtype)?;
    }
    let (sequence, x) = (sorted_sequence.to(dtype), x.to(dtype));
    let points = match sorter {
        Some(sorter) if (x.numel() * FEW_SOUGHT).less(sequence.numel()) => {
            bisect(length, |positions| elements_at(sequence, elements_at(sorter, positions)), x, right)
        }
        _ => insertion_points(sorter.map_or(sequence, |sorter| elements_at(sequence, sorter)), x, right),
    };
    Ok(points.to(if out_int32 { DType::I32 } else { DType::I64 }))
}

#[aten(bucketize.Tensor, bucketize.Scalar)]
fn bucketize(
    x: Tensor,
    boundaries: Tensor,
    #[default(false)] out_int32: bool,
    #[default(false)] right: bool,
) -> Result<Tensor> {
    ensure!(boundaries.rank() == 1, Runtime, "the boundaries must be a vector");
    searchsorted(boundaries, x, out_int32, right, None, None)
}

#[aten(isin.Tensor_Tensor)]
fn isin(
    elements: Tensor,
    test_elements: Tensor,
    #[default(false)] _assume_unique: bool,
    #[default(false)] invert: bool,
) -> Result<Tensor> {
    let sets = [elements, test_elements];
    ensure!(sets.iter().all(|set| set.dtype() != DType::Bool), NotImplemented, "not implemented for bool");
    let (dtype, last) = (result_type(&sets), elements.rank());
    let (elements, set) = (elements.to(dtype), test_elements.to(dtype).flattened());
    let found = if sets.iter().all(|set| set.numel().exceeds(MOST_COMPARED)) {
        let sorted = set.take_along(0, ascending_order(set, 0));
        elements_at(sorted, insertion_points(sort_keys(sorted), sort_keys(elements), false)).equal(elements)
    } else {
        elements.unsqueeze(last).equal(set).amax(&[last]).squeeze(&[last])
    };
    Ok(if invert { !found } else { found })
}

#[aten(isin.Tensor_Scalar)]
fn is_number(
    elements: Tensor,
    test_element: Scalar,
    #[default(false)] assume_unique: bool,
    #[default(false)] invert: bool,
) -> Result<Tensor> {
    isin(elements, *test_element, assume_unique, invert)
}

#[aten(isin.Scalar_Tensor)]
fn number_is_in(
    element: Scalar,
    test_elements: Tensor,
    #[default(false)] assume_unique: bool,
    #[default(false)] invert: bool,
) -> Result<Tensor> {
    isin(*element, test_elements, assume_unique, invert)
}
