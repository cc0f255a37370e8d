use crate::{Graph, Guards, Prim, Size};

/// A graph, and where its parameters and results lie in memory. Strides count elements.
#[derive(Clone, Debug)]
pub struct Program {
    pub graph: Graph,
    pub guards: Guards,
    /// For each parameter of the graph.
    pub input_strides: Vec<Vec<Size>>,
    /// For each result of the graph.
    pub destinations: Vec<Destination>,
    /// Whether an input that is overwritten may share memory with another input.
    pub inputs_overlap: bool,
}

/// Where a result goes. No two of its elements may share an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// New memory with these strides.
    Fresh { strides: Vec<Size> },
    /// New memory without gaps, with its dims in whatever order suits the back end.
    AnyOrder,
    /// Over this parameter, which has the result's type. The whole graph sees the old contents.
    Input(usize),
}

/// Row-major strides.
pub fn contiguous_strides(shape: &[Size]) -> Vec<Size> {
    (0..shape.len()).map(|dim| shape[dim + 1..].iter().product()).collect()
}

impl Program {
    /// Where a contiguous result only reshapes a tensor that has to be stored anyway, makes that tensor the result. It
    /// has the same bytes, and is not copied.
    pub fn skip_final_reshapes(&mut self) {
        for (number, destination) in self.destinations.iter_mut().enumerate() {
            let (graph, Destination::Fresh { strides }) = (&self.graph, destination) else { continue };
            let result = graph.body.results[number];
            let mut source = result;
            while let Some(reshape) = graph.producer(source).filter(|node| node.prim == Prim::Reshape) {
                source = reshape.operands[0];
            }
            let is_stored = graph.producer(source).is_some_and(|node| {
                matches!(
                    node.prim,
                    Prim::Scatter { .. } | Prim::UpdateSlice { .. } | Prim::Scan { .. } | Prim::Sort { .. }
                )
            });
            if is_stored && *strides == contiguous_strides(&graph[result].shape) {
                *strides = contiguous_strides(&graph[source].shape);
                self.graph.body.results[number] = source;
            }
        }
    }
}
