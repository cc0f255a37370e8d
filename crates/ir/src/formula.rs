//! A function of scalars that is applied to each element.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{DType, Graph, Prim, Region, Value, trace};

/// Constants, elementwise primitives, and `If` and `While` on single elements. It is how one element branches or
/// loops apart from its neighbours.
#[derive(Clone)]
pub struct Formula {
    name: &'static str,
    graph: Arc<Graph>,
}

impl Formula {
    /// `build` gets one scalar for each dtype, and may use no value from outside.
    pub fn new(name: &'static str, params: &[DType], build: impl FnOnce(&[Value]) -> Vec<Value>) -> Self {
        let graph = trace::scalar_function(params, build);
        assert!(is_of_scalars(&graph, &graph.body), "the formula `{name}` is not of scalars alone: {graph}");
        Self { name, graph: Arc::new(graph) }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn result_dtypes(&self, operands: &[DType]) -> Option<Vec<DType>> {
        let dtypes =
            |values: &[Value]| values.iter().map(|&value| self.graph[value].dtype).collect::<Vec<_>>();
        (dtypes(&self.graph.body.params) == operands).then(|| dtypes(&self.graph.body.results))
    }
}

fn is_of_scalars(graph: &Graph, region: &Region) -> bool {
    graph.nodes_of(region).all(|node| {
        matches!(node.prim, Prim::Constant(_) | Prim::Elementwise(_) | Prim::If | Prim::While)
            && node.results.iter().all(|&result| graph[result].shape.is_empty())
            && node.regions.iter().all(|inner| is_of_scalars(graph, inner))
    })
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.graph, &other.graph)
            || self.name == other.name && self.graph.to_string() == other.graph.to_string()
    }
}

impl Eq for Formula {}

impl Hash for Formula {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
