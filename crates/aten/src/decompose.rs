//! Traces an ATen graph on tensors that record primitives, and says how to make its outputs.

use primfuse_ir::{DType, Destination, Guards, Program, Result, Size, TensorType, trace};

use crate::dispatch::run_graph;
use crate::error::ensure;
use crate::item::{FromItem, IntoItem, Item};
use crate::memory::{self, Results};
use crate::promotion::set_default_dtype;
use crate::scalar::Scalar;
use crate::shape::{Ask, check_extents};
use crate::tensor::Tensor;
use crate::{Decomposed, Graph, Input, Output, Refusal, autocast, measure, randomness};

/// The program takes its inputs not to overlap. A caller who knows better sets `inputs_overlap`.
pub fn decompose(graph: &Graph, inputs: &[Input], guards: Guards) -> Result<Decomposed, Refusal> {
    memory::reset();
    randomness::reset();
    autocast::reset();
    let outside_calls = |error| Refusal { call: None, error };
    set_default_dtype(graph.default_dtype).map_err(outside_calls)?;
    let (mut results, mut outputs, mut input_strides) = (Results::default(), Vec::new(), Vec::new());
    let own = inputs.iter().position(|input| matches!(input, Input::Measured(..))).unwrap_or(inputs.len());
    let mut measures = None;
    let (traced, guards) = trace::trace(guards, || {
        let declared = inputs.iter().enumerate().map(|(number, input)| declare(graph, number, input));
        let declared: Vec<Item> = declared.collect::<Result<_>>().map_err(outside_calls)?;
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
    let takes_seed = randomness::draws() > 0;
    input_strides.extend(takes_seed.then(Vec::new));
    let destinations = results.destinations;
    let program = Program { graph: traced, guards, input_strides, destinations, inputs_overlap: false };
    Ok(Decomposed { program, takes_seed, measures, outputs })
}

fn declare(graph: &Graph, number: usize, input: &Input) -> Result<Item> {
    let is_constant = graph.constant_inputs.get(number) == Some(&true);
    let param = if is_constant { trace::constant_param } else { trace::param };
    let param = |dtype, shape: &[Size]| Tensor::from(param(TensorType { dtype, shape: shape.to_vec() }));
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
