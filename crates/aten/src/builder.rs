//! Records calls from Rust. `#[aten]` gives [`Aten`] a typed method for each operator.

use std::cell::RefCell;
use std::panic::Location;

use crate::{Argument, Call, Graph};

/// An input of a graph that is being built, or the result of one of its calls.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    is_input: bool,
    number: usize,
}

impl Node {
    /// The graph's input with this number.
    pub fn input(number: usize) -> Self {
        Self { is_input: true, number }
    }
}

impl From<Node> for Argument {
    fn from(Node { is_input, number }: Node) -> Self {
        if is_input { Self::Input(number) } else { Self::Result(number) }
    }
}

/// A tensor or a number.
pub trait Operand: Into<Argument> {}
impl Operand for Node {}
impl Operand for f64 {}
impl Operand for i64 {}
impl Operand for bool {}

/// ATen's operators, as methods that add a call to a graph.
///
/// They have the parameters of PyTorch's schemas, without defaults. Arguments are checked when the graph first runs,
/// and an error names the line that added the call.
#[derive(Debug, Default)]
pub struct Aten {
    graph: RefCell<Graph>,
}

impl Aten {
    /// Adds a call by the overload's name, such as `aten.sum.dim_IntList`. Arguments with defaults may be left off.
    #[track_caller]
    pub fn call(&self, operator: &str, arguments: impl Into<Vec<Argument>>) -> Node {
        let caller = Location::caller();
        let source = Some(format!("{}:{}", caller.file(), caller.line()));
        let mut graph = self.graph.borrow_mut();
        graph.push(Call { source, ..Call::new(operator, arguments) });
        Node { is_input: false, number: graph.calls.len() - 1 }
    }

    /// The first `N` results of a call that gives a list, such as `split`.
    #[track_caller]
    pub fn unpack<const N: usize>(&self, list: Node) -> [Node; N] {
        std::array::from_fn(|number| self.call("operator.getitem", [list.into(), (number as i64).into()]))
    }

    /// The calls so far, with no outputs.
    pub fn into_graph(self) -> Graph {
        self.graph.into_inner()
    }
}
