//! Sums of products: matrix products, convolutions, and whatever else broadcasts and windows make of them.
//!
//! The inner loop keeps a tile of sums in registers. Usually its vectors run along a kept axis: one factor is
//! then loaded as vectors, from a packed copy if need be, and the other is broadcast from where it lies. When
//! both are contiguous along the sum and one is thin, the vectors run along the sum instead.

mod expand;
mod lookahead;
mod registers;
mod sizes;
mod strategy;

pub(crate) use expand::expand;
use primfuse_ir::{DType, Size};
pub(crate) use sizes::{tile_sizes, wants_split};
pub(crate) use strategy::Strategy;

use crate::axes::{Axes, Axis};
use crate::body::BodyBuilder;
use crate::{Address, Body, Combine, Loop, Nest, Reduction, Sink, nest};

/// A nest that sums products, taken apart.
struct Contraction {
    kept: Vec<Loop>,
    reduced: Vec<Loop>,
    /// The last expression of each is its value.
    factors: [Body<Address>; 2],
    sum: Reduction<Address>,
}

impl Contraction {
    fn new(mut nest: Nest) -> Contraction {
        nest::coalesce(&mut nest.kept, &mut nest.body);
        let factors = nest.body.factors().expect("a sum of products").map(|factor| nest.body.extract(factor));
        let sum = nest.body.reductions().next().expect("a sum of products").clone();
        debug_assert!(matches!(sum.combine, Combine::Products));
        Contraction { kept: nest.kept, reduced: nest.reduced, factors, sum }
    }

    fn body(&self) -> Body<Address> {
        let mut builder = BodyBuilder::default();
        let inputs = self.factors.iter().filter_map(|factor| builder.append(factor.clone())).collect();
        builder.body.sinks.push(Sink::Reduce(Reduction { inputs, ..self.sum.clone() }));
        builder.body
    }

    /// Orders the reduced loops as this factor lies in memory, and joins those that can be.
    fn order_sum(&mut self, factor: usize, axes: &Axes) {
        self.reduced = in_memory_order(&self.reduced, &self.factors[factor], axes);
        let mut body = self.body();
        nest::coalesce(&mut self.reduced, &mut body);
        self.factors = body.factors().expect("a sum of products").map(|factor| body.extract(factor));
    }

    fn dtype(&self) -> DType {
        self.sum.identity[0].dtype()
    }

    /// The registers in a vector of the loop IR.
    fn parts(&self) -> i64 {
        self.dtype().bytes() as i64 / 4
    }

    fn output(&self) -> &Address {
        &self.sum.outputs[0]
    }

    /// The kept loops along which only this factor varies.
    fn side(&self, factor: usize) -> Vec<Loop> {
        let is_own = |own: &&Loop| {
            self.factors[factor].mentions(own.counter) && !self.factors[1 - factor].mentions(own.counter)
        };
        self.kept.iter().filter(is_own).cloned().collect()
    }

    /// The loops along which the factor varies.
    fn loops_of(&self, factor: usize) -> Vec<Loop> {
        self.kept
            .iter()
            .chain(&self.reduced)
            .filter(|own| self.factors[factor].mentions(own.counter))
            .cloned()
            .collect()
    }
}

fn in_memory_order(loops: &[Loop], body: &Body<Address>, axes: &Axes) -> Vec<Loop> {
    let counters: Vec<Axis> = loops.iter().map(|own| own.counter).collect();
    let offsets: Vec<Size> = body.loads().map(|from| from.offset.clone()).collect();
    let order = axes.memory_order(&counters, &offsets);
    order.iter().filter_map(|&counter| loops.iter().find(|own| own.counter == counter)).cloned().collect()
}

/// The iterations of all the loops together, going by the hints.
fn volume(loops: &[Loop], axes: &Axes) -> i64 {
    loops.iter().map(|own| axes.hint(&own.extent)).product()
}

/// Whether the factor can be loaded as vectors along the counter.
fn is_contiguous(factor: &Body<Address>, counter: Axis) -> bool {
    factor
        .sizes()
        .all(|size| matches!(size.stride_along(counter).and_then(|stride| stride.as_const()), Some(0 | 1)))
}

/// How far apart, in elements, the factor's loads lie from one value of the counter to the next.
fn stride(factor: &Body<Address>, counter: Axis, axes: &Axes) -> i64 {
    let stride = |from: &Address| {
        from.offset.stride_along(counter).map_or(i64::MAX, |stride| axes.hint(&stride).abs())
    };
    factor.loads().map(stride).max().unwrap_or(0)
}
