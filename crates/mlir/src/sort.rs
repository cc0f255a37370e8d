//! MLIR has no sort, so this writes a bitonic network, with O(n log² n) comparisons.
//!
//! Blocks of 2, 4, 8, … elements are merged in turn. An element is first compared with its mirror image in the block,
//! and then with those at half the distance each time. All pairs ascend, so a partner past the end can be ignored.

use std::convert::Infallible;

use primfuse_ir::{Coordinate, DType, Guards, Size, TensorType, Value, trace};

use crate::generic::Loops;
use crate::{Function, Tensor};

impl Function<'_> {
    /// See [`primfuse_ir::Prim::Sort`].
    pub(crate) fn sort(&mut self, keys: &Tensor, start: &Size, shape: &[Size], guards: &Guards) -> Tensor {
        let (whole, last, mut guards) = (&keys.ty.shape, shape.len() - 1, guards.clone());
        let empty = self.empty(&TensorType { dtype: DType::I64, shape: whole.clone() });
        let positions = self.generic(Loops::over(whole), &[empty], |this, _, _| {
            let counter = this.counter(last);
            vec![this.integer_of(&counter, DType::I64)]
        });
        let (tensors, flipped) = ([keys, &positions[0]], guards.new_symbol(1));
        let Ok((step, guards)) = trace::trace::<Infallible>(guards, || {
            Ok(exchanged(tensors.map(|own| trace::param(own.ty.clone())), &flipped.into()))
        });

        let (one, length) = (self.size(&Size::ONE), self.size(&whole[last]));
        let first = [keys.name.clone(), tensors[1].name.clone(), one.clone(), one.clone()];
        let types = [keys.type_name(), tensors[1].type_name(), "index".into(), "index".into()];
        let mut sorted = self.repeat_while(&first, &types, &mut |this, region, state| {
            let (half_block, distance) = (&state[2], &state[3]);
            if region == 0 {
                return vec![this.compare_indices("slt", half_block, &length)];
            }
            let (block, nearer) =
                (this.on_indices("shli", half_block, &one), this.on_indices("shrui", distance, &one));
            let (is_first, mirror) =
                (this.compare_indices("eq", distance, half_block), this.on_indices("subi", &block, &one));
            let bits = this.pure(format!("arith.select {is_first}, {mirror}, {distance} : index"));
            this.symbols.insert(flipped, bits);
            let mut argument = |_: &mut Self, number: usize| Tensor {
                name: state[number].clone(),
                ..tensors[number].clone()
            };
            let mut next =
                Vec::from_iter(this.inline(&step, &guards, &mut argument).into_iter().map(|own| own.name));
            let is_last = this.compare_indices("eq", distance, &one);
            next.extend(
                [half_block, &nearer]
                    .map(|own| this.pure(format!("arith.select {is_last}, {block}, {own} : index"))),
            );
            next
        });
        let positions = Tensor { name: sorted.swap_remove(1), ..tensors[1].clone() };
        if shape == whole {
            return positions;
        }
        self.slice(
            &positions,
            &[vec![Size::ZERO; last], vec![start.clone()]].concat(),
            &vec![1; shape.len()],
            shape,
        )
    }
}

/// Puts each element in order with the one whose position differs in the bits of `flipped`.
fn exchanged([keys, positions]: [Value; 2], flipped: &Size) -> Vec<Value> {
    let shape = keys.shape();
    let (last, own) = (shape.len() - 1, trace::iota(DType::I64, &shape, shape.len() - 1));
    let coordinates = Vec::from_iter((0..last).map(Coordinate::Dim).chain([Coordinate::Operand(1)]));
    let partner = own ^ trace::size_value(flipped, &shape);
    let [their_keys, their_positions] = [keys, positions].map(|all| all.gather(&coordinates, &[partner]));
    let is_ahead = their_keys.lt(keys) | (their_keys.equal(keys) & their_positions.lt(positions));
    let swaps = is_ahead.equal(own.lt(partner)) & partner.lt(trace::size_value(&shape[last], &shape));
    vec![swaps.select(their_keys, keys), swaps.select(their_positions, positions)]
}
