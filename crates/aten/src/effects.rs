//! Finds the inputs that a graph may write to, from the operators' forms alone and so for all shapes at once.

use std::collections::BTreeSet;

use crate::operator::Overload;
use crate::{Argument, Call, Graph};

/// Parameters that are written though no name says so, unless the call is not for training.
const UPDATED: [&str; 3] = ["running_mean", "running_var", "noise"];
const TRAINING: [&str; 2] = ["training", "use_input_stats"];

/// The numbers of the inputs whose elements or layouts may change.
pub fn written_inputs(graph: &Graph) -> BTreeSet<usize> {
    let mut written = BTreeSet::new();
    // For each call, the inputs whose memory its result may share.
    let mut shared: Vec<BTreeSet<usize>> = Vec::with_capacity(graph.calls.len());
    for call in &graph.calls {
        let overload = Overload::find(&call.operator);
        written.extend(targets(call, overload).into_iter().flat_map(|target| sources(target, &shared)));
        let aliased: Vec<&Argument> = match overload {
            Some(overload) if !overload.aliases() => Vec::new(),
            // Further tensors only lend their sizes or their dtypes. An equation comes before its operands.
            Some(_) => {
                let first = call.arguments().find(|own| !matches!(own, Argument::Text(_)));
                first.into_iter().chain(outs(call, overload)).collect()
            }
            None => call.arguments().collect(),
        };
        shared.push(aliased.into_iter().flat_map(|argument| sources(argument, &shared)).collect());
    }
    written
}

fn sources(argument: &Argument, shared: &[BTreeSet<usize>]) -> BTreeSet<usize> {
    match argument {
        Argument::Input(number) => [*number].into(),
        Argument::Result(number) => shared.get(*number).cloned().unwrap_or_default(),
        Argument::List(list) => list.iter().flat_map(|own| sources(own, shared)).collect(),
        _ => BTreeSet::new(),
    }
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
