//! Where a step's other operands come from.

use primfuse_ir::{DType, Size, TensorType, Value, trace};

use super::shapes::{collapsed, hint, numel, permutation, some_dims};
use super::{Generator, Tensor, any_dtype, movement};
use crate::case::Place;
use crate::data::{Fill, WHOLE_BOUND, one_in, pick};

impl Generator<'_> {
    /// A new parameter. Its layout may repeat elements, and its memory may be an earlier one's.
    pub(super) fn input(&mut self, dtype: DType, shape: &[Size]) -> Tensor {
        let repeated = if one_in(7) { some_dims(shape.len()) } else { Vec::new() };
        let mut strides = self.strides(&collapsed(shape, &repeated));
        repeated.iter().for_each(|&dim| strides[dim] = Size::ZERO);

        let number = self.draft.places.len();
        let value = match self.draft.storages.iter().position(|storage| storage.dtype == dtype) {
            Some(storage) if one_in(4) => self.draft.input_at(
                Place { storage, offset: pick(&[0, 0, 1, 3, 9]) },
                shape.to_vec(),
                strides,
            ),
            _ => {
                let everyday = Fill::Everyday { special: pick(&[0.0, 0.0, 0.003, 0.2]) };
                let fill = if one_in(2) { Fill::Whole } else { everyday };
                self.draft.input(TensorType { dtype, shape: shape.to_vec() }, strides, fill)
            }
        };
        let fill = &self.draft.storages[self.draft.places[number].storage].fill;
        let tensor = Tensor::new(value, matches!(fill, Fill::Whole).then_some(WHOLE_BOUND));
        self.tensors.push(tensor);
        if repeated.is_empty() {
            self.writable.push((number, tensor));
        }
        tensor
    }

    /// A new parameter of small whole numbers, with its dims in any order in memory.
    pub(super) fn whole_input(&mut self, dtype: DType, shape: &[Size]) -> Tensor {
        let order = if one_in(3) { (0..shape.len()).collect() } else { permutation(shape.len()) };
        let stored: Vec<Size> = order.iter().map(|&dim| shape[dim].clone()).collect();
        let (number, strides) = (self.draft.places.len(), self.strides(&stored));
        let value = self.draft.input(TensorType { dtype, shape: stored }, strides, Fill::Whole);
        let tensor = Tensor::new(value, Some(WHOLE_BOUND));
        self.writable.push((number, tensor));
        let mut inverse: Vec<usize> = (0..shape.len()).collect();
        inverse.sort_by_key(|&dim| order[dim]);
        tensor.map(|x| x.transpose(&inverse))
    }

    /// Some tensor of this type, by preference one that the graph already has.
    pub(super) fn operand(&mut self, dtype: DType, shape: &[Size]) -> Tensor {
        let alike: Vec<Tensor> = self.tensors.iter().copied().filter(|x| x.shape() == shape).collect();
        let found = match fastrand::u8(..16) {
            0..6 if !alike.is_empty() => Some(self.read(pick(&alike))),
            0..9 => {
                let other = pick(&self.tensors);
                fit(other, shape).inspect(|_| _ = self.read(other))
            }
            9 | 10 => {
                let literal = pick(&[Fill::Whole, Fill::Everyday { special: 0.5 }]).elements(dtype, 1)[0];
                let whole = literal.to_f64().fract() == 0.0;
                Some(Tensor::new(
                    trace::constant(literal, shape),
                    whole.then(|| literal.to_f64().abs() as i64),
                ))
            }
            11 if !shape.is_empty() => {
                let iota =
                    trace::iota(pick(&[DType::I32, DType::I64]), shape, fastrand::usize(..shape.len()));
                Some(Tensor::new(iota, None))
            }
            12 if self.symbolic => {
                let size = numel(shape).floor_div(3) + self.size(5).minimum(self.size(4));
                Some(Tensor::new(trace::size_value(&size, shape), None))
            }
            13 => {
                let narrow = self.input(dtype, &collapsed(shape, &some_dims(shape.len())));
                Some(narrow.map(|x| x.broadcast(shape)))
            }
            _ => None,
        };
        found.unwrap_or_else(|| self.input(if one_in(4) { any_dtype() } else { dtype }, shape)).convert(dtype)
    }
}

/// Brings a tensor to a shape by views, cutting dims that are too long and repeating those too short.
pub fn fit(x: Tensor, shape: &[Size]) -> Option<Tensor> {
    let mut own = x.shape();
    if numel(&own) == numel(shape) {
        let x = if one_in(2) { movement::permuted(x) } else { x };
        return Some(x.map(|x| x.reshape(shape)));
    }
    if own.len() > shape.len() || hint(&numel(&own)) == 0 {
        return None;
    }
    while own.len() < shape.len() {
        own.insert(if one_in(2) { 0 } else { own.len() }, Size::ONE);
    }
    Some(x.map(|x| {
        let cut = |x: Value, dim: usize| {
            let length = if hint(&own[dim]) >= hint(&shape[dim]) { shape[dim].clone() } else { Size::ONE };
            x.slice(dim, &own[dim] - &length, length, 1)
        };
        (0..shape.len()).fold(x.reshape(&own), cut).broadcast(shape)
    }))
}
