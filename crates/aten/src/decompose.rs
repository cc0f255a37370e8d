//! Runs an ATen graph's calls on tensors that record primitives.

use primfuse_ir::{DType, Destination, Guards, Origin, Program, Result, Size, TensorType, trace};

use crate::error::{bail, ensure, enter, locate};
use crate::foreach::Foreach;
use crate::item::{FromItem, IntoItem, Item};
use crate::memory::{self, Results};
use crate::operator::Overload;
use crate::promotion::set_default_dtype;
use crate::scalar::Scalar;
use crate::shape::{Ask, check_extents};
use crate::tensor::Tensor;
use crate::{Argument, Call, Decomposed, Graph, Input, Output, Refusal, measure, randomness};

/// Activation checkpointing wraps each random operator in these, to repeat its draw in the backward pass.
const SAVE_RANDOM_STATE: &str = "run_and_save_rng_state";
const WITH_RANDOM_STATE: &str = "run_with_rng_state";

/// Whether there is a decomposition by this name. It may still refuse some arguments as `Unsupported`.
pub fn is_supported(operator: &str) -> bool {
    [SAVE_RANDOM_STATE, WITH_RANDOM_STATE].contains(&operator)
        || Overload::find(operator).is_some()
        || Foreach::find(operator).is_some()
}

/// The program takes its inputs not to overlap. A caller who knows better sets `inputs_overlap`.
pub fn decompose(graph: &Graph, inputs: &[Input], guards: Guards) -> Result<Decomposed, Refusal> {
    memory::reset();
    randomness::reset();
    let outside_calls = |error| Refusal { call: None, error };
    set_default_dtype(graph.default_dtype).map_err(outside_calls)?;
    let (mut results, mut outputs, mut input_strides) = (Results::default(), Vec::new(), Vec::new());
    let own = inputs.iter().position(|input| matches!(input, Input::Measured(..))).unwrap_or(inputs.len());
    let mut measures = None;
    let (traced, guards) = trace::trace(guards, || {
        let declared: Vec<Item> =
            inputs.iter().enumerate().map(declare).collect::<Result<_>>().map_err(outside_calls)?;
        measure::reset(inputs, &declared);
        let items = run_graph(graph, &declared[..own]).or_else(|refusal| {
            let (site, items) = measure::take_pending().ok_or(refusal)?;
            measures = Some(site);
            Ok(items)
        })?;
        for item in items {
            outputs.push(output(item, &mut results).map_err(outside_calls)?);
        }
        for input in declared {
            if let Item::Tensor(tensor) = input {
                if measures.is_none() {
                    results.write_back(tensor, input_strides.len()).map_err(outside_calls)?;
                }
                input_strides.push(tensor.layout().strides);
            }
        }
        Ok(results.values.clone())
    })?;
    let takes_seed = randomness::takes_seed();
    input_strides.extend(takes_seed.then(Vec::new));
    let destinations = results.destinations;
    let program = Program { graph: traced, guards, input_strides, destinations, inputs_overlap: false };
    Ok(Decomposed { program, takes_seed, measures, outputs })
}

/// The graph's outputs.
fn run_graph(graph: &Graph, inputs: &[Item]) -> Result<Vec<Item>, Refusal> {
    let mut items = Vec::with_capacity(graph.calls.len());
    for (number, call) in graph.calls.iter().enumerate() {
        measure::enter_call(number);
        items.push(run(call, inputs, &items).map_err(|error| Refusal { call: Some(number), error })?);
    }
    let outputs = graph.outputs.iter().map(|argument| Item::resolve(argument, inputs, &items));
    outputs.collect::<Result<_>>().map_err(|error| Refusal { call: None, error })
}

fn declare((number, input): (usize, &Input)) -> Result<Item> {
    let param =
        |dtype, shape: &[Size]| Tensor::from(trace::param(TensorType { dtype, shape: shape.to_vec() }));
    match input {
        Input::Tensor { dtype, shape, strides } => {
            check_extents(shape)?;
            let valid = shape.len() == strides.len() && !strides.iter().any(|stride| stride.less(0));
            ensure!(valid, Value, "input {number} needs a stride for each dim, and no negative one");
            param(*dtype, shape).into_input(number, strides.clone()).into_item()
        }
        Input::Int(size) | Input::Measured(_, size) => size.clone().into_item(),
        Input::Float => Scalar::of(param(DType::F64, &[])).into_item(),
        Input::Bool => Scalar::of(param(DType::Bool, &[])).into_item(),
    }
}

fn output(item: Item, results: &mut Results) -> Result<Output> {
    Ok(match item {
        Item::None => Output::None,
        Item::Int(size) => Output::Int(size),
        Item::Tensor(tensor) if !tensor.is_number() => results.output(tensor),
        number => {
            let value = Scalar::from_item(number)?.value();
            Output::Number(results.push(value, Destination::Fresh { strides: Vec::new() }))
        }
    })
}

fn run(call: &Call, inputs: &[Item], results: &[Item]) -> Result<Item> {
    enter(Origin { operator: call.operator.clone(), source: call.source.clone() });
    let resolve = |argument| Item::resolve(argument, inputs, results)?.map_tensors(&mut Tensor::refreshed);
    let attempt = || {
        let positional = call.positional.iter().map(resolve).collect::<Result<_>>()?;
        let named = call.named.iter().map(|(name, argument)| Ok((name.as_str(), resolve(argument)?)));
        dispatch(&call.operator, positional, named.collect::<Result<_>>()?)
    };
    attempt().map_err(|error| {
        let show =
            |argument: &Argument| Item::resolve(argument, inputs, results).unwrap_or_default().to_string();
        let named = call.named.iter().map(|(name, argument)| format!("{name}={}", show(argument)));
        let arguments: Vec<String> = call.positional.iter().map(show).chain(named).collect();
        locate(error, &format!("({})", arguments.join(", ")))
    })
}

fn dispatch(operator: &str, mut positional: Vec<Item>, named: Vec<(&str, Item)>) -> Result<Item> {
    let mut first = || {
        if positional.is_empty() { bail!(Type, "an argument is missing") } else { Ok(positional.remove(0)) }
    };
    match operator {
        SAVE_RANDOM_STATE => {
            let (wrapped, state) = (String::from_item(first()?)?, randomness::new_state());
            let result = randomness::with_state(state, || dispatch(&wrapped, positional, named))?;
            Ok(Item::List(vec![Item::Tensor(state), result]))
        }
        WITH_RANDOM_STATE => {
            let (state, wrapped) = (Tensor::from_item(first()?)?, String::from_item(first()?)?);
            randomness::with_state(state, || dispatch(&wrapped, positional, named))
        }
        _ => match (Overload::find(operator), Foreach::find(operator)) {
            (Some(overload), _) => overload.call(positional, named),
            (_, Some(foreach)) => foreach.call(positional, named),
            _ => bail!(Unsupported, "no decomposition"),
        },
    }
}
