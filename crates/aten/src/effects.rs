//! Finds what a graph may write to, from the operators' forms alone and so for all shapes at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::operator::Overload;
use crate::{Argument, Call, Graph};

/// Parameters that are written though no name says so, unless the call is not for training.
const UPDATED: [&str; 3] = ["running_mean", "running_var", "noise"];
const TRAINING: [&str; 2] = ["training", "use_input_stats"];
/// These give a view for some strides, and a copy for others.
const COPY_BY_STRIDES: [&str; 7] =
    ["cartesian_prod", "contiguous", "einsum", "flatten", "ravel", "reshape", "reshape_as"];
/// How the names of the operators start that see a tensor's memory as it lies.
const READ_MEMORY: [&str; 5] = ["as_strided", "resize", "_reshape_alias", "sym_stride", "sym_storage_offset"];

/// The numbers of the inputs whose elements or layouts may change.
pub fn written_inputs(graph: &Graph) -> BTreeSet<usize> {
    let mut written = BTreeSet::new();
    // For each call, the inputs whose memory its result may share.
    let mut shared: Vec<BTreeSet<usize>> = Vec::with_capacity(graph.calls.len());
    for call in &graph.calls {
        let overload = Overload::find(&call.operator);
        written.extend(sources(targets(call, overload), &shared));
        shared.push(sources(aliased(call, overload), &shared));
    }
    written
}

/// Makes each `view` a `reshape`, which takes any strides, unless a write could tell its copy from the original.
pub fn let_views_copy(graph: &mut Graph) {
    for (is_exposed, call) in exposed_aliases(graph).into_iter().zip(&mut graph.calls) {
        match call.operator.as_str() {
            _ if is_exposed => {}
            "aten.view.default" | "aten._unsafe_view.default" => {
                call.operator = "aten.reshape.default".into()
            }
            "aten.view_as.default" => call.operator = "aten.reshape_as.default".into(),
            _ => call.positional.iter_mut().for_each(|argument| {
                if let Argument::Graph(inner) = argument {
                    let_views_copy(Arc::make_mut(inner));
                }
            }),
        }
    }
}

/// A call through which strides may change the values that the graph gives or writes.
pub fn call_that_shows_strides(graph: &Graph) -> Option<&Call> {
    fn search(graph: &Graph, are_all_exposed: bool) -> Option<&Call> {
        graph.calls.iter().zip(exposed_aliases(graph)).find_map(|(call, is_exposed)| {
            let name = call.operator.split('.').nth(1).unwrap_or_default();
            let is_exposed = is_exposed || are_all_exposed;
            let names_format = |argument: &Argument| {
                matches!(argument, Argument::Text(text) if text.starts_with("channels_last") || text == "contiguous_format")
            };
            let may_copy = COPY_BY_STRIDES.contains(&name) || name == "to" && call.arguments().any(names_format);
            if READ_MEMORY.iter().any(|start| name.starts_with(start)) || may_copy && is_exposed {
                return Some(call);
            }
            call.positional.iter().find_map(|argument| match argument {
                Argument::Graph(inner) => search(inner, is_exposed),
                _ => None,
            })
        })
    }
    search(graph, false)
}

/// For each call, whether a write could tell if its result is a view or a copy.
fn exposed_aliases(graph: &Graph) -> Vec<bool> {
    let overloads = Vec::from_iter(graph.calls.iter().map(|call| Overload::find(&call.operator)));
    let calls = || graph.calls.iter().zip(&overloads).enumerate();
    // The last call that uses each value or a view of it. The graph's outputs are used after all calls.
    let mut last_use: FxHashMap<Name, usize> = names(&graph.outputs).map(|own| (own, usize::MAX)).collect();
    let (mut storages, mut last_direct_use) = (Storages::default(), last_use.clone());
    for (number, (call, &overload)) in calls().rev() {
        names(call.arguments()).for_each(|name| _ = last_direct_use.entry(name).or_insert(number));
        let uses = names(call.arguments()).map(|name| (name, number));
        let through_result = last_use.get(&Name::Result(number)).copied().unwrap_or(number);
        let bases = Vec::from_iter(names(aliased(call, overload)));
        for (name, at) in uses.chain(bases.iter().map(|&base| (base, through_result))) {
            last_use.entry(name).and_modify(|last| *last = at.max(*last)).or_insert(at);
        }
        bases.into_iter().for_each(|base| storages.join(Name::Result(number), base));
    }
    let mut writes: FxHashMap<Name, BTreeSet<usize>> = FxHashMap::default();
    for (number, (call, &overload)) in calls() {
        for target in names(targets(call, overload)) {
            writes.entry(storages.of(target)).or_default().insert(number);
        }
    }
    // For each storage, until when it is used by the values made so far. The caller sees an input's for good.
    let inputs = last_direct_use.keys().filter(|name| matches!(name, Name::Input(_)));
    let mut seen_until: FxHashMap<Name, usize> =
        inputs.map(|&input| (storages.of(input), usize::MAX)).collect();
    let is_exposed = |(number, overload): (usize, &Option<Overload>)| {
        let (result, is_block) = (Name::Result(number), overload.is_none());
        let seen_until = seen_until.entry(storages.of(result)).or_default();
        let is_base_seen = is_block || *seen_until > number;
        *seen_until = last_direct_use.get(&result).map_or(*seen_until, |&own| own.max(*seen_until));
        let lifetime = number..=last_use.get(&result).copied().unwrap_or(number);
        is_base_seen
            && writes.get(&storages.of(result)).is_some_and(|all| all.range(lifetime).next().is_some())
    };
    overloads.iter().enumerate().map(is_exposed).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Input(usize),
    Result(usize),
}

fn names<'a>(arguments: impl IntoIterator<Item = &'a Argument>) -> impl Iterator<Item = Name> {
    let each = arguments.into_iter().flat_map(|argument| match argument {
        Argument::Input(number) => vec![Name::Input(*number)],
        Argument::Result(number) => vec![Name::Result(*number)],
        Argument::List(list) => names(list).collect(),
        _ => Vec::new(),
    });
    Vec::from_iter(each).into_iter()
}

/// Classes of values that may share memory. Each value points towards the one that stands for its class.
#[derive(Default)]
struct Storages(FxHashMap<Name, Name>);

impl Storages {
    fn of(&mut self, name: Name) -> Name {
        let path = Vec::from_iter(std::iter::successors(Some(name), |own| self.0.get(own).copied()));
        let (&root, others) = path.split_last().expect("it starts with the name");
        self.0.extend(others.iter().map(|&own| (own, root)));
        root
    }

    fn join(&mut self, a: Name, b: Name) {
        let (a, b) = (self.of(a), self.of(b));
        if a != b {
            self.0.insert(a, b);
        }
    }
}

/// The arguments whose memory the call's result may share.
fn aliased(call: &Call, overload: Option<Overload>) -> Vec<&Argument> {
    match overload {
        Some(overload) if !overload.aliases() => Vec::new(),
        // Further tensors only lend their sizes or their dtypes. An equation comes before its operands.
        Some(_) => {
            let first = call.arguments().find(|own| !matches!(own, Argument::Text(_)));
            first.into_iter().chain(outs(call, overload)).collect()
        }
        None => call.arguments().collect(),
    }
}

fn sources(arguments: Vec<&Argument>, shared: &[BTreeSet<usize>]) -> BTreeSet<usize> {
    let of_name = |name| match name {
        Name::Input(number) => [number].into(),
        Name::Result(number) => shared.get(number).cloned().unwrap_or_default(),
    };
    names(arguments).flat_map(of_name).collect()
}

/// The named arguments that are no parameters of the function receive its results.
fn outs(call: &Call, overload: Option<Overload>) -> impl Iterator<Item = &Argument> {
    let is_out = move |name: &str| match overload {
        Some(overload) => overload.parameters().iter().all(|parameter| parameter.name != name),
        None => name == "out",
    };
    call.named.iter().filter(move |(name, _)| is_out(name)).map(|(_, argument)| argument)
}

/// The arguments that the call may write to.
fn targets(call: &Call, overload: Option<Overload>) -> Vec<&Argument> {
    let mut targets: Vec<&Argument> = outs(call, overload).collect();
    let Some(overload) = overload else {
        targets.extend(call.positional.first().filter(|_| call.operator.contains("_.")));
        // A block's operands follow its graph.
        for (position, argument) in call.positional.iter().enumerate() {
            if let Argument::Graph(inner) = argument {
                let operand = |number| call.positional.get(position + 1 + number);
                targets.extend(written_inputs(inner).into_iter().filter_map(operand));
            }
        }
        return targets;
    };
    let given = |name: &str| {
        let position = overload.parameters().iter().position(|parameter| parameter.name == name)?;
        let named = || call.named.iter().find(|(own, _)| own == name).map(|(_, argument)| argument);
        call.positional.get(position).or_else(named)
    };
    if overload.changes_first() && !call.operator.starts_with("aten.detach_") {
        targets.extend(call.arguments().next());
    }
    let is_pure = ["no_training", "no_update", "functional", "backward"]
        .iter()
        .any(|word| call.operator.contains(word));
    if !is_pure && TRAINING.iter().all(|name| given(name) != Some(&Argument::Bool(false))) {
        targets.extend(UPDATED.iter().filter_map(|name| given(name)));
    }
    targets
}
