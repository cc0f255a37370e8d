//! MLIR has no sort, so this traces one from other primitives: a bitonic network, with O(n log² n) comparisons.

use std::convert::Infallible;

use primfuse_ir::{Coordinate, DType, Guards, Literal, Size, Value, trace};

use crate::{Function, Tensor};

impl Function<'_> {
    /// See [`primfuse_ir::Prim::Sort`].
    pub(crate) fn sort(&mut self, keys: &Tensor, start: &Size, shape: &[Size], guards: &Guards) -> Tensor {
        let last = shape.len() - 1;
        let Ok((graph, guards)) = trace::trace::<Infallible>(guards.clone(), || {
            let positions = sorted_positions(trace::param(keys.ty.clone()));
            Ok(vec![positions.slice(last, start.clone(), shape[last].clone(), 1)])
        });
        self.inline(&graph, &guards, &mut |_, _| keys.clone()).remove(0)
    }
}

/// Blocks of 2, 4, 8, … elements are merged in turn. An element is first compared with its mirror image in the block,
/// and then with those at half the distance each time. All pairs ascend, so a partner past the end can be ignored.
fn sorted_positions(keys: Value) -> Value {
    let shape = keys.shape();
    let (last, own) = (shape.len() - 1, trace::iota(DType::I64, &shape, shape.len() - 1));
    let mut coordinates = Vec::from_iter((0..last).map(Coordinate::Dim));
    coordinates.push(Coordinate::Operand(1));
    let one = trace::constant(Literal::from_i64(DType::I64, 1), &[]);
    let goes_on = |state: &[Value]| state[2].lt(trace::size_value(&shape[last], &[]));
    let sorted = trace::repeat_while(&[keys, own, one, one], goes_on, |state| {
        let &[keys, positions, half_block, distance] = state else {
            unreachable!("the state has four values")
        };
        let flipped = distance.equal(half_block).select(distance * 2 - 1, distance);
        let partner = own ^ flipped.reshape(&vec![Size::ONE; shape.len()]).broadcast(&shape);
        let [their_keys, their_positions] = [keys, positions].map(|all| all.gather(&coordinates, &[partner]));
        let is_ahead = their_keys.lt(keys) | (their_keys.equal(keys) & their_positions.lt(positions));
        let swaps = is_ahead.equal(own.lt(partner)) & partner.lt(trace::size_value(&shape[last], &shape));
        let is_merged = distance.equal(1);
        vec![
            swaps.select(their_keys, keys),
            swaps.select(their_positions, positions),
            is_merged.select(half_block * 2, half_block),
            is_merged.select(half_block * 2, distance >> 1),
        ]
    });
    sorted[1]
}
