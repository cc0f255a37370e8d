//! Sums, means and maxima over bags of an embedding's rows.

use primfuse_ir::{Binary, ErrorKind, trace};

use super::index::{Places, within};
use super::prelude::*;
use super::scan::running;
use super::segment::{owners, places_along};
use crate::item::{FromItem, Item};

/// Shorter bags gain nothing from being summed in runs.
const SHORTEST_MEAN: i64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Sum,
    Mean,
    Max,
}

impl FromItem for Mode {
    fn from_item(item: Item) -> Result<Self> {
        Ok(match i64::from_item(item)? {
            0 => Self::Sum,
            1 => Self::Mean,
            2 => Self::Max,
            _ => bail!(Runtime, "mode must be 0 (sum), 1 (mean) or 2 (max)"),
        })
    }
}

/// The indices or offsets as an int64 vector.
fn flattened(indices: Tensor) -> Result<Tensor> {
    let is_index = matches!(indices.dtype(), DType::I32 | DType::I64);
    ensure!(is_index, Runtime, "indices and offsets must be int32 or int64");
    Ok(indices.reshape(&[indices.numel()]).to(DType::I64))
}

fn check_matrix(name: &str, x: Tensor) -> Result<()> {
    ensure!(x.rank() == 2 && x.dtype().is_float(), Runtime, "{name} must be a matrix of floats");
    Ok(())
}

/// The rows at these indices, of a matrix as wide as `like`.
fn rows(indices: Tensor, like: Tensor) -> Places {
    places_along(0, indices, vec![indices.size(0), like.size(1)])
}

/// Folds each row of `terms` into the row at its index, of `count` rows that start as `first`.
fn collected(terms: Tensor, indices: Tensor, count: &Size, first: impl Into<Tensor>, op: Binary) -> Tensor {
    let totals = Tensor::full(first, terms.dtype(), &[count.clone(), terms.size(1)]);
    rows(indices, terms).write(totals, terms, Some(op))
}

/// The column of how often each of `count` values is among the counted indices.
fn tally(indices: Tensor, counted: Tensor, count: &Size) -> Tensor {
    collected(counted.to(DType::I64).expand(&[indices.size(0), Size::ONE]), indices, count, 0, Binary::Add)
}

fn check_scales(per_sample_weights: Option<Tensor>, dtype: DType, length: &Size, mode: Mode) -> Result<()> {
    let Some(weights) = per_sample_weights else { return Ok(()) };
    ensure!(mode == Mode::Sum, Runtime, "per_sample_weights are only supported with mode='sum'");
    weights.check_like("per_sample_weights", dtype, std::slice::from_ref(length))
}

fn scaled(terms: Tensor, per_sample_weights: Option<Tensor>) -> Tensor {
    per_sample_weights.map_or(terms, |weights| terms * weights.unsqueeze(1))
}

/// Gives rows to be summed, so that they are not stored. Its argument picks their positions from a vector with an
/// element for each index.
type Terms<'a> = &'a dyn Fn(&dyn Fn(Tensor) -> Tensor) -> Tensor;

/// The sums of `runs` runs of `size` rows each. They are made in registers, and by all threads.
fn run_sums(terms: Tensor, runs: &Size, size: &Size) -> Tensor {
    terms.reshape(&[runs.clone(), size.clone(), terms.size(1)]).sum(&[1]).squeeze(&[1])
}

fn sums_one_by_one(terms: Terms, starts: Tensor, length: &Size) -> Tensor {
    collected(terms(&|own| own), owners(starts, length), &starts.size(0), 0, Binary::Add)
}

/// Cuts each bag into runs of about half the mean length, so that few rows are left to be added one by one.
fn ragged_sums(terms: Terms, starts: Tensor, length: &Size) -> Tensor {
    let count = starts.size(0);
    if length.less(&count * SHORTEST_MEAN) {
        return sums_one_by_one(terms, starts, length);
    }
    let size = length.floor_div(&count * 2);
    let most_runs = length.floor_div(&size) + &count;
    let ends = starts.padded(&[Size::ZERO], &[Size::ONE], length.into()).slice(0, 1, &count, 1);
    let runs = (ends - starts + &(&size - 1)) / &size;
    let first_runs = running(runs, 0, Binary::Add, 0) - runs;
    let bags = owners(first_runs, &most_runs);
    let of_bag = |vector: Tensor| picked(vector, bags).unsqueeze(1);
    let [run, within] = [&most_runs, &size].map(|extent| Tensor::iota(DType::I64, extent.clone()));
    let positions = of_bag(starts) + (run.unsqueeze(1) - of_bag(first_runs)) * &size + within;
    // Past its bag's end, a run reads the last row again, which is in the cache.
    let flat = |x: Tensor| x.reshape(&[&most_runs * &size]);
    let (is_inside, positions) = (flat(positions.lt(of_bag(ends))), flat(positions.min(of_bag(ends) - 1)));
    let terms = is_inside.unsqueeze(1).select(terms(&|own| picked(own, positions)), 0);
    collected(run_sums(terms, &most_runs, &size), bags, &count, 0, Binary::Add)
}

fn picked(vector: Tensor, positions: Tensor) -> Tensor {
    if vector.rank() == 0 { vector } else { Places::slices(vector, 0, positions).read(vector) }
}

/// Each bag's sum. A matrix of indices arrives as bags of one size.
fn sums(terms: Terms, starts: Tensor, length: &Size) -> Tensor {
    let count = starts.size(0);
    if count.equals(0) || length.equals(0) {
        return sums_one_by_one(terms, starts, length);
    }
    let ragged = || ragged_sums(terms, starts, length);
    if !length.modulo(&count).equals(0) {
        return ragged();
    }
    let size = length.floor_div(&count);
    let is_even = starts.equal(Tensor::iota(DType::I64, count.clone()) * &size).amin(&[0]);
    let even = || run_sums(terms(&|own| own), &count, &size);
    trace::branch(is_even.reshape(&[]).value(), || vec![even().value()], || vec![ragged().value()])[0].into()
}

/// Each bag's greatest elements, and the positions where they first are. Only a NaN that opens a bag counts.
fn maxima(terms: Tensor, bags: Tensor, counted: Tensor, count: &Size) -> [Tensor; 2] {
    let length = terms.size(0);
    let position = Tensor::iota(index_dtype(&length), length.clone()).unsqueeze(1);
    let first =
        |chosen: Tensor| collected(chosen.select(position, &length), bags, count, &length, Binary::Min);
    let opens = position.equal(rows(bags, position).read(first(counted)));
    let competes = opens | (counted & !terms.is_nan());
    let best =
        collected(competes.select(terms, f64::NEG_INFINITY), bags, count, f64::NEG_INFINITY, Binary::Max);
    [best, first(competes & (terms.is_nan() | terms.equal(rows(bags, terms).read(best))))]
}

/// The bags' values, each index's bag, the bags' sizes, and the rows that hold the maxima.
///
/// Eager has a quicker kernel for some sums. That one leaves out what follows the last offset, and finds no bags.
#[aten]
fn _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    #[default(false)] _scale_grad_by_freq: bool,
    #[default(0)] mode: Mode,
    #[default(false)] _sparse: bool,
    per_sample_weights: Option<Tensor>,
    #[default(false)] include_last_offset: bool,
    #[default(-1)] padding_idx: Size,
) -> Result<[Tensor; 4]> {
    check_matrix("weight", weight)?;
    ensure!(
        matches!(indices.rank(), 1 | 2) && offsets.rank() == 1,
        Runtime,
        "indices and offsets must be vectors"
    );
    let index_dtype = result_type(&[indices, offsets]);
    let (indices, offsets) = (flattened(indices)?, flattened(offsets)?);
    let (length, count) = (indices.size(0), offsets.size(0) - i64::from(include_last_offset));
    ensure!(!count.less(0), Runtime, "include_last_offset needs at least one offset");
    if offsets.size(0).exceeds(0) {
        let steps = offsets.size(0) - 1;
        let rising = offsets.slice(0, 0, &steps, 1).le(offsets.slice(0, 1, &steps, 1));
        require(offsets.slice(0, 0, 1, 1).equal(0), || error!(Runtime, "offsets[0] has to be 0"))?;
        require(offsets.le(&length), || error!(Runtime, "an offset is past the end of the indices"))?;
        require(rising, || error!(Runtime, "the offsets must not fall"))?;
    }
    let has_unit_stride = |x: Tensor| x.layout().strides.last().is_none_or(|stride| stride.equals(1));
    let quick = mode != Mode::Max
        && weight.dtype() != DType::F64
        && padding_idx.less(0)
        && has_unit_stride(weight)
        && per_sample_weights.is_none_or(has_unit_stride);

    let starts = offsets.slice(0, 0, &count, 1);
    let bags = owners(starts, &length);
    let indices = within(indices, &weight.size(0), ErrorKind::Runtime)?;
    check_scales(per_sample_weights, weight.dtype(), &length, mode)?;
    let (counted, sizes) = if padding_idx.less(0) {
        let bounds = starts.padded(&[Size::ZERO], &[Size::ONE], (&length).into());
        (true.into(), (bounds.slice(0, 1, &count, 1) - starts).unsqueeze(1))
    } else {
        let counted = indices.not_equal(&padding_idx).unsqueeze(1);
        (counted, tally(bags, counted, &count))
    };
    let terms = |pick: &dyn Fn(Tensor) -> Tensor| {
        scaled(rows(pick(indices), weight).read(weight), per_sample_weights.map(pick))
    };
    let reported = if mode == Mode::Sum { Tensor::full(0, DType::I64, &sizes.shape()) } else { sizes };
    let (values, sources) = if mode == Mode::Max {
        let [best, position] = maxima(terms(&|own| own), bags, counted, &count);
        let sources = places_along(0, position, position.shape());
        let sources = Places { coordinates: sources.coordinates[..1].to_vec(), ..sources }.read(indices);
        (sizes.equal(0).select(0, best), sizes.equal(0).select(0, sources))
    } else {
        let before_end = || Tensor::iota(DType::I64, length.clone()).lt(offsets.slice(0, &count, 1, 1));
        let summed = if quick && include_last_offset { before_end().unsqueeze(1) } else { counted };
        let dtype = computed(weight.dtype());
        let sums = sums(&|pick| pick(summed).select(terms(pick), 0).to(dtype), starts, &length);
        (if mode == Mode::Mean { sums / sizes.max(1) } else { sums }, reported.squeeze(&[1]))
    };
    let bags = if quick && mode == Mode::Sum { Tensor::full(0, DType::I64, &[Size::ZERO]) } else { bags };
    Ok([
        values.to(weight.dtype()),
        bags.to(index_dtype),
        reported.squeeze(&[1]).to(index_dtype),
        sources.to(index_dtype),
    ])
}

/// The same, but a sum's last two results, which are zeros, have an element for each offset.
#[aten]
fn _embedding_bag_forward_only(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    #[default(false)] scale_grad_by_freq: bool,
    #[default(0)] mode: Mode,
    #[default(false)] sparse: bool,
    per_sample_weights: Option<Tensor>,
    #[default(false)] include_last_offset: bool,
    #[default(-1)] padding_idx: Size,
) -> Result<[Tensor; 4]> {
    let results @ [values, bags, ..] = _embedding_bag(
        weight,
        indices,
        offsets,
        scale_grad_by_freq,
        mode,
        sparse,
        per_sample_weights,
        include_last_offset,
        padding_idx,
    )?;
    let zeros = Tensor::full(0, bags.dtype(), &offsets.shape());
    Ok(if mode == Mode::Sum { [values, bags, zeros, zeros] } else { results })
}

/// Each index's bag, which is found again if the forward left that out.
fn bags_of(indices: Tensor, offsets: Tensor, offset2bag: Tensor) -> Result<Tensor> {
    if offset2bag.is_empty() { Ok(owners(flattened(offsets)?, &indices.numel())) } else { Ok(offset2bag) }
}

/// The gradient of each index's bag, and the column of whether the index counts.
fn by_index(grad: Tensor, indices: Tensor, bags: Tensor, padding_idx: &Size) -> Result<[Tensor; 2]> {
    let bags = flattened(bags)?;
    ensure!(bags.numel().equals(indices.numel()), Runtime, "offset2bag must have an element for each index");
    let counted = indices.not_equal(padding_idx) & bags.ge(0) & bags.lt(&grad.size(0));
    Ok([rows(bags, grad).read(grad), counted.unsqueeze(1)])
}

#[aten]
fn _embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: Size,
    scale_grad_by_freq: bool,
    mode: Mode,
    sparse: bool,
    per_sample_weights: Option<Tensor>,
    #[default(-1)] padding_idx: Size,
) -> Result<Tensor> {
    ensure!(!sparse, Unsupported, "the gradient is a sparse tensor");
    _embedding_bag_dense_backward(
        grad,
        indices,
        bags_of(indices, offsets, offset2bag)?,
        bag_size,
        maximum_indices,
        num_weights,
        scale_grad_by_freq,
        mode,
        per_sample_weights,
        padding_idx,
    )
}

#[aten]
fn _embedding_bag_dense_backward(
    grad: Tensor,
    indices: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: Size,
    scale_grad_by_freq: bool,
    mode: Mode,
    per_sample_weights: Option<Tensor>,
    #[default(-1)] padding_idx: Size,
) -> Result<Tensor> {
    check_matrix("grad", grad)?;
    let shape = [num_weights.clone(), grad.size(1)];
    check_extents(&shape)?;
    let sizes = flattened(bag_size)?.unsqueeze(1);
    ensure!(mode == Mode::Sum || sizes.size(0).equals(grad.size(0)), Runtime, "each bag must have a size");
    if mode == Mode::Max {
        ensure!(
            same_sizes(&maximum_indices.shape(), &grad.shape()),
            Runtime,
            "each maximum must have an index"
        );
        let places = places_along(0, within(maximum_indices, &num_weights, ErrorKind::Index)?, grad.shape());
        let zeros = Tensor::full(0, grad.dtype(), &shape);
        return Ok(places.write(zeros, sizes.equal(0).select(0, grad), Some(Binary::Add)));
    }
    let indices = within(flattened(indices)?, &num_weights, ErrorKind::Runtime)?;
    let grad = if mode == Mode::Mean { grad / sizes.max(1) } else { grad };
    let [terms, counted] = by_index(grad, indices, offset2bag, &padding_idx)?;
    check_scales(per_sample_weights, grad.dtype(), &indices.size(0), mode)?;
    let mut terms = scaled(terms, per_sample_weights);
    if scale_grad_by_freq {
        let frequencies = tally(indices, true.into(), &num_weights);
        terms = terms / rows(indices, frequencies).read(frequencies);
    }
    Ok(collected(counted.select(terms, 0), indices, &num_weights, 0, Binary::Add))
}

#[aten]
fn _embedding_bag_per_sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    mode: Mode,
    #[default(-1)] padding_idx: Size,
) -> Result<Tensor> {
    ensure!(mode == Mode::Sum, Runtime, "per_sample_weights are only supported with mode='sum'");
    check_matrix("weight", weight)?;
    check_matrix("grad", grad)?;
    grad.check_like("grad", weight.dtype(), &[grad.size(0), weight.size(1)])?;
    let indices = within(flattened(indices)?, &weight.size(0), ErrorKind::Runtime)?;
    let [terms, counted] = by_index(grad, indices, bags_of(indices, offsets, offset2bag)?, &padding_idx)?;
    Ok(counted.select((terms * rows(indices, weight).read(weight)).sum(&[1]), 0).squeeze(&[1]))
}
