use std::ops::Index;
use std::sync::Arc;

use crate::{DType, Error, Prim, Size};

/// A tensor in a graph. Its methods and operators add nodes to the graph being traced: see [`crate::trace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub(crate) u32);

impl Value {
    /// A dense number, below [`Graph::value_count`], for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<Size>,
}

impl TensorType {
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: Vec::new() }
    }

    pub fn numel(&self) -> Size {
        self.shape.iter().product()
    }
}

/// The operator that a node came from, and the user's line that called it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub operator: String,
    pub source: Option<String>,
}

impl Origin {
    /// The operator without its namespace and its overload.
    pub fn short_name(&self) -> &str {
        self.operator.split('.').nth(1).unwrap_or(&self.operator)
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub prim: Prim,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    pub regions: Vec<Region>,
    pub origin: Arc<Origin>,
}

/// Nodes in the order of their dependencies. They may use the values of the regions around them.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub params: Vec<Value>,
    pub nodes: Vec<NodeId>,
    pub results: Vec<Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// Its parameters and results are the graph's.
    pub body: Region,
    pub(crate) nodes: Vec<Node>,
    pub(crate) values: Vec<(TensorType, Option<NodeId>)>,
    /// By value.
    pub(crate) constant: Vec<bool>,
}

impl Graph {
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The node that computes the value, unless it is a parameter.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.values[value.index()].1.map(|node| &self[node])
    }

    /// Whether the value is the same in every call, whatever the symbols are.
    pub fn is_constant(&self, value: Value) -> bool {
        self.constant[value.index()]
    }

    /// The node's operands, and those of the nodes in its regions, with the regions' results.
    pub fn uses(&self, node: &Node) -> Vec<Value> {
        let inner = |region: &Region| {
            self.nodes_of(region)
                .flat_map(|own| self.uses(own))
                .chain(region.results.clone())
                .collect::<Vec<_>>()
        };
        node.operands.iter().copied().chain(node.regions.iter().flat_map(inner)).collect()
    }

    /// The error of the node if it is a check, or else of the first check within it.
    pub fn first_check<'a>(&'a self, node: &'a Node) -> Option<&'a Arc<Error>> {
        match &node.prim {
            Prim::Check(error) => Some(error),
            _ => node
                .regions
                .iter()
                .flat_map(|region| self.nodes_of(region))
                .find_map(|inner| self.first_check(inner)),
        }
    }

    pub fn nodes_of<'a>(&'a self, region: &'a Region) -> impl DoubleEndedIterator<Item = &'a Node> {
        region.nodes.iter().map(|&node| &self[node])
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;
    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.0 as usize]
    }
}

impl Index<Value> for Graph {
    type Output = TensorType;
    fn index(&self, value: Value) -> &TensorType {
        &self.values[value.index()].0
    }
}
