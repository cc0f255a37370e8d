//! Computes a value inside the stage that needs it. Views become index arithmetic.

use primfuse_ir::{Atom, Binary, Coordinate, DType, Elementwise, Prim, Size, Value};

use super::Lowering;
use crate::stage::Element;
use crate::{Expr, Operand};

const MAX_DIVISIONS: usize = 8;

fn divisions(index: &Size) -> usize {
    let atoms = index.terms().iter().flat_map(|term| &term.factors);
    atoms.map(|atom| if let Atom::FloorDiv(dividend, _) = atom { 1 + divisions(dividend) } else { 0 }).sum()
}

/// The index into a tensor of the element at `index` of its slice.
pub(super) fn sliced(index: &[Size], starts: &[Size], steps: &[i64]) -> Vec<Size> {
    index.iter().zip(starts).zip(steps).map(|((own, start), &step)| start + own * step).collect()
}

impl Lowering<'_> {
    pub(super) fn evaluate(&mut self, value: Value, index: &[Size]) -> Operand {
        if let Some(buffer) = self.stored[value.index()] {
            return self.current.builder.push(Expr::Load(Element { buffer, index: index.to_vec() }));
        }
        let key = (value, index.to_vec());
        if let Some(&known) = self.current.evaluated.get(&key) {
            return known;
        }
        let element = self.compute(value, index);
        self.current.evaluated.insert(key, element);
        element
    }

    fn compute(&mut self, value: Value, index: &[Size]) -> Operand {
        let graph = self.graph;
        let node = graph.producer(value).expect("parameters are stored");
        let source_shape = || &graph[node.operands[0]].shape;
        let source_index: Vec<Size> = match &node.prim {
            Prim::Constant(literal) => return self.current.builder.push(Expr::Constant(*literal)),
            Prim::SizeValue(size) => return self.current.builder.push(Expr::Index(size.clone(), DType::I64)),
            Prim::Iota { dim } => {
                return self.current.builder.push(Expr::Index(index[*dim].clone(), graph[value].dtype));
            }
            Prim::Elementwise(op) => {
                let operands = node.operands.iter().map(|&operand| self.evaluate(operand, index)).collect();
                self.note(node);
                let result = node.results.iter().position(|&result| result == value).expect("its own result");
                return Operand { result, ..self.current.builder.push(Expr::Apply(op.clone(), operands)) };
            }
            Prim::Broadcast => {
                let dims = source_shape().iter().zip(&graph[value].shape).zip(index);
                let mut repeats = |from: &Size, to| from != to && self.axes.guards.equal(from, 1);
                dims.map(|((from, to), own)| if repeats(from, to) { Size::ZERO } else { own.clone() })
                    .collect()
            }
            Prim::Reshape if index.iter().any(|own| divisions(own) >= MAX_DIVISIONS) => {
                // Each further division would repeat the whole index.
                let (interrupted, buffer) = (std::mem::take(&mut self.current), self.temporary(value));
                self.copy(value, buffer, |_| {});
                (self.current, self.stored[value.index()]) = (interrupted, Some(buffer));
                return self.evaluate(value, index);
            }
            Prim::Reshape => self.axes.unreshape(index, &graph[value].shape, source_shape()),
            Prim::Transpose { permutation } => {
                let mut source = index.to_vec();
                permutation.iter().zip(index).for_each(|(&dim, own)| source[dim] = own.clone());
                source
            }
            Prim::Slice { starts, steps } => sliced(index, starts, steps),
            Prim::Windows(windows) => {
                let (positions, within) = index.split_at(source_shape().len());
                let mut source = positions.to_vec();
                for (window, within) in windows.iter().zip(within) {
                    source[window.dim] = &positions[window.dim] * window.step + within * window.dilation;
                }
                source
            }
            Prim::Strided { offset, strides } => {
                vec![offset + index.iter().zip(strides).map(|(own, stride)| own * stride).sum::<Size>()]
            }
            Prim::Gather { coordinates } => {
                self.note(node);
                self.locate(coordinates, &node.operands[1..], index, source_shape())
            }
            stored => unreachable!("{stored:?} is always stored"),
        };
        self.evaluate(node.operands[0], &source_index)
    }

    /// The index into a tensor of this shape that the coordinates of a gather or scatter give.
    pub(super) fn locate(
        &mut self,
        coordinates: &[Coordinate],
        indices: &[Value],
        index: &[Size],
        shape: &[Size],
    ) -> Vec<Size> {
        let coordinate = |(coordinate, extent): (&Coordinate, &Size)| match *coordinate {
            Coordinate::Dim(dim) => index[dim].clone(),
            Coordinate::Operand(number) => self.data_index(indices[number - 1], index, extent),
        };
        coordinates.iter().zip(shape).map(coordinate).collect()
    }

    /// An element of `indices`, clamped below `extent`, as a symbol.
    fn data_index(&mut self, indices: Value, index: &[Size], extent: &Size) -> Size {
        let mut position = self.evaluate(indices, index);
        let builder = &mut self.current.builder;
        for (op, bound) in [(Binary::Max, Size::ZERO), (Binary::Min, extent - 1)] {
            let bound = builder.push(Expr::Index(bound, DType::I64));
            position = builder.push(Expr::Apply(Elementwise::Binary(op), vec![position, bound]));
        }
        let symbol = self.axes.add_opaque(extent.clone(), 0);
        builder.push(Expr::Bind(symbol, position));
        symbol.into()
    }
}
