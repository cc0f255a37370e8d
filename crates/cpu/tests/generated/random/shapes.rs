//! Extents and layouts.

use primfuse_ir::{Size, trace};

use super::Generator;
use crate::data::{one_in, pick};

/// Mostly short, and often at or beside a multiple of a vector's length.
pub fn extent() -> i64 {
    match fastrand::u8(..40) {
        0 => 0,
        1..6 => 1,
        6..24 => fastrand::i64(2..=7),
        24..36 => pick(&[8, 16, 32, 64]) + fastrand::i64(-1..=1),
        _ => fastrand::i64(9..300),
    }
}

pub fn small() -> Vec<i64> {
    let rank = pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5]);
    let mut candidates = std::iter::repeat_with(|| (0..rank).map(|_| extent()).collect::<Vec<_>>());
    candidates.find(|shape| shape.iter().map(|&extent| extent.max(1)).product::<i64>() <= 3000).unwrap()
}

/// One long dim, anywhere among up to three others.
pub fn large(elements: i64) -> Vec<i64> {
    let mut shape = match fastrand::u8(..8) {
        0 => vec![],
        1 | 2 => vec![fastrand::i64(2..20)],
        3..=5 => vec![pick(&[64, 256, 768, 1024]) + pick(&[0, 0, -1, 3])],
        6 => vec![fastrand::i64(2..9), fastrand::i64(30..130)],
        _ => vec![fastrand::i64(2..6), fastrand::i64(2..20), fastrand::i64(7..34)],
    };
    shape.push(elements / shape.iter().product::<i64>() + pick(&[0, 0, -1, 5]));
    fastrand::shuffle(&mut shape);
    shape
}

pub fn hint(size: &Size) -> i64 {
    trace::with_guards(|guards| guards.hint(size))
}

pub fn numel(shape: &[Size]) -> Size {
    shape.iter().product()
}

/// The elements that there would be for now, if no dim were empty.
pub fn volume(shape: &[Size]) -> i64 {
    shape.iter().map(|extent| hint(extent).max(1)).product()
}

pub fn any_dim(shape: &[Size]) -> Option<usize> {
    fastrand::choice(0..shape.len())
}

pub fn permutation(rank: usize) -> Vec<usize> {
    let mut dims: Vec<usize> = (0..rank).collect();
    fastrand::shuffle(&mut dims);
    dims
}

/// The shape with these dims set to 1.
pub fn collapsed(shape: &[Size], dims: &[usize]) -> Vec<Size> {
    (0..shape.len()).map(|dim| if dims.contains(&dim) { Size::ONE } else { shape[dim].clone() }).collect()
}

/// The last dim, the first, or any subset.
pub fn some_dims(rank: usize) -> Vec<usize> {
    match fastrand::u8(..6) {
        0 | 1 if rank > 0 => vec![rank - 1],
        2 if rank > 0 => vec![0],
        _ => (0..rank).filter(|_| !one_in(3)).collect(),
    }
}

impl Generator<'_> {
    /// A size with this value for now.
    pub(super) fn size(&self, hint: i64) -> Size {
        if self.symbolic && !one_in(3) {
            trace::with_guards(|guards| guards.new_symbol(hint)).into()
        } else {
            hint.into()
        }
    }

    pub(super) fn sizes(&self, hints: &[i64]) -> Vec<Size> {
        hints.iter().map(|&hint| self.size(hint)).collect()
    }

    pub(super) fn affords(&self, shape: &[Size]) -> bool {
        volume(shape) <= self.budget
    }

    /// Strides under which no two elements share an address: dense, permuted or padded.
    pub(super) fn strides(&self, shape: &[Size]) -> Vec<Size> {
        let order = if one_in(3) { permutation(shape.len()) } else { (0..shape.len()).rev().collect() };
        let padded = one_in(3);
        let mut strides = vec![Size::ZERO; shape.len()];
        let mut next = if padded && one_in(3) { Size::from(fastrand::i64(2..=3)) } else { Size::ONE };
        for dim in order {
            strides[dim] = next.clone();
            next = next * &shape[dim];
            if padded && one_in(2) {
                next = next + self.size(fastrand::i64(1..=5));
            }
        }
        strides
    }
}
