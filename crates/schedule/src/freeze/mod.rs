//! Takes the work on constant parameters out of a program, to be done once. Its results become further parameters.

mod identity;
mod packing;

pub use identity::{FoldId, Folder};
use primfuse_ir::{
    Destination, Elementwise, Graph, Node, Prim, Program, Replay, TensorType, Value, contiguous_strides,
    trace,
};
use rustc_hash::FxHashMap;

use self::packing::Packing;
use crate::Target;

/// A constant is computed in each call if it would take more than this many times the bytes of its sources, and more
/// than `SMALL_BYTES`.
const MOST_GROWTH: i64 = 2;
const SMALL_BYTES: i64 = 1 << 16;

/// A constant that is computed ahead.
pub struct Fold {
    pub id: FoldId,
    /// It is stored contiguously.
    pub ty: TensorType,
    value: Value,
    packing: Option<Packing>,
}

impl Folder {
    /// The program without that work. It takes the folds after its own parameters.
    pub fn freeze(&mut self, program: &Program, target: Target) -> (Program, Vec<Fold>) {
        let graph = &program.graph;
        let (kept, chosen) = choose(program, target);
        let ids = self.identify(graph, &ancestors(graph, chosen.iter().map(|(value, _)| *value)));
        let fold = |(value, packing): (Value, Option<Packing>)| Fold {
            id: self.packed(ids[&value], &packing),
            ty: packing.as_ref().map_or_else(|| graph[value].clone(), Packing::stored),
            value,
            packing,
        };
        let folds: Vec<Fold> = chosen.into_iter().map(fold).collect();
        let mut frozen = retraced(program, |replay| {
            let params: Vec<Value> = folds.iter().map(|fold| trace::param(fold.ty.clone())).collect();
            let bind = |replay: &mut Replay, fold: &Fold, param| {
                let unpacked =
                    fold.packing.as_ref().map_or(param, |own| own.unpack(param, &graph[fold.value]));
                replay.bind(fold.value, unpacked);
            };
            folds.iter().zip(params).for_each(|(fold, param)| bind(replay, fold, param));
            kept.into_iter().for_each(|node| replay.node(node));
            graph.body.results.iter().map(|&result| replay.copy_of(result)).collect()
        });
        frozen.input_strides.extend(folds.iter().map(|fold| contiguous_strides(&fold.ty.shape)));
        (frozen, folds)
    }
}

/// The program that computes these of its folds. It has the same parameters, and reads only constant ones.
pub fn folding(program: &Program, folds: &[&Fold]) -> Program {
    let destinations =
        folds.iter().map(|fold| Destination::Fresh { strides: contiguous_strides(&fold.ty.shape) });
    let folding = retraced(program, |replay| {
        ancestors(&program.graph, folds.iter().map(|fold| fold.value))
            .into_iter()
            .for_each(|node| replay.node(node));
        let result = |fold: &&Fold| {
            let value = replay.copy_of(fold.value);
            fold.packing.as_ref().map_or(value, |packing| packing.pack(value))
        };
        folds.iter().map(result).collect()
    });
    Program { destinations: destinations.collect(), ..folding }
}

/// A program with the same parameters, whose results `build` gives.
fn retraced(program: &Program, build: impl FnOnce(&mut Replay) -> Vec<Value>) -> Program {
    let source = &program.graph;
    let Ok((graph, guards)) = trace::trace::<std::convert::Infallible>(program.guards.clone(), || {
        let mut replay = Replay::new(source);
        source.body.params.iter().for_each(|&param| replay.bind(param, trace::param(source[param].clone())));
        Ok(build(&mut replay))
    });
    let (input_strides, destinations) = (program.input_strides.clone(), program.destinations.clone());
    Program { graph, guards, input_strides, destinations, inputs_overlap: program.inputs_overlap }
}

/// The nodes that the values are computed by, in order.
fn ancestors(graph: &Graph, values: impl Iterator<Item = Value>) -> Vec<&Node> {
    let mut is_needed = vec![false; graph.value_count()];
    values.for_each(|value| is_needed[value.index()] = true);
    let mut nodes = Vec::new();
    for node in graph.nodes_of(&graph.body).rev() {
        if node.results.iter().any(|result| is_needed[result.index()]) {
            node.operands.iter().for_each(|operand| is_needed[operand.index()] = true);
            nodes.push(node);
        }
    }
    nodes.reverse();
    nodes
}

fn bytes(ty: &TensorType) -> i64 {
    ty.numel().as_const().map_or(i64::MAX, |count| count.saturating_mul(ty.dtype.bytes() as i64))
}

/// Views and widening cost nothing where the value is used, and a copy of them would cost memory.
fn is_free(graph: &Graph, node: &Node) -> bool {
    let widens = |to: primfuse_ir::DType| to.bytes() > graph[node.operands[0]].dtype.bytes();
    node.prim.is_view() || matches!(node.prim, Prim::Elementwise(Elementwise::Convert(to)) if widens(to))
}

/// The nodes that stay, in order, and the values that are folded.
fn choose(program: &Program, target: Target) -> (Vec<&Node>, Vec<(Value, Option<Packing>)>) {
    let graph = &program.graph;
    // For each constant, the bytes of the parameters that it comes from.
    let mut sources = vec![0; graph.value_count()];
    let constant_params = graph.body.params.iter().filter(|&&param| graph.is_constant(param));
    constant_params.for_each(|&param| sources[param.index()] = bytes(&graph[param]));
    for node in graph.nodes_of(&graph.body) {
        let total = node.operands.iter().map(|operand| sources[operand.index()]).fold(0, i64::saturating_add);
        node.results
            .iter()
            .filter(|&&own| graph.is_constant(own))
            .for_each(|own| sources[own.index()] = total);
    }
    let is_worth_keeping = |value: Value| {
        let sources = sources[value.index()];
        sources > 0 && bytes(&graph[value]) <= sources.saturating_mul(MOST_GROWTH).max(SMALL_BYTES)
    };

    let mut is_needed = vec![false; graph.value_count()];
    graph.body.results.iter().for_each(|result| is_needed[result.index()] = true);
    let (mut kept, mut folds, mut packings) = (Vec::new(), Vec::new(), FxHashMap::default());
    for node in graph.nodes_of(&graph.body).rev() {
        let needed: Vec<Value> = node.results.iter().copied().filter(|own| is_needed[own.index()]).collect();
        let is_folded =
            |&own: &Value| packings.contains_key(&own) || !is_free(graph, node) && is_worth_keeping(own);
        if graph.first_check(node).is_none() && needed.iter().all(is_folded) {
            folds.extend(needed.into_iter().map(|own| (own, packings.remove(&own))));
            continue;
        }
        packings.extend(
            packing::of_factors(program, node, target).into_iter().filter(|(own, _)| is_worth_keeping(*own)),
        );
        graph.uses(node).into_iter().for_each(|used| is_needed[used.index()] = true);
        kept.push(node);
    }
    folds.extend(graph.body.params.iter().filter_map(|&param| Some((param, Some(packings.remove(&param)?)))));
    kept.reverse();
    folds.reverse();
    (kept, folds)
}
