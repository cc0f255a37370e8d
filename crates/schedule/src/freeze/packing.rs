//! The layout in which a contraction reads a constant factor best, so that no call has to pack it.
//!
//! It depends on no size that may change, since a second layout would be a second copy of the weights.

use primfuse_ir::{DType, Elementwise, Graph, Node, Prim, Program, Size, TensorType, Value};

use crate::Target;

/// Up to this many columns that make no whole panels are one wide panel.
const WIDEST_PANEL: i64 = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Packing {
    /// What the elements were widened from.
    dtype: DType,
    /// The factor's, with its columns split into panels and lanes.
    shape: Vec<Size>,
    /// Of those dims in memory.
    order: Vec<usize>,
}

impl Packing {
    pub fn stored(&self) -> TensorType {
        TensorType {
            dtype: self.dtype,
            shape: self.order.iter().map(|&dim| self.shape[dim].clone()).collect(),
        }
    }

    pub fn pack(&self, factor: Value) -> Value {
        factor.convert(self.dtype).reshape(&self.shape).transpose(&self.order)
    }

    pub fn unpack(&self, stored: Value, factor: &TensorType) -> Value {
        let mut inverse: Vec<usize> = (0..self.order.len()).collect();
        inverse.sort_by_key(|&position| self.order[position]);
        stored.transpose(&inverse).reshape(&factor.shape).convert(factor.dtype)
    }
}

/// The node's constant factors that are worth packing, as they are before they are broadcast.
pub(super) fn of_factors(program: &Program, node: &Node, target: Target) -> Vec<(Value, Packing)> {
    let (graph, Prim::Dot { dims: summed }) = (&program.graph, &node.prim) else { return Vec::new() };
    let factors = [0, 1].map(|side| {
        let broadcast = graph.producer(node.operands[side]).filter(|own| own.prim == Prim::Broadcast);
        broadcast.map_or(node.operands[side], |own| own.operands[0])
    });
    let packing = |factor: Value, other: Value| {
        let shape = &graph[factor].shape;
        let columns = (0..shape.len()).rfind(|dim| !summed.contains(dim) && shape[*dim] != Size::ONE)?;
        let (count, (dtype, stride)) = (shape[columns].as_const()?, origin(program, factor, *summed.last()?));
        // The rows of a `Linear`'s weight are read as fast where they lie, and faster for a single input.
        if summed.len() == 1 && stride == Some(Size::ONE) {
            return None;
        }
        let width = match graph[other].shape[columns] == Size::ONE {
            true if count % target.panel() == 0 => target.panel(),
            true if count % (2 * target.lanes) == 0 && count > WIDEST_PANEL => 2 * target.lanes,
            true if count > WIDEST_PANEL && summed.len() == 1 => return None,
            _ => count,
        };
        let mut split = shape.clone();
        split[columns] = (count / width).into();
        split.insert(columns + 1, width.into());
        let place = |dim: usize| dim + usize::from(dim > columns);
        let kept = (0..shape.len()).filter(|dim| !summed.contains(dim));
        // A convolution's channels are summed first, and lie innermost in its input.
        let terms = summed[1..].iter().chain(&summed[..1]).copied();
        Some(Packing {
            dtype,
            shape: split,
            order: kept.chain(terms).map(place).chain([columns + 1]).collect(),
        })
    };
    let constant = [0, 1]
        .into_iter()
        .filter(|&side| graph.is_constant(factors[side]) && graph[factors[side]].numel() != Size::ZERO);
    constant.filter_map(|side| Some((factors[side], packing(factors[side], factors[1 - side])?))).collect()
}

/// The narrowest dtype that holds the value's elements, and the stride of this dim if it is one of a parameter's.
fn origin(program: &Program, mut value: Value, dim: usize) -> (DType, Option<Size>) {
    let (graph, mut dtype, mut dim) = (&program.graph, program.graph[value].dtype, Some(dim));
    while let Some(node) = graph.producer(value) {
        let source = node.operands.first().copied().unwrap_or(value);
        match &node.prim {
            Prim::Elementwise(Elementwise::Convert(DType::F32)) if graph[source].dtype.is_half() => {
                dtype = graph[source].dtype
            }
            Prim::Transpose { permutation } => dim = dim.map(|own| permutation[own]),
            Prim::Reshape => dim = dim.and_then(|own| same_dim(graph, value, own, source)),
            Prim::Slice { steps, .. } => dim = dim.filter(|&own| steps[own] == 1),
            Prim::Broadcast => {}
            prim if prim.is_view() => dim = None,
            _ => return (dtype, None),
        }
        value = source;
    }
    let number = graph.body.params.iter().position(|&param| param == value);
    (dtype, number.zip(dim).map(|(number, dim)| program.input_strides[number][dim].clone()))
}

/// The dim of a reshape's operand that this dim of its result ends with.
fn same_dim(graph: &Graph, result: Value, dim: usize, operand: Value) -> Option<usize> {
    let inner = |value: Value, dim: usize| graph[value].shape[dim + 1..].iter().product::<Size>();
    (0..graph[operand].shape.len())
        .find(|&own| graph[operand].shape[own] != Size::ONE && inner(operand, own) == inner(result, dim))
}
