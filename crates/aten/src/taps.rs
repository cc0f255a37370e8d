//! Reading one dim of a tensor at a table of positions, and the way back.

use primfuse_ir::{Binary, Coordinate, DType, Size};

use crate::layout::MemoryFormat;
use crate::shape::Ask;
use crate::tensor::Tensor;

/// Sums of at most this many taps are written out, so that they fuse with what follows.
const FEW: i64 = 4;

/// For a tensor whose dims from `first` on give way to those of one table each: where its coordinates come
/// from, and the tables in the new shape.
fn lookup(x: Tensor, first: usize, tables: &[Tensor]) -> (Vec<Coordinate>, Vec<Tensor>) {
    let (mut shape, mut coordinates, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for dim in 0..x.rank() {
        if let Some(table) = dim.checked_sub(first).and_then(|n| tables.get(n)) {
            shape.extend(table.shape());
            ends.push(shape.len());
            coordinates.push(Coordinate::Operand(ends.len()));
        } else {
            coordinates.push(Coordinate::Dim(shape.len()));
            shape.push(x.size(dim));
        }
    }
    let index = |(table, end): (&Tensor, usize)| table.followed_by(shape.len() - end).expand(&shape);
    (coordinates, tables.iter().zip(ends).map(index).collect())
}

impl Tensor {
    /// With dims of size 1 at the end, for broadcasting.
    pub fn followed_by(self, dims: usize) -> Tensor {
        self.reshape(&[self.shape(), vec![Size::ONE; dims]].concat())
    }

    /// The same elements, computed once rather than in the loops that read them: a reduction is always stored.
    pub fn tabulated(self) -> Tensor {
        if self.known().is_some() { self } else { self.unsqueeze(0).amax(&[0]).squeeze(&[0]) }
    }

    /// The elements at these positions, which are clamped. Each table's dims take the place of one from `first` on.
    pub fn picked(self, first: usize, tables: &[Tensor]) -> Tensor {
        if tables.is_empty() {
            return self;
        }
        let (coordinates, indices) = lookup(self, first, tables);
        self.gather(&coordinates, &indices)
    }

    /// Adds each of `terms` to the element that `picked` would put in its place.
    pub fn added_at(self, dim: usize, positions: Tensor, terms: Tensor) -> Tensor {
        let (coordinates, indices) = lookup(self, dim, &[positions]);
        self.scatter(terms, &coordinates, &indices, Some(Binary::Add))
    }

    /// The transpose of `picked`: each of `extent` positions gets the sum of the elements that name it.
    pub fn deposited(self, dim: usize, positions: Tensor, extent: &Size) -> Tensor {
        let mut shape = self.shape();
        shape.splice(dim..dim + positions.rank(), [extent.clone()]);
        Tensor::full(0, self.dtype(), &shape).added_at(dim, positions, self)
    }

    /// Runs `work` on the tensor and its first spatial dim, with the channels last if they are so in `format`. A
    /// gather or scatter is laid out in the order of its dims.
    pub fn arranged(self, format: MemoryFormat, work: impl FnOnce(Tensor, usize) -> Tensor) -> Tensor {
        match format {
            MemoryFormat::Contiguous => work(self, 2),
            _ => work(self.channels_to_back(), 1).channels_to_front(),
        }
    }
}

/// Each output is a weighted sum of a few inputs. The tables are `[taps, outputs]`.
#[derive(Clone, Copy)]
pub struct Taps {
    pub positions: Tensor,
    pub weights: Tensor,
    /// Which taps exist, if not all. A weight of zero would still let an infinity through, as NaN.
    pub used: Option<Tensor>,
}

impl Taps {
    pub fn new(positions: Tensor, weights: Tensor, used: Option<Tensor>) -> Self {
        Self {
            positions: positions.tabulated(),
            weights: weights.tabulated(),
            used: used.map(Tensor::tabulated),
        }
    }

    /// Weighs elements whose outputs are followed by this many dims.
    fn terms(self, x: Tensor, after: usize) -> Tensor {
        let terms = x.to(self.weights.dtype()) * self.weights.followed_by(after);
        self.used.map_or(terms, |used| used.followed_by(after).select(terms, 0))
    }

    fn only(self, tap: i64) -> Taps {
        let row = |table: Tensor| table.slice(0, tap, 1, 1).squeeze(&[0]);
        Taps { positions: row(self.positions), weights: row(self.weights), used: self.used.map(row) }
    }

    /// The result has the weights' dtype.
    pub fn apply(self, x: Tensor, dim: usize) -> Tensor {
        if self.positions.size(0).as_const().is_some_and(|count| count <= FEW) {
            return Self::apply_together(&[self], x, dim, &[]);
        }
        self.terms(x.picked(dim, &[self.positions]), x.rank() - dim - 1).sum(&[dim]).squeeze(&[dim])
    }

    /// A few taps along each dim from `first` on, in one pass. The positions in the dims before are `chosen`.
    pub fn apply_together(taps: &[Taps], x: Tensor, first: usize, chosen: &[Tensor]) -> Tensor {
        let Some(along) = taps.get(chosen.len()) else { return x.picked(first, chosen) };
        let term = |tap: i64| {
            let inner =
                Self::apply_together(taps, x, first, &[chosen, &[along.only(tap).positions]].concat());
            along.only(tap).terms(inner, x.rank() - first - chosen.len() - 1)
        };
        (1..along.positions.size(0).specialize()).fold(term(0), |sum, tap| sum + term(tap))
    }

    /// The transpose of `apply`.
    pub fn spread(self, grad: Tensor, dim: usize, extent: &Size) -> Tensor {
        self.terms(grad.unsqueeze(dim), grad.rank() - dim - 1).deposited(dim, self.positions, extent)
    }

    /// `apply` for uint8, in Pillow's fixed point: weights get as many bits as leave `greatest` an int16.
    pub fn apply_to_bytes(self, x: Tensor, dim: usize, greatest: Tensor) -> Tensor {
        let power = |exponent: Tensor| (1 << exponent).to(DType::F64);
        let fits = (greatest * power(Tensor::iota(DType::I32, 22.into()) + 1) + 0.5).lt(1 << 15);
        let bits = fits.to(DType::I32).sum(&[0]).squeeze(&[0]);
        let scaled = self.weights.to(DType::F64) * power(bits);
        let weights = (scaled + Tensor::from(0.5).copysign(scaled)).to(DType::I32);
        let weights = self.used.map_or(weights, |used| used.select(weights, 0));
        let sums = Taps { weights: weights.tabulated(), used: None, ..self }.apply(x, dim);
        ((sums + (1 << (bits - 1))) >> bits).clamp(0, 255).to(DType::U8)
    }
}
