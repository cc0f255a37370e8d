//! Higher-order operators, which run another operator or a graph.

use std::sync::Arc;

use primfuse_ir::{DType, Literal, Result, Value, trace};

use crate::dispatch::{dispatch, run_graph};
use crate::error::{bail, ensure, error};
use crate::item::{FromItem, IntoItem, Item};
use crate::scalar::Scalar;
use crate::shape::{Ask, same_sizes};
use crate::signature::Arguments;
use crate::tensor::Tensor;
use crate::{Graph, autocast, measure, randomness, written_inputs};

type Named<'a> = Vec<(&'a str, Item)>;

pub fn find(operator: &str) -> Option<fn(Arguments, Named) -> Result<Item>> {
    Some(match operator {
        "run_and_save_rng_state" => save_random_state,
        "run_with_rng_state" => with_random_state,
        "higher_order.wrap_with_set_grad_enabled" => with_grad_mode,
        "higher_order.wrap_with_autocast" => with_autocast,
        "higher_order.cond" => cond,
        "higher_order.while_loop" => while_loop,
        _ => return None,
    })
}

fn next<T: FromItem>(arguments: &mut Arguments) -> Result<T> {
    T::from_item(arguments.next().ok_or_else(|| error!(Type, "an argument is missing"))?)
}

/// Activation checkpointing wraps each random operator in this, to repeat its draw in the backward pass.
fn save_random_state(mut arguments: Arguments, named: Named) -> Result<Item> {
    let (wrapped, state): (String, _) = (next(&mut arguments)?, randomness::new_state());
    let result = randomness::with_state(state, || dispatch(&wrapped, arguments.collect(), named))?;
    Ok(Item::List(vec![Item::Tensor(state), result]))
}

fn with_random_state(mut arguments: Arguments, named: Named) -> Result<Item> {
    let (state, wrapped): (_, String) = (next(&mut arguments)?, next(&mut arguments)?);
    randomness::with_state(state, || dispatch(&wrapped, arguments.collect(), named))
}

/// Runs the graph that comes next on the arguments after it.
fn run_block(mut arguments: Arguments) -> Result<Item> {
    let graph: Arc<Graph> = next(&mut arguments)?;
    run_graph(&graph, arguments.as_slice()).map(Item::List).map_err(|refusal| refusal.error)
}

fn with_grad_mode(mut arguments: Arguments, _: Named) -> Result<Item> {
    next::<bool>(&mut arguments)?;
    run_block(arguments)
}

fn with_autocast(mut arguments: Arguments, _: Named) -> Result<Item> {
    let (device, dtype): (String, Option<DType>) = (next(&mut arguments)?, next(&mut arguments)?);
    let (enabled, _caches): (bool, Item) = (next(&mut arguments)?, next(&mut arguments)?);
    if device != "cpu" {
        return run_block(arguments);
    }
    let dtype = Some(dtype.unwrap_or(DType::BF16)).filter(|dtype| enabled && dtype.is_half());
    autocast::within(dtype, || run_block(arguments))
}

/// Runs a graph inside a branch or a loop, from which nothing but its results may get out.
fn run_enclosed(graph: &Graph, inputs: &[Item]) -> Result<Vec<Tensor>> {
    ensure!(
        written_inputs(graph).is_empty(),
        Unsupported,
        "a branch or a loop writes to one of its operands"
    );
    let outputs = run_graph(graph, inputs).map_err(|refusal| match measure::take_pending() {
        Some(_) => error!(Unsupported, "a size inside a branch or a loop depends on elements"),
        None => refusal.error,
    })?;
    outputs.into_iter().map(|output| Tensor::from_item(output)?.refreshed()).collect()
}

/// The tensors' values, if they are what `like` is.
fn matching(tensors: Vec<Tensor>, like: &[Tensor]) -> Result<Vec<Value>> {
    let is_like =
        |(own, other): (&Tensor, &Tensor)| own.dtype() == other.dtype() && own.rank() == other.rank();
    let fits = tensors.len() == like.len() && tensors.iter().zip(like).all(is_like);
    ensure!(fits, Runtime, "both ways must give the same number of tensors, with the same dtypes and ranks");
    let value = |(own, other): (&Tensor, &Tensor)| {
        ensure!(
            same_sizes(&own.shape(), &other.shape()),
            Unsupported,
            "a size depends on the way that is taken"
        );
        Ok(own.reshape(&other.shape()).value())
    };
    tensors.iter().zip(like).map(value).collect()
}

fn truth(x: Tensor) -> Result<Value> {
    ensure!(x.numel().equals(1), Runtime, "a condition must have one element");
    Ok(x.reshape(&[]).to(DType::Bool).value())
}

/// A region has to give values even if it failed. The first failure is kept.
fn or_zeros(outcome: Result<Vec<Value>>, like: &[Tensor], failure: &mut Result<()>) -> Vec<Value> {
    outcome.unwrap_or_else(|error| {
        *failure = failure.clone().and(Err(error));
        like.iter().map(|own| trace::constant(Literal::from_i64(own.dtype(), 0), &own.shape())).collect()
    })
}

/// The value in new memory, or as a number if `like` is one.
fn carried(value: Value, like: Tensor) -> Result<Item> {
    if like.is_number() {
        Scalar::of(value.into()).into_item()
    } else {
        Tensor::from(value).like(like).into_item()
    }
}

fn cond(mut arguments: Arguments, _: Named) -> Result<Item> {
    let condition = truth(next(&mut arguments)?)?;
    let branches: [Arc<Graph>; 2] = [next(&mut arguments)?, next(&mut arguments)?];
    let operands: Vec<Item> = next(&mut arguments)?;
    if let Some(known) = Tensor::from(condition).known() {
        let outputs = run_graph(&branches[usize::from(known == 0.0)], &operands);
        return outputs.map(Item::List).map_err(|refusal| refusal.error);
    }
    let first = std::cell::OnceCell::new();
    let mut failure = Ok(());
    let results = trace::branch(
        condition,
        || {
            first
                .get_or_init(|| run_enclosed(&branches[0], &operands))
                .iter()
                .flatten()
                .map(|x| x.value())
                .collect()
        },
        || match first.get() {
            Some(Ok(like)) => or_zeros(
                run_enclosed(&branches[1], &operands).and_then(|own| matching(own, like)),
                like,
                &mut failure,
            ),
            _ => Vec::new(),
        },
    );
    let Some(like) = first.into_inner() else { bail!(Internal, "a branch was not traced") };
    let like = failure.and(like)?;
    results
        .into_iter()
        .zip(like)
        .map(|(value, like)| carried(value, like))
        .collect::<Result<_>>()
        .map(Item::List)
}

fn while_loop(mut arguments: Arguments, _: Named) -> Result<Item> {
    let [condition, body]: [Arc<Graph>; 2] = [next(&mut arguments)?, next(&mut arguments)?];
    let (first, others): (Vec<Tensor>, Vec<Item>) = (next(&mut arguments)?, next(&mut arguments)?);
    let items =
        |state: &[Value]| state.iter().zip(&first).map(|(&value, &like)| carried(value, like)).collect();
    let run = |graph: &Graph, state: &[Value]| {
        let own: Result<Vec<Item>> = items(state);
        run_enclosed(graph, &[own?, others.clone()].concat())
    };
    let (draws, mut failures) = (randomness::draws(), [Ok(()), Ok(())]);
    let [in_condition, in_body] = &mut failures;
    let last = trace::repeat_while(
        &first.iter().map(|own| own.value()).collect::<Vec<_>>(),
        |state| {
            let goes_on = run(&condition, state).and_then(|outputs| match outputs[..] {
                [only] => Ok(vec![truth(only)?]),
                _ => bail!(Runtime, "the condition must give one tensor"),
            });
            or_zeros(goes_on, &[false.into()], in_condition)[0]
        },
        |state| or_zeros(run(&body, state).and_then(|own| matching(own, &first)), &first, in_body),
    );
    failures.into_iter().collect::<Result<()>>()?;
    ensure!(randomness::draws() == draws, Unsupported, "a loop draws random numbers");
    items(&last).map(Item::List)
}
