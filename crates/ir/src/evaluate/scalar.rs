//! Functions of scalars, without the cost of an array for each value.

use super::element;
use crate::{DType, Graph, Literal, Prim, Region, Value};

/// The results of a graph of scalars.
///
/// # Panics
/// If the arguments are not of the parameters' dtypes, or the graph holds anything but constants, elementwise
/// primitives, `If` and `While`.
pub fn scalars(graph: &Graph, args: &[Literal]) -> Vec<Literal> {
    let expected = graph.body.params.iter().map(|&param| graph[param].dtype);
    assert!(expected.eq(args.iter().map(|arg| arg.dtype())), "the graph does not take {args:?}");
    ScalarEvaluator::new(graph).region(&graph.body, args)
}

pub(super) struct ScalarEvaluator<'a> {
    graph: &'a Graph,
    values: Vec<Literal>,
}

impl<'a> ScalarEvaluator<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        Self { graph, values: vec![Literal::from_bits(DType::Bool, 0); graph.value_count()] }
    }

    pub(super) fn region(&mut self, region: &Region, args: &[Literal]) -> Vec<Literal> {
        self.bind(&region.params, args);
        let mut operands = Vec::new();
        for node in self.graph.nodes_of(region) {
            operands.clear();
            for operand in &node.operands {
                operands.push(self.values[operand.index()]);
            }
            match &node.prim {
                Prim::Constant(literal) => self.values[node.results[0].index()] = *literal,
                Prim::Elementwise(op) => {
                    for (number, result) in node.results.iter().enumerate() {
                        self.values[result.index()] = element(op, &operands, number);
                    }
                }
                Prim::If => {
                    let results = self.region(&node.regions[usize::from(operands[0].bits() == 0)], &[]);
                    self.bind(&node.results, &results);
                }
                Prim::While => {
                    while self.region(&node.regions[0], &operands)[0].bits() != 0 {
                        operands = self.region(&node.regions[1], &operands);
                    }
                    self.bind(&node.results, &operands);
                }
                other => panic!("{other:?} is not a function of scalars"),
            }
        }
        region.results.iter().map(|result| self.values[result.index()]).collect()
    }

    fn bind(&mut self, values: &[Value], literals: &[Literal]) {
        for (value, &literal) in values.iter().zip(literals) {
            self.values[value.index()] = literal;
        }
    }
}
