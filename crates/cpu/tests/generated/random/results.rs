//! What a random program returns, and where.

use primfuse_ir::{Binary, Destination, Elementwise, Unary, Value};

use super::arithmetic::combine;
use super::movement::{permuted, shuffled};
use super::reductions::{extremum, spread, statistic};
use super::shapes::some_dims;
use super::updates::updated;
use super::{Generator, Tensor, float_for};
use crate::compare::Tolerance;
use crate::data::{one_in, pick};
use crate::sweep::tolerance;

/// For a blocked sum of positive terms, in which nothing cancels.
pub const SUM: Tolerance = Tolerance::relative(64.0);

impl Generator<'_> {
    pub(super) fn finish(mut self) {
        if one_in(3) {
            self.overwrite_inputs(new_contents);
        }
        if one_in(3) {
            let (value, tolerance) = approximate(pick(&self.tensors));
            self.fresh(value, tolerance);
        }
        // One that is also an input, an intermediate value or another result.
        if self.unread.is_empty() || one_in(4) {
            self.unread.push(pick(&self.tensors));
        }
        for tensor in &self.unread.clone() {
            self.fresh(tensor.value, Tolerance::Exact);
        }
    }

    pub(super) fn fresh(&mut self, value: Value, tolerance: Tolerance) {
        let strides = self.strides(&value.shape());
        let destination = if one_in(4) { Destination::AnyOrder } else { Destination::Fresh { strides } };
        self.draft.output(value, destination, tolerance);
    }

    /// At most one input of each storage is overwritten.
    pub(super) fn overwrite_inputs(&mut self, new_contents: fn(&mut Generator, Tensor) -> Tensor) {
        let mut inputs = self.writable.clone();
        fastrand::shuffle(&mut inputs);
        for (number, old) in inputs.into_iter().take(fastrand::usize(1..=3)) {
            let storage = self.draft.places[number].storage;
            if self.written.contains(&storage) {
                continue;
            }
            self.written.push(storage);
            let new = new_contents(self, old).convert(old.value.dtype());
            self.tensors.push(new);
            self.draft.output(new.value, Destination::Input(number), Tolerance::Exact);
        }
        let sharers =
            |storage: &usize| self.draft.places.iter().filter(|place| place.storage == *storage).count();
        self.draft.inputs_overlap = self.written.iter().any(|storage| sharers(storage) > 1) || one_in(8);
    }
}

fn new_contents(generator: &mut Generator, old: Tensor) -> Tensor {
    let (dtype, shape) = (old.value.dtype(), old.shape());
    match fastrand::u8(..10) {
        0 => shuffled(old),
        1 => combine(old, shuffled(old)),
        2 => combine(old, statistic(generator, old, &some_dims(shape.len()))),
        3 | 4 => generator.operand(dtype, &shape),
        5 | 6 => updated(generator, old),
        _ => combine(old, generator.operand(dtype, &shape)),
    }
}

/// A result that rounding affects. Unlike an exact one, it shows if the order of a sum depends on the threads.
fn approximate(x: Tensor) -> (Value, Tolerance) {
    let (dtype, shape, dims) = (float_for(x), x.shape(), some_dims(x.shape().len()));
    let real = Tensor::new(x.whole(dtype, 100).value * 0.37 + 0.01, None);
    match fastrand::u8(..4) {
        0 => {
            let op = pick(&[Unary::Exp, Unary::Log, Unary::Sin, Unary::Tanh, Unary::Erf]);
            (permuted(real).value.unary(op), tolerance(&Elementwise::Unary(op)))
        }
        1 => {
            let peak = extremum(Binary::Max, real, &dims).value;
            let weights = (real.value - spread(peak, &shape, &dims)).exp();
            (weights / spread(weights.sum(&dims), &shape, &dims), SUM)
        }
        2 => (real.value / spread((real.value * real.value).sum(&dims).sqrt(), &shape, &dims), SUM),
        _ => (real.value.abs().sum(&dims), SUM),
    }
}
