//! Finds the nodes that are needed, and the elementwise ones that are computed in the body of their only user.

use std::sync::Arc;

use primfuse_ir::{Graph, Node, Prim, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A node that becomes an operation, and those that are computed within it, in order.
pub(crate) struct Group<'g> {
    pub root: &'g Node,
    pub members: Vec<&'g Node>,
}

/// The operands that the node reads element by element, in the order of its own loops.
pub(crate) fn streamed(node: &Node) -> &[Value] {
    match node.prim {
        Prim::Elementwise(_) | Prim::Reduce { .. } | Prim::Check(_) => &node.operands,
        Prim::Gather { .. } => &node.operands[1..],
        _ => &[],
    }
}

/// The values that results and checks depend on.
pub(crate) fn needed(graph: &Graph) -> FxHashSet<Value> {
    fn visit(graph: &Graph, region: &Region, needed: &mut FxHashSet<Value>) {
        needed.extend(&region.results);
        for node in graph.nodes_of(region).rev() {
            if is_needed(graph, node, needed) {
                needed.extend(&node.operands);
                node.regions.iter().for_each(|inner| visit(graph, inner, needed));
            }
        }
    }
    let mut needed = FxHashSet::default();
    visit(graph, &graph.body, &mut needed);
    needed
}

fn is_needed(graph: &Graph, node: &Node, needed: &FxHashSet<Value>) -> bool {
    node.results.iter().any(|result| needed.contains(result)) || graph.first_check(node).is_some()
}

pub(crate) fn groups<'g>(graph: &'g Graph, region: &'g Region, needed: &FxHashSet<Value>) -> Vec<Group<'g>> {
    let mut groups: Vec<Group> = Vec::new();
    // For each value, the only group that uses it, if that can compute it in its body.
    let mut hosts: FxHashMap<Value, Option<usize>> = region.results.iter().map(|&own| (own, None)).collect();
    for node in graph.nodes_of(region).rev().filter(|node| is_needed(graph, node, needed)) {
        let mut users = node.results.iter().filter_map(|result| hosts.get(result).copied());
        let host = users.next().flatten().filter(|&host| {
            matches!(node.prim, Prim::Elementwise(_))
                && users.all(|other| other == Some(host))
                && Arc::ptr_eq(&node.origin, &groups[host].root.origin)
        });
        match host {
            Some(host) => groups[host].members.push(node),
            None => groups.push(Group { root: node, members: Vec::new() }),
        }
        let (host, uses) = (host.unwrap_or(groups.len() - 1), graph.uses(node));
        let whole = node.operands.len() - streamed(node).len();
        for (position, value) in uses.into_iter().enumerate() {
            let own = Some(host).filter(|_| (whole..node.operands.len()).contains(&position));
            hosts.entry(value).or_insert(own).take_if(|&mut earlier| Some(earlier) != own);
        }
    }
    groups.iter_mut().for_each(|group| group.members.reverse());
    groups.reverse();
    groups
}
