//! Steps that sort, branch and loop.

use primfuse_ir::{Coordinate, DType, Literal, Size, Value, trace};

use super::arithmetic::{combine, numeric};
use super::shapes::hint;
use super::{Generator, Tensor};
use crate::data::{one_in, pick};

fn integer(value: i64) -> Value {
    trace::constant(Literal::from_i64(DType::I64, value), &[])
}

pub fn sort(_: &mut Generator, x: Tensor) -> Option<Tensor> {
    let length = x.shape().pop()?;
    let few = length.minimum(fastrand::i64(0..4));
    let (start, count) = match fastrand::usize(..5) {
        0 => (Size::ZERO, few),
        1 => (&length - &few, few),
        2 => (length.floor_div(2), length.minimum(1)),
        3 => (length.floor_div(4), length.floor_div(2)),
        _ => (Size::ZERO, length),
    };
    let keys = x.value.convert(pick(&[DType::I32, DType::I64]));
    Some(Tensor::new(trace::sort(keys, start, count), None))
}

/// Each element takes its own number of steps.
pub fn formula(_: &mut Generator, x: Tensor) -> Option<Tensor> {
    let results = trace::formula("halvings", &[x.value.convert(DType::I32)], |x| {
        let halve = |state: &[Value]| vec![state[0] >> 1, state[1] + 1];
        let state = trace::repeat_while(&[x[0], x[0] & 1], |state| state[0].gt(0), halve);
        trace::branch(state[1].gt(2), || vec![state[1] * 3, state[0]], || vec![x[0], state[1]])
    });
    Some(Tensor::new(pick(&results), None))
}

pub fn branch(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let x = numeric(x);
    let [other, flag] = [(x.value.dtype(), x.shape()), (DType::Bool, Vec::new())]
        .map(|(dtype, shape)| generator.operand(dtype, &shape));
    let side = || if one_in(3) { other.value } else { combine(x, other).value.convert(x.value.dtype()) };
    Some(Tensor::new(
        pick(&trace::branch(flag.value, || vec![side(), x.value], || vec![side(), side()])),
        None,
    ))
}

/// Carries a running total from row to row, and writes each into its place.
pub fn recurrence(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let (shape, x) = (x.shape(), x.value.convert(DType::I32));
    let (rows, row) = shape.split_first().filter(|(rows, _)| (1..200).contains(&hint(rows)))?;
    let mut coordinates = vec![Coordinate::Operand(1)];
    coordinates.extend((0..row.len()).map(Coordinate::Dim));
    let state =
        [integer(0), generator.operand(DType::I32, row).value, generator.operand(DType::I32, &shape).value];
    let last = trace::repeat_while(
        &state,
        |state| state[0].lt(trace::size_value(rows, &[])),
        |state| {
            let at = [state[0].reshape(&vec![Size::ONE; row.len()]).broadcast(row)];
            let total = state[1] * 3 + x.gather(&coordinates, &at);
            vec![state[0] + 1, total, state[2].scatter(total, &coordinates, &at, None)]
        },
    );
    Some(Tensor::new(pick(&last[1..]), None))
}
