//! What back ends rely on, besides the results.

use primfuse_ir::{Binary, DType, Elementwise, Graph, Prim, Region, Unary};
use primfuse_math::expansion;

/// Every primitive that has an expansion, with its operands' dtypes.
fn expanded_primitives() -> Vec<(Elementwise, Vec<DType>)> {
    use {Binary::*, Unary::*};
    let unary =
        [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf, Lgamma, Digamma, Trigamma].map(Elementwise::Unary);
    let ops = unary.into_iter().chain(DType::ALL.map(Elementwise::Convert)).map(|op| (op, 1));
    ops.chain([Div, Rem, Pow, Zeta].map(|op| (Elementwise::Binary(op), 2)))
        .chain([(Elementwise::Philox, 6)])
        .flat_map(|(op, arity)| DType::ALL.map(|dtype| (op.clone(), vec![dtype; arity])))
        .filter(|(op, dtypes)| op.result_dtypes(dtypes).is_some() && expansion(op, dtypes).is_some())
        .collect()
}

fn assert_direct(graph: &Graph, region: &Region) {
    for node in graph.nodes_of(region) {
        if let Prim::Elementwise(op) = &node.prim {
            let dtypes: Vec<DType> = node.operands.iter().map(|&operand| graph[operand].dtype).collect();
            assert!(expansion(op, &dtypes).is_none(), "{op:?} of {dtypes:?} is nested");
        }
        node.regions.iter().for_each(|inner| assert_direct(graph, inner));
    }
}

/// The evaluator would answer a nested primitive from its reference, and so hide its error from these tests.
#[test]
fn expansions_are_well_typed_and_not_nested() {
    let primitives = expanded_primitives();
    // 14 functions of each float, 2 divisions of each integer, 5 conversions and Philox.
    assert_eq!(primitives.len(), 14 * 2 + 2 * 5 + 5 + 1);
    for (op, dtypes) in primitives {
        let graph = expansion(&op, &dtypes).unwrap();
        let results = graph.body.results.iter().map(|&result| graph[result].dtype).collect();
        assert_eq!(Some(results), op.result_dtypes(&dtypes), "{op:?} of {dtypes:?}");
        assert!(std::ptr::eq(graph, expansion(&op, &dtypes).unwrap()));
        assert_direct(graph, &graph.body);
    }
}

/// Constants, bitcasts and branches not taken are free.
#[test]
fn common_float32_paths_are_short() {
    use Unary::*;
    for (op, length) in
        [(Exp, 16), (Log, 17), (Log1p, 20), (Tanh, 22), (Erf, 22), (Lgamma, 27), (Digamma, 27)]
    {
        let graph = expansion(&Elementwise::Unary(op), &[DType::F32]).unwrap();
        let costs =
            |prim: &Prim| matches!(prim, Prim::Elementwise(op) if !matches!(op, Elementwise::Bitcast(_)));
        assert_eq!(graph.nodes_of(&graph.body).filter(|node| costs(&node.prim)).count(), length, "{op:?}");
    }
}
