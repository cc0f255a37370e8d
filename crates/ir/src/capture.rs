//! What a region uses from around it.

use rustc_hash::FxHashSet;

use crate::{Graph, NodeId, Prim, Region, Value};

/// How to compute a region's free values again inside it.
#[derive(Default)]
struct Closure {
    seen: FxHashSet<Value>,
    captured: Vec<Value>,
    /// Views, and nodes without operands, each after those that it uses.
    repeated: Vec<NodeId>,
}

impl Closure {
    fn of(graph: &Graph, regions: &[Region]) -> Closure {
        let mut closure = Closure::default();
        regions.iter().for_each(|region| closure.visit(graph, region));
        closure
    }

    fn visit(&mut self, graph: &Graph, region: &Region) {
        self.seen.extend(&region.params);
        for node in graph.nodes_of(region) {
            node.operands.iter().for_each(|&operand| self.require(graph, operand));
            node.regions.iter().for_each(|inner| self.visit(graph, inner));
            self.seen.extend(&node.results);
        }
        region.results.iter().for_each(|&result| self.require(graph, result));
    }

    fn require(&mut self, graph: &Graph, value: Value) {
        if !self.seen.insert(value) {
            return;
        }
        let is_free = |&id: &NodeId| {
            let prim = &graph[id].prim;
            prim.is_view() || matches!(prim, Prim::Constant(_) | Prim::SizeValue(_) | Prim::Iota { .. })
        };
        match graph.values[value.index()].1.filter(is_free) {
            Some(id) => {
                graph[id].operands.iter().for_each(|&operand| self.require(graph, operand));
                self.repeated.push(id);
            }
            None => self.captured.push(value),
        }
    }
}

impl Graph {
    /// The values from outside that these regions need. It looks through views, and leaves out constants.
    pub fn captured(&self, regions: &[Region]) -> Vec<Value> {
        Closure::of(self, regions).captured
    }

    /// One of a node's regions as a graph of its own. What they all capture follows the region's own parameters.
    pub fn close(&self, regions: &[Region], number: usize) -> Graph {
        let (Closure { captured, repeated, .. }, own) = (Closure::of(self, regions), &regions[number]);
        let mut graph = self.clone();
        captured.iter().for_each(|value| graph.values[value.index()].1 = None);
        graph.body = Region {
            params: [&own.params[..], &captured].concat(),
            nodes: [&repeated[..], &own.nodes].concat(),
            results: own.results.clone(),
        };
        graph
    }
}
