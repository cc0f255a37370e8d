//! Stages, and the stored tensors that pass between them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use primfuse_ir::{DType, Node, Origin, Size};

use crate::axes::{Axes, Axis};
use crate::{Address, Body, Buffer, BufferId, Place, cost};

/// A buffer, with the shape that it is indexed by.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub dtype: DType,
    pub place: Place,
    pub shape: Vec<Size>,
    pub strides: Vec<Size>,
}

impl Tensor {
    /// Going by the hints.
    pub fn elements(&self, axes: &Axes) -> i64 {
        self.shape.iter().map(|extent| axes.hint(extent)).product()
    }

    /// Lays the dims out without gaps, `order` going from outermost to innermost.
    pub fn pack(&mut self, order: &[usize]) {
        let mut stride = Size::ONE;
        self.strides = vec![Size::ZERO; self.shape.len()];
        for &dim in order.iter().rev() {
            self.strides[dim] = stride.clone();
            stride = stride * &self.shape[dim];
        }
    }
}

#[derive(Default)]
pub(crate) struct Tensors(Vec<Tensor>);

impl Tensors {
    pub fn add(&mut self, tensor: Tensor) -> BufferId {
        self.0.push(tensor);
        BufferId(self.0.len() - 1)
    }

    pub fn address(&self, element: &Element) -> Address {
        let steps = element.index.iter().zip(&self[element.buffer].strides);
        Address { buffer: element.buffer, offset: steps.map(|(index, stride)| index * stride).sum() }
    }

    /// A scratch buffer of so many elements.
    pub fn add_scratch(&mut self, dtype: DType, elements: Size) -> BufferId {
        self.add(Tensor { dtype, place: Place::Scratch, shape: vec![elements], strides: vec![Size::ONE] })
    }

    pub fn into_buffers(self) -> Vec<Buffer> {
        let buffer = |Tensor { dtype, place, shape, strides }| {
            let last: Size =
                shape.iter().zip(&strides).map(|(extent, stride): (&Size, _)| (extent - 1) * stride).sum();
            Buffer { dtype, place, elements: last + 1, strides }
        };
        self.0.into_iter().map(buffer).collect()
    }
}

impl Index<BufferId> for Tensors {
    type Output = Tensor;
    fn index(&self, buffer: BufferId) -> &Tensor {
        &self.0[buffer.0]
    }
}

impl IndexMut<BufferId> for Tensors {
    fn index_mut(&mut self, buffer: BufferId) -> &mut Tensor {
        &mut self.0[buffer.0]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Element {
    pub buffer: BufferId,
    pub index: Vec<Size>,
}

/// A body that runs at every point of a nonempty box of axes.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    /// All axes, from outermost to innermost in memory.
    pub axes: Vec<Axis>,
    /// Those of the axes that are folded away.
    pub reduced: Vec<Axis>,
    /// Whether the reduced axes have to be walked in their order, by one thread.
    pub ordered: bool,
    pub body: Body<Element>,
    pub origins: Vec<Arc<Origin>>,
    /// The node, if it is no loop nest. The body then only names the buffers that it reads and writes, in order.
    pub routine: Option<Node>,
}

impl Stage {
    pub fn work(&self, axes: &Axes) -> Size {
        let points = axes.volume(&self.axes);
        match self.sides(axes) {
            Some([a, b]) => {
                let without = |side: &[Axis]| {
                    axes.volume(axes.leaves(&self.axes).iter().filter(|axis| !side.contains(axis)))
                };
                points + (without(&a) + without(&b) + without(&axes.leaves(&self.reduced))) * cost::STREAMED
            }
            None => points * cost::of_body(&self.body),
        }
    }

    /// For a sum of products, the kept leaves along which only the first factor varies, and only the second.
    pub fn sides(&self, axes: &Axes) -> Option<[Vec<Axis>; 2]> {
        let factors = self.body.factors()?.map(|factor| self.body.extract(factor));
        let varies = |factor: &Body<Element>, axis| {
            factor
                .loads()
                .flat_map(|element| &element.index)
                .chain(factor.indices())
                .any(|index| index.mentions(axis))
        };
        Some([0, 1].map(|own| {
            let is_own = |axis: &Axis| {
                !self.reduced.contains(axis)
                    && varies(&factors[own], *axis)
                    && !varies(&factors[1 - own], *axis)
            };
            axes.leaves(&self.axes.iter().copied().filter(is_own).collect::<Vec<_>>())
        }))
    }

    /// Rewrites the stage in terms of leaves.
    pub fn resolve(&mut self, axes: &Axes) {
        self.axes = axes.leaves(&self.axes);
        self.reduced = axes.leaves(&self.reduced);
        let resolve = |index: &Size| axes.resolve(index);
        let element =
            |at: &Element| Element { buffer: at.buffer, index: at.index.iter().map(resolve).collect() };
        self.body = self.body.map(element, resolve);
    }
}
