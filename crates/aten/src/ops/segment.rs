//! Reductions over runs of consecutive slices.

use primfuse_ir::{Binary, Coordinate, Literal, trace};

use super::index::Places;
use super::prelude::*;
use super::scan::running;
use crate::shape::replaced;

/// The places in a tensor of the same rank that the elements of `shape` have if `index` replaces their `dim`.
pub fn places_along(dim: usize, index: Tensor, shape: Vec<Size>) -> Places {
    let coordinate = |own| if own == dim { Coordinate::Operand(1) } else { Coordinate::Dim(own) };
    let index = index.reshape(&[index.shape(), vec![Size::ONE; shape.len() - index.rank()]].concat());
    Places { coordinates: (0..shape.len()).map(coordinate).collect(), indices: vec![index], shape }
}

/// For each of `length` positions along the last dim, how many of `starts` are there. Bools saturate.
fn openings(starts: Tensor, length: &Size, dtype: DType) -> Tensor {
    let dim = starts.rank() - 1;
    let none = Tensor::full(0, dtype, &replaced(&starts.shape(), dim, length + 1));
    places_along(dim, starts, starts.shape())
        .write(none, 1.into(), Some(Binary::Add))
        .slice(dim, 0, length, 1)
}

/// For each of `length` positions along the last dim, the last of the rising `starts` that is not after it, or -1.
pub fn owners(starts: Tensor, length: &Size) -> Tensor {
    let dim = starts.rank() - 1;
    running(openings(starts, length, index_dtype(&starts.size(dim))), dim, Binary::Add, 0) - 1
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fold {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
}

fn identity(op: Binary) -> f64 {
    match op {
        Binary::Mul => 1.0,
        Binary::Max => f64::NEG_INFINITY,
        Binary::Min => f64::INFINITY,
        _ => 0.0,
    }
}

/// Checked segments of the data.
struct Segments {
    fold: Fold,
    axis: usize,
    /// Of the result.
    shape: Vec<Size>,
    /// Where each segment starts, and where the last ends.
    bounds: Tensor,
    /// These broadcast to the result.
    lengths: Tensor,
    /// Each element's place in the result. Those outside all segments have one more place, after the last.
    places: Places,
    inside: Tensor,
}

impl Segments {
    fn new(
        data: Tensor,
        reduce: &str,
        lengths: Option<Tensor>,
        offsets: Option<Tensor>,
        axis: i64,
    ) -> Result<Self> {
        let axis = data.dim(axis)?;
        let Some(given) = offsets.or(lengths) else {
            bail!(Runtime, "either lengths or offsets must be defined")
        };
        let fits = data.rank() > 0
            && given.rank() == axis + 1
            && same_sizes(&given.shape()[..axis], &data.shape()[..axis])
            && (offsets.is_none() || given.size(axis).exceeds(0));
        ensure!(
            fits,
            Runtime,
            "lengths or offsets must have the data's dims before the axis, and then one more"
        );
        let fold = match reduce {
            "sum" => Fold::Sum,
            "mean" => Fold::Mean,
            "prod" => Fold::Prod,
            "max" | "amax" => Fold::Max,
            "min" | "amin" => Fold::Min,
            _ => bail!(Runtime, "reduce must be sum, prod, mean, max or min"),
        };
        let is_index = matches!(given.dtype(), DType::I32 | DType::I64);
        ensure!(is_index, NotImplemented, "lengths or offsets must be int32 or int64");
        Promotion::Floats.apply(data.dtype())?;
        let bounds = match offsets {
            Some(offsets) => offsets.to(DType::I64),
            None => {
                let first = Tensor::full(0, DType::I64, &replaced(&given.shape(), axis, 1));
                Tensor::concat(&[first, running(given.to(DType::I64), axis, Binary::Add, 0)], axis)
            }
        };
        let count = bounds.size(axis) - 1;
        let lengths = bounds.slice(axis, 1, &count, 1) - bounds.slice(axis, 0, &count, 1);
        require(lengths.ge(0), || error!(Runtime, "a segment has a negative length"))?;
        require(bounds.ge(0) & bounds.le(&data.size(axis)), || {
            error!(Runtime, "a segment is outside the data")
        })?;
        let owners = owners(bounds, &data.size(axis));
        let places = places_along(axis, owners.lt(0).select(&count, owners), data.shape());
        let lengths = lengths.reshape(&replaced(&places.indices[0].shape(), axis, &count));
        let inside = places.indices[0].lt(&count);
        Ok(Self { fold, axis, shape: replaced(&data.shape(), axis, count), bounds, lengths, places, inside })
    }

    fn folded(&self, first: Tensor, elements: Tensor, op: Binary) -> Tensor {
        let count = &self.shape[self.axis];
        if self.axis + 1 == elements.rank() && !elements.is_empty() {
            return self.folded_in_passing(first.to(elements.dtype()), elements, op);
        }
        let totals = Tensor::full(first, elements.dtype(), &replaced(&self.shape, self.axis, count + 1));
        self.places.write(totals, elements, Some(op)).slice(self.axis, 0, count, 1)
    }

    /// Single elements are quicker to fold in a running total than in memory.
    fn folded_in_passing(&self, first: Tensor, elements: Tensor, op: Binary) -> Tensor {
        let (held, axis) = (computed(elements.dtype()), self.axis);
        let opens = openings(self.bounds, &elements.size(axis), DType::Bool);
        let [firsts, terms] = [first, elements].map(|each| each.to(held).expand(&elements.shape()).value());
        let operands = [opens.value().select(firsts.binary(op, terms), terms), opens.value()];
        let identity = [Literal::from_f64(held, identity(op)), Literal::from_i64(DType::Bool, 0)];
        let passing = trace::scan(&operands, axis, &identity, |a, b| {
            vec![b[1].select(b[0], a[0].binary(op, b[0])), a[1] | b[1]]
        });
        let ends = self.bounds.slice(axis, 1, &self.shape[axis], 1);
        let totals = places_along(axis, ends - 1, self.shape.clone()).read(passing[0].into());
        self.lengths.equal(0).select(first, totals).to_unrounded(elements.dtype())
    }

    /// Gives each element the value of its segment.
    fn spread(&self, values: Tensor) -> Tensor {
        self.places.read(values)
    }

    /// How many elements of each segment are marked.
    fn marked(&self, marks: Tensor) -> Tensor {
        self.folded(0.into(), marks.to(index_dtype(&marks.size(self.axis))), Binary::Add)
    }
}

#[aten]
fn segment_reduce(
    data: Tensor,
    reduce: String,
    lengths: Option<Tensor>,
    indices: Option<Tensor>,
    offsets: Option<Tensor>,
    #[default(0)] axis: i64,
    #[default(false)] r#unsafe: bool,
    initial: Option<Scalar>,
) -> Result<Tensor> {
    ensure!(indices.is_none(), Runtime, "a reduction by indices is not supported");
    let segments = Segments::new(data, &reduce, lengths, offsets, axis)?;
    if offsets.is_none() && !r#unsafe {
        ensure!(!segments.lengths.is_empty(), Runtime, "there must be at least one length");
        let covered = segments.lengths.sum(&[segments.axis]).equal(&data.size(segments.axis));
        require(covered, || error!(Runtime, "each row of lengths must sum to the size of the axis"))?;
    }
    let op = match segments.fold {
        Fold::Sum | Fold::Mean => Binary::Add,
        Fold::Prod => Binary::Mul,
        Fold::Max => Binary::Max,
        Fold::Min => Binary::Min,
    };
    let first = initial.map_or(Ok(identity(op).into()), |initial| initial.cast(data.dtype()))?;
    let totals = segments.folded(first, data, op);
    let least_divisor = i64::from(initial.is_some());
    Ok(if segments.fold == Fold::Mean { totals / segments.lengths.max(least_divisor) } else { totals })
}

#[aten]
fn _segment_reduce_backward(
    grad: Tensor,
    output: Tensor,
    data: Tensor,
    reduce: String,
    lengths: Option<Tensor>,
    offsets: Option<Tensor>,
    #[default(0)] axis: i64,
    initial: Option<Scalar>,
) -> Result<Tensor> {
    let segments = Segments::new(data, &reduce, lengths, offsets, axis)?;
    grad.check_like("grad", data.dtype(), &segments.shape)?;
    output.check_like("output", data.dtype(), &segments.shape)?;
    let own = segments.spread(grad);
    let grad = match segments.fold {
        Fold::Sum => own,
        Fold::Mean => segments.spread(grad / segments.lengths),
        Fold::Max | Fold::Min => {
            // As in eager, ties share a gradient only if it is positive.
            let chosen = data.is_nan() | data.equal(segments.spread(output));
            chosen.select(segments.spread(grad.gt(0).select(grad / segments.marked(chosen), grad)), 0)
        }
        Fold::Prod => {
            // A zero or a NaN cannot be divided out of the product.
            let (zero, nan) = (data.equal(0), data.is_nan());
            let first = initial.map_or(1.into(), Tensor::from);
            let ordinary = segments.spread(segments.folded(first, (zero | nan).select(1, data), Binary::Mul));
            let elsewhere = |marks: Tensor| segments.spread(segments.marked(marks)).gt(marks);
            let others = elsewhere(zero).select(ordinary * 0.0, ordinary);
            let others = elsewhere(nan).select(f64::NAN, others);
            (zero | nan).select(own * others, segments.spread((grad * output).rounded()) / data)
        }
    };
    Ok(segments.inside.select(grad, 0))
}
