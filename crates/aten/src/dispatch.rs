//! Runs calls by their operators' names.

use std::collections::BTreeSet;

use primfuse_ir::{Origin, Result};

use crate::error::{bail, enter, locate};
use crate::foreach::Foreach;
use crate::item::Item;
use crate::operator::Overload;
use crate::tensor::Tensor;
use crate::{Argument, Call, Graph, Refusal, autocast, control, limits, measure};

/// Whether there is a decomposition by this name. It may still refuse some arguments as `Unsupported`.
pub fn is_supported(operator: &str) -> bool {
    control::find(operator).is_some()
        || Overload::find(operator).is_some()
        || Foreach::find(operator).is_some()
}

/// The operators in the graph and in its inner graphs that have no decomposition.
pub fn unsupported_operators(graph: &Graph) -> BTreeSet<String> {
    let mut missing = BTreeSet::new();
    for call in &graph.calls {
        if !is_supported(&call.operator) {
            missing.insert(call.operator.clone());
        }
        for argument in call.arguments() {
            if let Argument::Graph(inner) = argument {
                missing.extend(unsupported_operators(inner));
            }
        }
    }
    missing
}

/// The graph's outputs.
pub fn run_graph(graph: &Graph, inputs: &[Item]) -> Result<Vec<Item>, Refusal> {
    let mut items = Vec::with_capacity(graph.calls.len());
    for (number, call) in graph.calls.iter().enumerate() {
        measure::enter_call();
        items.push(run(call, inputs, &items).map_err(|error| Refusal { call: Some(number), error })?);
    }
    let outputs = graph.outputs.iter().map(|argument| Item::resolve(argument, inputs, &items));
    outputs.collect::<Result<_>>().map_err(|error| Refusal { call: None, error })
}

fn run(call: &Call, inputs: &[Item], results: &[Item]) -> Result<Item> {
    let origin = || Origin { operator: call.operator.clone(), source: call.source.clone() };
    enter(origin());
    let resolve = |argument| Item::resolve(argument, inputs, results)?.map_tensors(&mut Tensor::refreshed);
    let attempt = || {
        let positional = call.positional.iter().map(resolve).collect::<Result<_>>()?;
        let named = call.named.iter().map(|(name, argument)| Ok((name.as_str(), resolve(argument)?)));
        let result = dispatch(&call.operator, positional, named.collect::<Result<_>>()?)?;
        result.map_tensors(&mut |tensor| limits::check_rank(tensor.rank()).map(|()| tensor))
    };
    attempt().map_err(|error| {
        // An inner graph has entered calls of its own.
        enter(origin());
        let show =
            |argument: &Argument| Item::resolve(argument, inputs, results).unwrap_or_default().to_string();
        let named = call.named.iter().map(|(name, argument)| format!("{name}={}", show(argument)));
        let arguments: Vec<String> = call.positional.iter().map(show).chain(named).collect();
        locate(error, &format!("({})", arguments.join(", ")))
    })
}

pub fn dispatch(operator: &str, positional: Vec<Item>, named: Vec<(&str, Item)>) -> Result<Item> {
    if let Some(dtype) = autocast::target(operator, &positional)? {
        let cast = |item: Item| item.map_tensors(&mut |x| Ok(autocast::cast(x, dtype)));
        let positional = positional.into_iter().map(cast).collect::<Result<_>>()?;
        let named = named.into_iter().map(|(name, item)| Ok((name, cast(item)?))).collect::<Result<_>>()?;
        return autocast::within(None, || dispatch(operator, positional, named));
    }
    if let Some(overload) = Overload::find(operator) {
        return overload.call(positional, named);
    }
    match (Foreach::find(operator), control::find(operator)) {
        (Some(foreach), _) => foreach.call(positional, named),
        (_, Some(run)) => run(positional.into_iter(), named),
        _ => bail!(Unsupported, "no decomposition"),
    }
}
