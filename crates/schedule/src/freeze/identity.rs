//! Names constants by how they are computed, so that all plans of a program share them.

use primfuse_ir::{Graph, Node, Prim, TensorType, Value};
use rustc_hash::FxHashMap;

use super::packing::Packing;

/// Equal for constants with the same elements in the same layout, if they come from one [`Folder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FoldId(usize);

/// Freezes programs that have the same constant parameters, in the same places.
#[derive(Default)]
pub struct Folder {
    ids: FxHashMap<Recipe, FoldId>,
}

#[derive(PartialEq, Eq, Hash)]
enum Recipe {
    Parameter(usize),
    Result { prim: Prim, combine: Vec<Step>, operands: Vec<FoldId>, number: usize, ty: TensorType },
    Packed(FoldId, Packing),
}

/// A node of a reduction's region or, without a primitive, the region's results. Values count from its first parameter.
type Step = (Option<Prim>, Vec<usize>);

impl Folder {
    fn id(&mut self, recipe: Recipe) -> FoldId {
        let next = FoldId(self.ids.len());
        *self.ids.entry(recipe).or_insert(next)
    }

    /// The nodes are constant, and come after those that they use.
    pub(super) fn identify(&mut self, graph: &Graph, nodes: &[&Node]) -> FxHashMap<Value, FoldId> {
        let params = graph.body.params.iter().enumerate().filter(|&(_, &param)| graph.is_constant(param));
        let mut ids: FxHashMap<_, _> =
            params.map(|(number, &param)| (param, self.id(Recipe::Parameter(number)))).collect();
        for node in nodes {
            for (number, &result) in node.results.iter().enumerate() {
                let (prim, operands) =
                    (node.prim.clone(), node.operands.iter().map(|operand| ids[operand]).collect());
                let recipe = Recipe::Result {
                    prim,
                    combine: steps(graph, node),
                    operands,
                    number,
                    ty: graph[result].clone(),
                };
                ids.insert(result, self.id(recipe));
            }
        }
        ids
    }

    pub(super) fn packed(&mut self, id: FoldId, packing: &Option<Packing>) -> FoldId {
        packing.clone().map_or(id, |packing| self.id(Recipe::Packed(id, packing)))
    }
}

fn steps(graph: &Graph, node: &Node) -> Vec<Step> {
    let [region] = &node.regions[..] else { return Vec::new() };
    let relative =
        |values: &[Value]| values.iter().map(|own| own.index() - region.params[0].index()).collect();
    let steps = graph.nodes_of(region).map(|inner| (Some(inner.prim.clone()), relative(&inner.operands)));
    steps.chain([(None, relative(&region.results))]).collect()
}
