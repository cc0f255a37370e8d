//! Declares the inputs, and gives each of their dynamic dims a size in terms of symbols.

use primfuse_aten::{Graph, Input, decompose};
use primfuse_ir::{DType, Guard, Guards, Origin, Relation, Size, Symbol, TensorType};
use primfuse_mlir::{Function, Tensor};
use primfuse_pt2::{Expression, Kind, Port, Property, Signature};

use super::assumptions::Symbols;
use super::constraints::{Leaves, as_size, assert_constraint};
use super::contiguous;
use crate::program::is_constant;

/// What is assumed of a dim that has no example.
const USUAL_SIZE: i64 = 64;

/// A dynamic dim of an input, or an input that is an integer.
struct Place<'a> {
    input: usize,
    dim: usize,
    expression: &'a Expression,
    /// Its size as the caller gives it.
    actual: Symbol,
    /// Its size as the program takes it to be.
    size: Size,
}

/// The graph's input and the function's argument for each of the signature's inputs that is no constant.
pub(super) fn declare(
    signature: &Signature,
    graph: &Graph,
    weights: &[Input],
    function: &mut Function,
) -> (Symbols, Vec<(Input, Tensor)>) {
    let (mut symbols, mut places) = (Symbols::default(), Vec::new());
    for (input, Port { name, kind }) in signature.inputs.iter().enumerate() {
        for (dim, own) in kind.dims().iter().enumerate().filter(|own| !own.1.is_fixed()) {
            let example = own.example.unwrap_or(USUAL_SIZE);
            let actual = match kind {
                Kind::Int(_) => symbols.add(name.clone(), example, None),
                _ => symbols.add(format!("{name}.size({dim})"), example.max(2), Some(1)),
            };
            places.push(Place { input, dim, expression: &own.size, actual, size: actual.into() });
        }
    }
    let apart = Vec::from_iter(inputs(signature, &places).map(|own| own.1));
    let (mut leaves, derived) = unify(&mut places, &mut symbols);
    let mut given = Vec::new();
    for (number, input) in inputs(signature, &places) {
        let ty = match &input {
            Input::Tensor { dtype, shape, .. } => TensorType { dtype: *dtype, shape: shape.clone() },
            _ => TensorType::scalar(DType::I64),
        };
        let (is_tensor, sizes) = (matches!(input, Input::Tensor { .. }), ty.shape.clone());
        let tensor = function.argument(&signature.inputs[number].name, ty);
        for place in places.iter().filter(|place| place.input == number) {
            function.define(place.actual, &tensor, is_tensor.then_some(place.dim));
        }
        if let Input::Int(size) = &input {
            leaves.push((Expression::Input(number, Property::Value), size.clone()));
        }
        leaves.extend(
            (0..).zip(sizes).map(|(dim, size)| (Expression::Input(number, Property::Size(dim)), size)),
        );
        given.push((input, tensor));
    }
    derived.iter().for_each(|(symbol, size)| function.define_as(*symbol, size));

    // With a symbol for each dim, the decompositions say which operator needs two of them to be equal.
    let tied = Vec::from_iter(places.iter().filter(|place| place.size != place.actual.into()));
    let asked =
        (!tied.is_empty()).then(|| decompose(graph, &[weights, &apart].concat(), symbols.guards()).ok());
    let asked = asked.flatten().map(|decomposed| decomposed.program.guards).unwrap_or_default();
    for place in tied {
        let guard = Guard { left: place.actual.into(), relation: Relation::Equal, right: place.size.clone() };
        symbols.assert(&guard, &origin_of(&guard, &asked), function);
    }
    for place in places.iter().filter(|place| place.size == place.actual.into()) {
        symbols.assert_least(place.actual, function);
    }
    signature.constraints.iter().for_each(|own| assert_constraint(own, &leaves, &mut symbols, function));
    (symbols, given)
}

fn origin_of(guard: &Guard, asked: &Guards) -> Origin {
    let is_same = |own: &Guard| {
        own.relation == guard.relation
            && [[&own.left, &own.right], [&own.right, &own.left]].contains(&[&guard.left, &guard.right])
    };
    asked
        .reasons()
        .find(|(own, _)| is_same(own))
        .map(|(_, reason)| Origin::clone(&reason.origin))
        .unwrap_or_default()
}

/// Each with its number in the signature.
fn inputs<'a>(signature: &'a Signature, places: &'a [Place]) -> impl Iterator<Item = (usize, Input)> {
    signature.inputs.iter().enumerate().filter(|own| !is_constant(own.1)).map(|(input, Port { kind, .. })| {
        let mut shape =
            Vec::from_iter(kind.dims().iter().map(|dim| Size::from(dim.example.unwrap_or_default())));
        places
            .iter()
            .filter(|place| place.input == input)
            .for_each(|place| shape[place.dim] = place.size.clone());
        match kind {
            &Kind::Tensor { dtype, .. } => (input, contiguous(TensorType { dtype, shape })),
            _ => (input, Input::Int(shape.remove(0))),
        }
    })
}

/// Gives dims with one name one size. It also gives the sizes of the names, and the definitions of the symbols for
/// those that appear only within a size such as `2*n + 1`.
fn unify(places: &mut [Place], symbols: &mut Symbols) -> (Leaves, Vec<(Symbol, Size)>) {
    let (mut leaves, mut derived) = (Leaves::new(), Vec::new());
    let named = places.iter().filter(|place| matches!(place.expression, Expression::Symbol(_)));
    leaves.extend(named.map(|place| (place.expression.clone(), place.size.clone())));
    for place in places {
        if let Some(unknown) =
            place.expression.leaves().into_iter().find(|&leaf| as_size(leaf, &leaves).is_none())
        {
            let trial = [&leaves[..], &[(unknown.clone(), place.actual.into())]].concat();
            let line = as_size(place.expression, &trial).and_then(|size| {
                let slope = size.stride_along(place.actual)?.as_const().filter(|&slope| slope > 0)?;
                Some((slope, (size - Size::from(place.actual) * slope).as_const()?))
            });
            if let Some((slope, start)) = line {
                let definition = (Size::from(place.actual) - start).floor_div(slope);
                let symbol = symbols.derive(&definition);
                leaves.push((unknown.clone(), symbol.into()));
                derived.push((symbol, definition));
            }
        }
        place.size = as_size(place.expression, &leaves).unwrap_or(place.actual.into());
    }
    (leaves, derived)
}
