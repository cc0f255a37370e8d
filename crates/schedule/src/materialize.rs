//! Chooses which values are stored. The rest are computed inside each stage that needs them.

use primfuse_ir::{Graph, Node, Prim, Size};

use crate::cost;

/// A value that costs no more than this is computed again rather than stored and loaded.
const CHEAP: i64 = 3 * cost::ACCESS;
/// A scalar is computed once for a whole tile, so it may cost more.
const CHEAP_SCALAR: i64 = 64;
/// Bounds the depth of recursion, and the size of a loop body.
const MAX_DEPTH: u32 = 96;

/// Where a value is needed.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    Dead,
    /// Once for each element, by the stage or view with this position among the nodes and this piece number.
    Once(usize, usize),
    /// By several stages, or at several indices.
    Shared,
    /// Many times over for each element.
    Repeated,
}

impl Demand {
    fn add(&mut self, other: Demand) {
        *self = match (*self, other) {
            (Demand::Dead, other) => other,
            (Demand::Repeated, _) | (_, Demand::Repeated) => Demand::Repeated,
            (own, other) if own == other => own,
            _ => Demand::Shared,
        };
    }
}

fn is_always_stored(node: &Node) -> bool {
    matches!(node.prim, Prim::Reduce { .. } | Prim::Concat { .. } | Prim::Check(_) | Prim::If | Prim::While)
}

/// The live nodes that become stages, in order.
pub(crate) fn stored_nodes(graph: &Graph) -> Vec<&Node> {
    let nodes: Vec<&Node> = graph.nodes_of(&graph.body).collect();
    let mut is_result = vec![false; graph.value_count()];
    graph.body.results.iter().for_each(|result| is_result[result.index()] = true);

    // What each node costs if only the nodes that must be stored are, and how much of that is arithmetic.
    let mut as_operand = vec![(cost::ACCESS, 0, 0); graph.value_count()];
    let mut estimates = Vec::with_capacity(nodes.len());
    for node in &nodes {
        let own = match &node.prim {
            Prim::Elementwise(op) => cost::of_elementwise(op),
            Prim::Gather { .. } => cost::ACCESS,
            _ => 0,
        };
        let (mut total, mut arithmetic, mut depth) = (own, own, 1);
        for (position, operand) in node.operands.iter().enumerate() {
            if !node.operands[..position].contains(operand) {
                let (operand_total, operand_arithmetic, operand_depth) = as_operand[operand.index()];
                total = total.saturating_add(operand_total);
                arithmetic = arithmetic.saturating_add(operand_arithmetic);
                depth = depth.max(operand_depth + 1);
            }
        }
        let must =
            is_always_stored(node) || depth > MAX_DEPTH || node.results.iter().any(|r| is_result[r.index()]);
        estimates.push((must, total, arithmetic));
        if !must {
            // What is broadcast is either trivial or stored, and is mostly loaded outside the inner loop.
            let estimate =
                if node.prim == Prim::Broadcast { (1, 0, depth) } else { (total, arithmetic, depth) };
            node.results.iter().for_each(|result| as_operand[result.index()] = estimate);
        }
    }

    let mut demands = vec![Demand::Dead; graph.value_count()];
    let mut stored = Vec::new();
    for (position, (node, (must, total, arithmetic))) in nodes.into_iter().zip(estimates).enumerate().rev() {
        let mut demand = Demand::Dead;
        for result in &node.results {
            demand.add(demands[result.index()]);
            if is_result[result.index()] {
                demand = Demand::Shared;
            }
        }
        if demand == Demand::Dead && !matches!(node.prim, Prim::Check(_)) {
            continue;
        }
        let is_scalar = node.results.iter().all(|&result| graph[result].numel() == Size::ONE);
        let worth_storing = match demand {
            Demand::Dead | Demand::Once(..) => false,
            _ if node.prim.is_view() => false,
            _ if is_scalar => total > CHEAP_SCALAR,
            Demand::Shared => total > CHEAP,
            Demand::Repeated => total > CHEAP || arithmetic > 1,
        };
        if must || worth_storing {
            stored.push(node);
            demand = Demand::Once(position, 0);
        }
        for (number, operand) in node.operands.iter().enumerate() {
            demands[operand.index()].add(match (&node.prim, demand) {
                (Prim::Broadcast, _) => Demand::Repeated,
                (Prim::Gather { .. }, _) if number == 0 => Demand::Repeated,
                (Prim::Concat { .. }, _) => Demand::Once(position, number),
                (prim, Demand::Once(..)) if prim.is_view() => Demand::Once(position, 0),
                _ => demand,
            });
        }
    }
    stored.reverse();
    stored
}
