//! Counts of the elements that fall in each bin.

use primfuse_ir::{Binary, Coordinate};

use super::prelude::*;
use super::range::linspace;
use super::search::{elements_at, insertion_points};

/// The sum of the weights, or else the count, for each of the bins. A larger number of a bin is passed over.
fn tally(numbers: Tensor, weights: Option<Tensor>, bins: &Size) -> Tensor {
    let weights = weights.unwrap_or_else(|| Tensor::full(1, index_dtype(&numbers.numel()), &numbers.shape()));
    let zeros = Tensor::full(0, weights.dtype(), &[bins + 1]);
    zeros.scatter(weights, &[Coordinate::Operand(1)], &[numbers], Some(Binary::Add)).slice(0, 0, bins, 1)
}

#[aten]
fn bincount(x: Tensor, weights: Option<Tensor>, #[default(0)] minlength: Size) -> Result<Tensor> {
    let numbers = x.to(Promotion::Integers.apply(x.dtype())?).to(DType::I64);
    ensure!(!minlength.less(0), Runtime, "minlength must not be negative");
    ensure!(x.rank() == 1, Runtime, "the input must be a vector");
    if x.is_empty() {
        return Ok(Tensor::full(0, DType::I64, &[minlength]));
    }
    let fits = weights.is_none_or(|weights| same_sizes(&weights.shape(), &x.shape()));
    ensure!(fits, Runtime, "the weights must be a vector as long as the input");
    // A negative number wraps around, as the greatest does.
    let (needed, []) = measure(numbers.lt(0).select(i64::MAX, numbers).amax(&[0]) + 1, [])?;
    ensure!(needed.exceeds(0), Runtime, "the input must be from 0 to 2^63 - 2");
    let bins = if minlength.less(&needed) { needed } else { minlength };
    let weights = weights.map(|own| if own.dtype() == DType::F32 { own } else { own.to(DType::F64) });
    Ok(tally(numbers, weights, &bins).to(weights.map_or(DType::I64, Tensor::dtype)))
}

/// How an element's bin is found. At an edge, these can differ by one.
#[derive(Clone, Copy)]
enum Lookup {
    Search,
    /// By proportion, for bins of one width.
    Estimate,
    /// The same, and then by the nearest edges.
    CorrectedEstimate,
}

/// Each element's bin, and whether it has one. The last bin includes both its edges.
fn locate(x: Tensor, edges: Tensor, lookup: Lookup) -> [Tensor; 2] {
    let bins = edges.size(0) - 1;
    let [low, high] = [Size::ZERO, bins.clone()].map(|end| edges.slice(0, end, 1, 1));
    let estimate = || {
        let scaled = ((x - low).rounded() * Tensor::from(&bins).to(x.dtype())).rounded();
        (scaled / (high - low).rounded()).rounded().to(index_dtype(&bins)).clamp(0, &bins)
    };
    let bin = match lookup {
        Lookup::Search => insertion_points(edges, x, true) - 1,
        Lookup::Estimate => low.equal(high).select(&bins.floor_div(2), estimate()),
        Lookup::CorrectedEstimate => {
            (-1..=1).fold(estimate() - 2, |bin, near: i64| bin + elements_at(edges, estimate() + near).le(x))
        }
    };
    [bin.clamp(0, &(bins - 1)), x.ge(low) & x.le(high)]
}

/// The points of `x`, which lie along its last dim, as one vector for each of `dims` coordinates.
fn coordinates(x: Tensor, dims: usize) -> Result<Vec<Tensor>> {
    ensure!(x.rank() >= 2, Runtime, "the input must have at least 2 dims");
    let last = x.rank() - 1;
    ensure!(x.size(last).equals(dims as i64), Runtime, "there must be bins for each coordinate of a point");
    Ok((0..dims as i64).map(|dim| x.slice(last, dim, 1, 1).flattened()).collect())
}

/// The histogram of the points of `x`.
fn count_points(
    x: Tensor,
    edges: &[Tensor],
    weight: Option<Tensor>,
    density: bool,
    lookup: Lookup,
) -> Result<Tensor> {
    let (coordinates, points) = (coordinates(x, edges.len())?, &x.shape()[..x.rank() - 1]);
    for own in edges {
        ensure!(
            own.dtype() == x.dtype() && own.rank() == 1,
            Runtime,
            "bins must be a vector of {}",
            x.dtype()
        );
        ensure!(own.size(0).exceeds(1), Runtime, "there must be at least one bin");
    }
    if let Some(weight) = weight {
        (if weight.rank() == 0 { weight.flattened() } else { weight }).check_like(
            "weight",
            x.dtype(),
            points,
        )?;
    }
    Promotion::Floats.apply(x.dtype())?;
    let shape: Vec<Size> = edges.iter().map(|own| own.size(0) - 1).collect();
    let bins: Size = shape.iter().product();
    let mut numbers = Tensor::full(0, index_dtype(&bins), &[points.iter().product()]);
    let mut counted = Tensor::from(!edges.is_empty());
    for ((&coordinate, &own), extent) in coordinates.iter().zip(edges).zip(&shape) {
        if !x.is_empty() {
            let [bin, inside] = locate(coordinate, own, lookup);
            (numbers, counted) = (numbers * extent + bin, counted & inside);
        }
    }
    let mut counts = tally(counted.select(numbers, &bins).tabulated(), weight.map(Tensor::flattened), &bins)
        .to(x.dtype())
        .rounded();
    if !density {
        return Ok(counts.reshape(&shape));
    }
    counts = (counts / counts.sum(&[0]).rounded()).reshape(&shape);
    for (dim, (own, extent)) in edges.iter().zip(&shape).enumerate() {
        let widths = own.slice(0, 1, extent, 1) - own.slice(0, 0, extent, 1);
        counts = counts.rounded() / widths.rounded().along(dim, shape.len());
    }
    Ok(counts)
}

/// The least and the greatest element of a vector.
fn span(x: Tensor) -> [Tensor; 2] {
    [x.amin(&[0]), x.amax(&[0])].map(|end| end.reshape(&[]))
}

/// The edges of bins of one width. A range without width is widened by `margin` on both sides.
fn even_edges(ends: [Tensor; 2], margin: f64, bins: &Size, dtype: DType) -> Result<Tensor> {
    let [low, high] = ends.map(|end| end.to(DType::F64));
    require(low.abs().lt(f64::INFINITY) & high.abs().lt(f64::INFINITY), || {
        error!(Runtime, "the range is not finite")
    })?;
    require(low.le(high), || error!(Runtime, "min must not exceed max"))?;
    let margin = low.equal(high).to(DType::F64) * margin;
    Ok(linspace(low - margin, high + margin, bins + 1, Options { dtype: Some(dtype) })?.rounded())
}

#[aten]
fn histc(
    x: Tensor,
    #[default(100)] bins: Size,
    #[default(0)] min: Scalar,
    #[default(0)] max: Scalar,
) -> Result<Tensor> {
    ensure!(bins.exceeds(0), Runtime, "there must be at least one bin");
    let (x, mut ends) = (x.flattened(), [min, max].map(|end| end.to(DType::F64)));
    if !x.is_empty() {
        let is_open = ends[0].equal(ends[1]);
        ends = [0, 1].map(|end| is_open.select(span(x)[end], ends[end]));
    }
    count_points(x.unsqueeze(1), &[even_edges(ends, 1.0, &bins, x.dtype())?], None, false, Lookup::Estimate)
}

#[aten]
fn _histogramdd_bin_edges(
    x: Tensor,
    bins: Vec<Size>,
    range: Option<Vec<Scalar>>,
    _weight: Option<Tensor>,
    #[default(false)] _density: bool,
) -> Result<Vec<Tensor>> {
    let coordinates = coordinates(x, bins.len())?;
    let fits = range.as_ref().is_none_or(|range| range.len() == 2 * bins.len());
    ensure!(fits, Runtime, "range must have two numbers for each coordinate");
    let edges = |(dim, coordinate): (usize, Tensor)| {
        let ends = match &range {
            Some(range) => [*range[2 * dim], *range[2 * dim + 1]],
            None if x.is_empty() => [0.into(), 1.into()],
            None if matches!(x.dtype(), DType::F32 | DType::F64) => span(coordinate),
            None => bail!(NotImplemented, "not implemented for {} without a range", x.dtype()),
        };
        even_edges(ends, 0.5, &bins[dim], x.dtype())
    };
    coordinates.into_iter().enumerate().map(edges).collect()
}

#[aten]
fn _histogramdd_from_bin_cts(
    x: Tensor,
    bins: Vec<Size>,
    range: Option<Vec<Scalar>>,
    weight: Option<Tensor>,
    #[default(false)] density: bool,
) -> Result<Tensor> {
    let edges = _histogramdd_bin_edges(x, bins, range, weight, density)?;
    count_points(x, &edges, weight, density, Lookup::CorrectedEstimate)
}

#[aten]
fn _histogramdd_from_bin_tensors(
    x: Tensor,
    bins: Vec<Tensor>,
    weight: Option<Tensor>,
    #[default(false)] density: bool,
) -> Result<Tensor> {
    count_points(x, &bins, weight, density, Lookup::Search)
}

#[aten(histogram.bin_ct)]
fn histogram(
    x: Tensor,
    #[default(100)] bins: Size,
    range: Option<Vec<Scalar>>,
    weight: Option<Tensor>,
    #[default(false)] density: bool,
) -> Result<[Tensor; 2]> {
    let (x, weight) = (x.flattened().unsqueeze(1), weight.map(Tensor::flattened));
    let edges = _histogramdd_bin_edges(x, vec![bins], range, weight, density)?;
    Ok([count_points(x, &edges, weight, density, Lookup::CorrectedEstimate)?, edges[0]])
}

#[aten(histogram.bins_tensor)]
fn histogram_with_edges(
    x: Tensor,
    bins: Tensor,
    weight: Option<Tensor>,
    #[default(false)] density: bool,
) -> Result<[Tensor; 2]> {
    let (x, weight) = (x.flattened().unsqueeze(1), weight.map(Tensor::flattened));
    Ok([count_points(x, &[bins], weight, density, Lookup::Search)?, bins])
}
