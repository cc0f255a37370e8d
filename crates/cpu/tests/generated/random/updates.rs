//! Steps that write one tensor into another.

use primfuse_ir::{Binary, Size};

use super::arithmetic::combine;
use super::movement::{any_indexing, any_range, shuffled};
use super::shapes::{collapsed, some_dims};
use super::sources::fit;
use super::{Generator, Step, Tensor, widest_bound};
use crate::data::{Fill, WHOLE_BOUND, one_in, pick};

pub fn pad(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let (rank, dims) = (x.shape().len(), some_dims(x.shape().len()));
    let width =
        |dim: usize| if dims.contains(&dim) { generator.size(pick(&[0, 1, 1, 2, 3, 9])) } else { Size::ZERO };
    let [before, after]: [Vec<Size>; 2] = [(); 2].map(|()| (0..rank).map(width).collect());
    let (fill, bound) = match one_in(3) {
        true => (Fill::Everyday { special: 0.5 }, None),
        false => (Fill::Whole, x.bound.map(|bound| bound.max(WHOLE_BOUND))),
    };
    let padded = x.value.pad(&before, &after, fill.elements(x.value.dtype(), 1)[0]);
    generator.affords(&padded.shape()).then(|| Tensor::new(padded, bound))
}

/// What is written into `base`. It may come from any part of the base itself.
fn new_elements(generator: &mut Generator, base: Tensor, shape: &[Size]) -> Tensor {
    match fastrand::u8(..6) {
        0 => fit(shuffled(base), shape),
        1 => {
            let narrow = collapsed(shape, &some_dims(shape.len()));
            Some(generator.operand(base.value.dtype(), &narrow).map(|x| x.broadcast(shape)))
        }
        _ => None,
    }
    .unwrap_or_else(|| generator.operand(base.value.dtype(), shape))
}

/// At times the old contents are needed after the update, or beside it.
fn beside_old(generator: &mut Generator, old: Tensor, new: Tensor) -> Tensor {
    match fastrand::u8(..10) {
        0 => combine(new, old),
        1 => {
            generator.keep(combine(shuffled(old), new));
            new
        }
        _ => new,
    }
}

pub fn update_slice(generator: &mut Generator, base: Tensor) -> Option<Tensor> {
    let rank = base.shape().len();
    let (mut starts, mut steps, mut replaced) = (vec![Size::ZERO; rank], vec![1; rank], base);
    for dim in some_dims(rank) {
        let length;
        (starts[dim], length, steps[dim]) = any_range(generator, base.shape().swap_remove(dim));
        replaced = replaced.map(|x| x.slice(dim, starts[dim].clone(), length, steps[dim]));
    }
    let mut update = new_elements(generator, base, &replaced.shape());
    if one_in(3) {
        update = combine(replaced, update).convert(base.value.dtype());
    }
    let new =
        Tensor::new(base.value.update_slice(update.value, &starts, &steps), widest_bound(&[base, update]));
    Some(beside_old(generator, base, new))
}

/// Indices repeat. The order of the updates is fixed, so any floats will do.
pub fn scatter(generator: &mut Generator, base: Tensor) -> Option<Tensor> {
    use Binary::*;
    let (coordinates, indices) = any_indexing(generator, &base.shape())?;
    let updates = new_elements(generator, base, &indices[0].shape());
    let op = Some(pick(&[Add, Add, Add, Mul, Min, Max, Or]))
        .filter(|op| op.accepts(base.value.dtype()) && !one_in(3));
    let bound = widest_bound(&[base, updates]).filter(|_| op.is_none());
    let new = Tensor::new(base.value.scatter(updates.value, &coordinates, &indices, op), bound);
    Some(beside_old(generator, base, new))
}

/// The tensor after one or more updates.
pub fn updated(generator: &mut Generator, mut x: Tensor) -> Tensor {
    for _ in 0..pick(&[1, 1, 2, 3]) {
        let update = pick::<Step>(&[update_slice, scatter]);
        x = update(generator, x).unwrap_or(x);
        if one_in(6) {
            generator.keep(x);
        }
    }
    x
}
