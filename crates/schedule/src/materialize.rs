//! Chooses which values are stored. The rest are computed inside each stage that needs them.

use primfuse_ir::{Coordinate, DType, Elementwise, Graph, Guards, Node, Prim, Value};

use crate::cost;

/// A value that costs no more than this is computed again rather than stored and loaded.
const CHEAP: i64 = 3 * cost::ACCESS;
/// A scalar is computed once for a whole tile, so it may cost more.
const CHEAP_SCALAR: i64 = 64;
/// The same for a value that is larger than all its sources, such as an attention mask.
const CHEAP_EXPANSION: i64 = 16;
/// A gather picks few elements if its source has this many for each.
const FEW_PICKED: i64 = 16;
/// Bounds the depth of recursion, and the size of a loop body. A value that has been broadcast gets leeway.
const MAX_DEPTH: u32 = 96;

/// Where a value is needed.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    Dead,
    /// Once for each element, by the stage or view with this position among the nodes and this piece number.
    Once(usize, usize),
    /// Once for each element, by a loop that takes one element at a time and not a vector.
    Serial,
    /// By several stages, or at several indices.
    Shared,
    /// Many times over for each element.
    Repeated,
    /// In the inner loop of a contraction, which has time for nothing but loads.
    Factor,
}

impl Demand {
    fn and(self, other: Demand) -> Demand {
        match (self, other) {
            (Demand::Dead, only) | (only, Demand::Dead) => only,
            (Demand::Factor, _) | (_, Demand::Factor) => Demand::Factor,
            (Demand::Repeated, _) | (_, Demand::Repeated) => Demand::Repeated,
            _ if self == other => self,
            _ => Demand::Shared,
        }
    }
}

fn is_always_stored(node: &Node) -> bool {
    use Prim::*;
    !node.prim.is_view()
        && !matches!(node.prim, Constant(_) | SizeValue(_) | Iota { .. } | Elementwise(_) | Gather { .. })
}

/// What it takes to compute one element of a value, if only the nodes that must be stored are.
#[derive(Clone, Copy)]
struct Estimate {
    cost: i64,
    /// The part of the cost that is not loading.
    arithmetic: i64,
    depth: u32,
    /// The elements in the largest tensor that it is computed from.
    footprint: i64,
}

impl Estimate {
    fn of(graph: &Graph, guards: &Guards, node: &Node, elements: i64, operands: &[Estimate]) -> Estimate {
        let own = match &node.prim {
            // Widening is part of a load.
            Prim::Elementwise(Elementwise::Convert(DType::F32))
                if graph[node.operands[0]].dtype.is_half() =>
            {
                0
            }
            Prim::Elementwise(op) => cost::of_elementwise(op),
            Prim::Gather { .. } => cost::ACCESS,
            _ => 0,
        };
        let footprint = match node.prim {
            Prim::Gather { .. } => elements,
            Prim::Iota { dim } => guards.hint(&graph[node.results[0]].shape[dim]),
            _ => 0,
        };
        let mut estimate = Estimate { cost: own, arithmetic: own, depth: 1, footprint };
        for (position, operand) in node.operands.iter().enumerate() {
            if !node.operands[..position].contains(operand) {
                let operand = operands[operand.index()];
                estimate.cost = estimate.cost.saturating_add(operand.cost);
                estimate.arithmetic = estimate.arithmetic.saturating_add(operand.arithmetic);
                estimate.depth = estimate.depth.max(operand.depth + 1);
                estimate.footprint = estimate.footprint.max(operand.footprint.min(elements));
            }
        }
        if node.prim == Prim::Broadcast {
            // What is broadcast is either trivial or stored, and is mostly loaded outside the inner loop.
            (estimate.cost, estimate.arithmetic) = (1, 0);
        }
        estimate
    }

    fn is_worth_storing(self, demand: Demand, elements: i64) -> bool {
        match demand {
            Demand::Dead | Demand::Once(..) => false,
            Demand::Factor => self.arithmetic > 0,
            _ if elements == 1 => self.cost > CHEAP_SCALAR,
            _ if self.footprint <= elements / 2 && self.cost <= CHEAP_EXPANSION => false,
            Demand::Shared => self.cost > CHEAP,
            Demand::Serial => self.arithmetic > CHEAP,
            Demand::Repeated => self.cost > CHEAP || self.arithmetic > 1,
        }
    }
}

/// The live nodes that become stages, in order, and whether a contraction reads each.
pub(crate) fn stored_nodes<'a>(graph: &'a Graph, guards: &Guards) -> Vec<(&'a Node, bool)> {
    // The caller reads the results from memory, and an inner plan what it captures.
    let mut is_read_whole = vec![false; graph.value_count()];
    graph.body.results.iter().for_each(|result| is_read_whole[result.index()] = true);
    for node in graph.nodes_of(&graph.body).filter(|node| matches!(node.prim, Prim::If | Prim::While)) {
        graph.captured(&node.regions).iter().for_each(|value| is_read_whole[value.index()] = true);
    }
    let elements = |value: Value| {
        graph[value].shape.iter().map(|extent| guards.hint(extent)).fold(1, i64::saturating_mul)
    };
    let loaded = |value| Estimate { cost: cost::ACCESS, arithmetic: 0, depth: 0, footprint: elements(value) };

    let mut as_operand =
        vec![Estimate { cost: 0, arithmetic: 0, depth: 0, footprint: 0 }; graph.value_count()];
    graph.body.params.iter().for_each(|&param| as_operand[param.index()] = loaded(param));
    let mut candidates = Vec::with_capacity(graph.body.nodes.len());
    for node in graph.nodes_of(&graph.body) {
        let elements = node.results.first().map_or(0, |&result| elements(result));
        let estimate = Estimate::of(graph, guards, node, elements, &as_operand);
        let must = is_always_stored(node)
            || estimate.depth > if estimate.footprint < elements { 4 * MAX_DEPTH } else { MAX_DEPTH }
            || node.results.iter().any(|result| is_read_whole[result.index()]);
        node.results
            .iter()
            .for_each(|&result| as_operand[result.index()] = if must { loaded(result) } else { estimate });
        candidates.push((node, must, estimate, elements));
    }

    let mut demands: Vec<Demand> =
        is_read_whole.iter().map(|&is| if is { Demand::Shared } else { Demand::Dead }).collect();
    let mut stored = Vec::new();
    for (position, (node, must, estimate, elements)) in candidates.into_iter().enumerate().rev() {
        let mut demand =
            node.results.iter().map(|result| demands[result.index()]).fold(Demand::Dead, Demand::and);
        if demand == Demand::Dead && graph.first_check(node).is_none() {
            continue;
        }
        if must || !node.prim.is_view() && estimate.is_worth_storing(demand, elements) {
            stored.push((node, demand == Demand::Factor));
            demand = Demand::Once(position, 0);
        }
        for (number, operand) in node.operands.iter().enumerate() {
            demands[operand.index()] = demands[operand.index()].and(match (&node.prim, demand) {
                (Prim::Dot { .. }, _) | (_, Demand::Factor) => Demand::Factor,
                (Prim::Broadcast | Prim::Windows(_), _) => Demand::Repeated,
                // A few elements are cheaper to compute where they are picked.
                (Prim::Gather { .. }, Demand::Once(..))
                    if number == 0 && elements < as_operand[operand.index()].footprint / FEW_PICKED =>
                {
                    Demand::Once(position, 0)
                }
                (Prim::Gather { .. }, _) if number == 0 => Demand::Repeated,
                (Prim::Concat { .. } | Prim::UpdateSlice { .. } | Prim::While, _) => {
                    Demand::Once(position, number)
                }
                (Prim::Scatter { coordinates, .. }, _)
                    if number > 0 && coordinates.iter().all(|own| matches!(own, Coordinate::Operand(_))) =>
                {
                    Demand::Serial
                }
                (Prim::Scatter { .. }, _) => Demand::Once(position, number.min(1)),
                (prim, Demand::Once(..)) if prim.is_view() => Demand::Once(position, 0),
                _ => demand,
            });
        }
    }
    stored.reverse();
    stored
}
