//! Methods of [`Tensor`] that change some elements and keep the rest.

use primfuse_ir::{Binary, Coordinate, DType, Prim, Size, Value, trace};

use crate::elementwise::saturating;
use crate::promotion::computed;
use crate::shape::{Ask, inserted, replaced};
use crate::tensor::Tensor;

impl Tensor {
    /// The tensor with `part` in place of its slice from `starts` on.
    pub fn updated(self, part: Tensor, starts: &[Size], steps: &[i64]) -> Tensor {
        if part.is_empty() {
            return self.rearranged(self.unrounded_value());
        }
        if part.shape().iter().zip(self.shape()).all(|(own, whole)| own.assume_equal(&whole)) {
            return part.reshape(&self.shape());
        }
        let (base, part) = (self.value(), part.value());
        match base.as_literal() {
            Some(fill) if steps.iter().all(|&step| step == 1) => {
                let (whole, own) = (base.shape(), part.shape());
                let after: Vec<Size> =
                    (0..own.len()).map(|dim| &whole[dim] - &own[dim] - &starts[dim]).collect();
                part.pad(starts, &after, fill).into()
            }
            _ => base.update_slice(part, starts, steps).into(),
        }
    }

    /// The same along one dim.
    pub fn spliced(self, dim: usize, start: Size, step: i64, part: Tensor) -> Tensor {
        if step == 1
            && let Some(direct) = self.updated_through_slice(dim, &start, part)
        {
            return direct;
        }
        let steps: Vec<i64> = (0..self.rank()).map(|own| if own == dim { step } else { 1 }).collect();
        self.updated(part, &replaced(&vec![Size::ZERO; self.rank()], dim, start), &steps)
    }

    /// Adds `before` and `after` elements in each dim.
    pub fn padded(self, before: &[Size], after: &[Size], fill: Tensor) -> Tensor {
        let shape: Vec<Size> =
            (0..self.rank()).map(|dim| self.size(dim) + &before[dim] + &after[dim]).collect();
        let held = Tensor::from(self.unrounded_value());
        let border = Tensor::full(fill.to(self.dtype()), held.dtype(), &shape);
        self.rearranged(border.updated(held, before, &vec![1; shape.len()]).unrounded_value())
    }

    /// See [`primfuse_ir::Prim::Scatter`].
    pub fn scatter(
        self,
        updates: Tensor,
        coordinates: &[Coordinate],
        indices: &[Tensor],
        combine: Option<Binary>,
    ) -> Tensor {
        if self.is_empty() || updates.is_empty() {
            return self.rearranged(self.unrounded_value());
        }
        let held = if combine.is_some() { computed(self.dtype()) } else { self.dtype() };
        let indices: Vec<Value> = indices.iter().map(|index| index.value().convert(DType::I64)).collect();
        let combine = combine.map(|op| saturating(op, self.dtype()));
        self.rearranged(self.unrounded_value().convert(held).scatter(
            updates.unrounded_value().convert(held),
            coordinates,
            &indices,
            combine,
        ))
    }

    /// If `part` is this tensor's own slice after an update, makes that update in the whole tensor.
    ///
    /// `cache[layer, :, position] = row` arrives so, and would otherwise copy the layer out and back.
    fn updated_through_slice(self, dim: usize, start: &Size, part: Tensor) -> Option<Tensor> {
        let producer = |value: Value| trace::with_graph(|graph| graph.producer(value).cloned());
        let outer = producer(part.value())?;
        let node = if outer.prim == Prim::Reshape { producer(outer.operands[0])? } else { outer };
        let (Prim::UpdateSlice { .. } | Prim::Scatter { .. }, [old, update, indices @ ..]) =
            (&node.prim, &node.operands[..])
        else {
            return None;
        };
        let (own, update) = (self.slice(dim, start, part.size(dim), 1), Tensor::from(*update));
        let selected = part.size(dim) == Size::ONE && own.squeeze(&[dim]).value() == *old;
        if !selected && own.value() != *old {
            return None;
        }
        match node.prim.clone() {
            Prim::UpdateSlice { starts, mut steps } if selected => {
                steps.insert(dim, 1);
                Some(self.updated(update.unsqueeze(dim), &inserted(&starts, dim, start), &steps))
            }
            Prim::UpdateSlice { starts, steps } => {
                Some(self.updated(update, &replaced(&starts, dim, start + &starts[dim]), &steps))
            }
            Prim::Scatter { mut coordinates, combine } => {
                let mut indices: Vec<Tensor> = indices.iter().copied().map(Tensor::from).collect();
                let within = match (!selected).then(|| coordinates.remove(dim)) {
                    None => 0.into(),
                    Some(Coordinate::Dim(own)) => {
                        Tensor::iota(DType::I64, update.size(own)).along(own, update.rank())
                    }
                    Some(Coordinate::Operand(n)) => indices[n - 1].clamp(0, &(part.size(dim) - 1)),
                };
                indices.push((within + start).expand(&update.shape()));
                coordinates.insert(dim, Coordinate::Operand(indices.len()));
                Some(self.scatter(update, &coordinates, &indices, combine))
            }
            _ => None,
        }
    }
}
