//! Traces the nodes of one graph again into another.

use crate::{Graph, Node, Region, TensorType, Value, trace};

/// Knows which value of the graph being traced stands for each of the source's.
pub struct Replay<'a> {
    source: &'a Graph,
    copies: Vec<Option<Value>>,
}

impl<'a> Replay<'a> {
    pub fn new(source: &'a Graph) -> Self {
        Self { source, copies: vec![None; source.value_count()] }
    }

    pub fn bind(&mut self, old: Value, new: Value) {
        self.copies[old.index()] = Some(new);
    }

    pub fn copy_of(&self, old: Value) -> Value {
        self.copies[old.index()].expect("a value is replayed before its users")
    }

    /// Its operands, and what its regions use from outside, have to be bound.
    pub fn node(&mut self, node: &Node) {
        let operands: Vec<Value> = node.operands.iter().map(|&operand| self.copy_of(operand)).collect();
        let regions = node.regions.iter().map(|region| self.region(region)).collect();
        trace::set_origin(node.origin.clone());
        let results = trace::node(node.prim.clone(), &operands, regions, self.types(&node.results));
        node.results.iter().zip(results).for_each(|(&old, new)| self.bind(old, new));
    }

    fn region(&mut self, region: &Region) -> Region {
        trace::region(&self.types(&region.params), |params| {
            region.params.iter().zip(params).for_each(|(&old, &new)| self.bind(old, new));
            self.source.nodes_of(region).for_each(|node| self.node(node));
            region.results.iter().map(|&result| self.copy_of(result)).collect()
        })
    }

    fn types(&self, values: &[Value]) -> Vec<TensorType> {
        values.iter().map(|&value| self.source[value].clone()).collect()
    }
}
