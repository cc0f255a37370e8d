//! Rough costs for each element, counted in additions. They steer speed, never results.

use primfuse_ir::{Binary, DType, Elementwise, Graph, Node, Prim, Region, Unary};

use crate::{Body, Combine, Expr};

/// Of reading or writing one element that is next to the one before.
pub(crate) const ACCESS: i64 = 2;

/// Of each element of a contraction's factors and result, which are usually in a far cache.
pub(crate) const STREAMED: i64 = 6;

const TYPICAL_ITERATIONS: i64 = 8;

/// Roughly how many additions the function costs.
pub fn of_elementwise(op: &Elementwise) -> i64 {
    match op {
        Elementwise::Unary(Unary::Sqrt) | Elementwise::Binary(Binary::Div) => 8,
        Elementwise::Unary(
            Unary::Exp | Unary::Expm1 | Unary::Log | Unary::Log1p | Unary::Tanh | Unary::Erf,
        ) => 20,
        Elementwise::Unary(Unary::Sin | Unary::Cos) | Elementwise::Binary(Binary::Rem) => 30,
        Elementwise::Unary(Unary::Lgamma | Unary::Digamma | Unary::Trigamma) => 60,
        Elementwise::Binary(Binary::Pow) | Elementwise::Philox => 150,
        Elementwise::Binary(Binary::Zeta) => 2000,
        Elementwise::Convert(DType::BF16) => 6,
        Elementwise::Formula(formula) => of_region(formula.graph(), &formula.graph().body),
        _ => 1,
    }
}

/// A vector takes both sides of a branch now and then, and a loop as often as its slowest lane.
fn of_region(graph: &Graph, region: &Region) -> i64 {
    let of_node = |node: &Node| {
        let regions = node.regions.iter().map(|inner| of_region(graph, inner));
        match &node.prim {
            Prim::Elementwise(op) => of_elementwise(op),
            Prim::If => regions.sum::<i64>() / 2,
            Prim::While => regions.sum::<i64>() * TYPICAL_ITERATIONS,
            _ => 0,
        }
    };
    graph.nodes_of(region).map(of_node).sum()
}

pub(crate) fn of_combine(combine: &Combine) -> i64 {
    if let Combine::Function(graph) = combine { of_region(graph, &graph.body) } else { 1 }
}

pub(crate) fn of_body<A>(body: &Body<A>) -> i64 {
    let exprs = body.exprs.iter().map(|expr| match expr {
        Expr::Constant(_) | Expr::Prefetch(_) => 0,
        Expr::Apply(op, _) => of_elementwise(op),
        Expr::Index(..) | Expr::Load(_) | Expr::Bind(..) => ACCESS,
    });
    exprs.sum::<i64>() + ACCESS * body.sinks.len() as i64
}
