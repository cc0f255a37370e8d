//! Questions about symbolic sizes and shapes. Every answer is recorded as a guard.

use primfuse_ir::trace::with_guards;
use primfuse_ir::{DType, Extents, Result, Size};

use crate::error::{bail, ensure};

pub trait Ask {
    fn equals(&self, other: impl Into<Size>) -> bool;
    /// For a shortcut that is only valid on `true`: a `false` records nothing.
    fn assume_equal(&self, other: &Size) -> bool;
    fn less(&self, other: impl Into<Size>) -> bool;
    fn exceeds(&self, other: impl Into<Size>) -> bool;
    /// Fixes the size to its present value, so that the program serves no other.
    fn specialize(&self) -> i64;
    /// The present value, for messages.
    fn hint(&self) -> i64;
}

impl Ask for Size {
    fn equals(&self, other: impl Into<Size>) -> bool {
        with_guards(|guards| guards.equal(self, other))
    }

    fn assume_equal(&self, other: &Size) -> bool {
        with_guards(|guards| guards.assume_equal(self, other))
    }

    fn less(&self, other: impl Into<Size>) -> bool {
        with_guards(|guards| guards.less(self, other))
    }

    fn exceeds(&self, other: impl Into<Size>) -> bool {
        other.into().less(self)
    }

    fn specialize(&self) -> i64 {
        with_guards(|guards| guards.specialize(self))
    }

    fn hint(&self) -> i64 {
        with_guards(|guards| guards.hint(self))
    }
}

pub fn hints(sizes: &[Size]) -> Vec<i64> {
    sizes.iter().map(Ask::hint).collect()
}

pub fn same_sizes(a: &[Size], b: &[Size]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.equals(b))
}

pub fn is_empty(shape: &[Size]) -> bool {
    shape.iter().any(|extent| extent.equals(0))
}

pub fn check_extents(shape: &[Size]) -> Result<()> {
    ensure!(!shape.iter().any(|extent| extent.less(0)), Runtime, "size {:?} is negative", hints(shape));
    Extents::check_product(hints(shape))
}

/// The shape that both broadcast to.
pub fn broadcast(a: &[Size], b: &[Size]) -> Result<Vec<Size>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        // Sizes that are equal need not be asked whether they are 1.
        if *extent != Size::ONE && (extent.assume_equal(other) || other.equals(1)) {
            continue;
        }
        if !extent.equals(1) && !extent.equals(other) {
            bail!(Runtime, "sizes {:?} and {:?} do not broadcast", hints(a), hints(b));
        }
        *extent = other.clone();
    }
    Ok(shape)
}

pub fn check_expands(from: &[Size], to: &[Size]) -> Result<()> {
    let mut dims = from.iter().rev().zip(to.iter().rev());
    let fits =
        from.len() <= to.len() && dims.all(|(from, to)| from == to || from.equals(1) || from.equals(to));
    ensure!(fits, Runtime, "size {:?} does not expand to {:?}", hints(from), hints(to));
    Ok(())
}

/// Counts a negative dim from the end. A 0-d tensor accepts the dims of a 1-d one.
pub fn wrap_dim(dim: i64, rank: usize) -> Result<usize> {
    let rank = rank.max(1) as i64;
    ensure!((-rank..rank).contains(&dim), Index, "dimension {dim} is out of range [{}, {}]", -rank, rank - 1);
    Ok(dim.rem_euclid(rank) as usize)
}

/// Wraps each dim, keeping their order. A 0-d tensor has none.
pub fn wrap_dims(dims: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut wrapped = Vec::new();
    for &dim in dims {
        let dim = wrap_dim(dim, rank)?;
        ensure!(!wrapped.contains(&dim), Runtime, "dim {dim} appears more than once in {dims:?}");
        wrapped.push(dim);
    }
    wrapped.retain(|&dim| dim < rank);
    Ok(wrapped)
}

pub fn permuted(sizes: &[Size], order: &[usize]) -> Vec<Size> {
    order.iter().map(|&dim| sizes[dim].clone()).collect()
}

pub fn without(sizes: &[Size], dims: &[usize]) -> Vec<Size> {
    (0..sizes.len()).filter(|dim| !dims.contains(dim)).map(|dim| sizes[dim].clone()).collect()
}

pub fn replaced(sizes: &[Size], dim: usize, size: impl Into<Size>) -> Vec<Size> {
    [&sizes[..dim], &[size.into()], &sizes[dim + 1..]].concat()
}

pub fn inserted(sizes: &[Size], dim: usize, size: impl Into<Size>) -> Vec<Size> {
    [&sizes[..dim], &[size.into()], &sizes[dim..]].concat()
}

/// The narrower integer dtype that holds twice the size.
pub fn index_dtype(size: &Size) -> DType {
    if size.less(1 << 30) { DType::I32 } else { DType::I64 }
}
