//! The reference evaluator on tensors, against results worked out from the specification.

use primfuse_ir::Coordinate::{Dim, Operand};
use primfuse_ir::DType::*;
use primfuse_ir::evaluate::{self, Array};
use primfuse_ir::{Binary, DType, Error, ErrorKind, Guards, Literal, Size, TensorType, Value, trace};

use crate::{param, sizes, traced};

fn vector(dtype: DType, values: &[f64]) -> Array {
    Array::from_fn(dtype, &[values.len()], |at| Literal::from_f64(dtype, values[at[0]]))
}

/// Applies `function` to `[[0, 1, 2], [3, 4, 5]]`.
#[track_caller]
fn assert_gives(function: impl FnOnce(Value) -> Value, shape: &[usize], elements: &[i64]) {
    let (graph, _) = traced(Guards::default(), || vec![function(param(I64, &[2, 3]))]);
    let input = Array::from_fn(I64, &[2, 3], |at| Literal::from_i64(I64, (3 * at[0] + at[1]) as i64));
    let result = evaluate::graph(&graph, &[], &[input]).unwrap().remove(0);
    let found: Vec<i64> = result.elements.iter().map(|element| element.to_i64()).collect();
    assert_eq!((&result.shape[..], &found[..]), (shape, elements), "{graph}");
}

#[test]
fn views() {
    assert_gives(|x| x.reshape(&sizes(&[3, 2])), &[3, 2], &[0, 1, 2, 3, 4, 5]);
    assert_gives(|x| x.reshape(&sizes(&[2, 1, 3])).transpose(&[2, 0, 1]), &[3, 2, 1], &[0, 3, 1, 4, 2, 5]);
    assert_gives(|x| x.slice(1, 2.into(), 2.into(), -2), &[2, 2], &[2, 0, 5, 3]);
    assert_gives(|x| x.slice(1, 1.into(), 1.into(), 1).broadcast(&sizes(&[2, 2])), &[2, 2], &[1, 1, 4, 4]);
    let windows = |x: Value| x.reshape(&sizes(&[6])).strided(&sizes(&[2, 3]), &sizes(&[2, 1]), 1.into());
    assert_gives(windows, &[2, 3], &[1, 2, 3, 3, 4, 5]);
}

#[test]
fn concat_skips_empty_pieces() {
    let pieces = |x: Value| [x.slice(1, 2.into(), 1.into(), 1), x.slice(1, 0.into(), 0.into(), 1), x];
    assert_gives(|x| trace::concat(&pieces(x), 1), &[2, 4], &[2, 0, 1, 2, 5, 3, 4, 5]);
}

#[test]
fn gather_clamps() {
    let index = || trace::iota(I64, &sizes(&[3, 2]), 0) * 2 - 1;
    assert_gives(|x| x.gather(&[Dim(1), Operand(1)], &[index()]), &[3, 2], &[0, 3, 1, 4, 2, 5]);
}

#[test]
fn reductions() {
    assert_gives(|x| x.sum(&[0]), &[3], &[3, 5, 7]);
    assert_gives(|x| x.sum(&[1]), &[2], &[3, 12]);
    assert_gives(|x| x.sum(&[0, 1]), &[], &[15]);
    assert_gives(|x| x.sum(&[]), &[2, 3], &[0, 1, 2, 3, 4, 5]);
    let one = Literal::from_i64(I64, 1);
    assert_gives(|x| x.slice(1, 0.into(), 0.into(), 1).fold(Binary::Mul, one, &[1]), &[2], &[1, 1]);
    let argmax = |x: Value| {
        let operands = [x % 4, trace::iota(I64, &x.shape(), 1)];
        trace::reduce(&operands, &[1], &[Literal::from_i64(I64, -1); 2], |a, b| {
            vec![a[0].max(b[0]), a[0].gt(b[0]).select(a[1], b[1])]
        })[1]
    };
    assert_gives(argmax, &[2], &[2, 0]);
}

#[test]
fn float_sums_are_accurate() {
    for dtype in [F32, F64] {
        let (graph, _) = traced(Guards::default(), || vec![param(dtype, &[4]).sum(&[0])]);
        let sum = |terms| evaluate::graph(&graph, &[], &[vector(dtype, terms)]).unwrap()[0].elements[0];
        assert_eq!(sum(&[1.0, 1e30, 2.0, -1e30]).to_f64(), 3.0);
        assert_eq!(sum(&[1.0, f64::INFINITY, 2.0, 3.0]).to_f64(), f64::INFINITY);
        assert_eq!(sum(&[-0.0; 4]).bits(), 0);
    }
}

#[test]
fn control_flow() {
    let double_until = |x: Value| {
        trace::repeat_while(&[x], |state| state[0].sum(&[0, 1]).lt(50), |state| vec![state[0] * 2])[0]
    };
    assert_gives(double_until, &[2, 3], &[0, 4, 8, 12, 16, 20]);
    let choose = |x: Value| trace::branch(x.sum(&[0, 1]).lt(0), || vec![x], || vec![-x])[0];
    assert_gives(choose, &[2, 3], &[0, -1, -2, -3, -4, -5]);
}

#[test]
fn control_flow_of_scalars() {
    let collatz_steps = trace::scalar_function(&[I32], |x| {
        let next = |n: Value| trace::branch((n & 1).equal(0), || vec![n / 2], || vec![n * 3 + 1])[0];
        trace::repeat_while(
            &[x[0], trace::constant(Literal::from_i64(I32, 0), &[])],
            |state| state[0].gt(1),
            |state| vec![next(state[0]), state[1] + 1],
        )
    });
    assert_eq!(evaluate::scalars(&collatz_steps, &[Literal::from_i64(I32, 27)])[1].to_i64(), 111);
}

#[test]
fn symbols_checks_and_bad_arguments() {
    let mut guards = Guards::default();
    let length = Size::from(guards.new_symbol(2));
    let error = Error::new(ErrorKind::Index, "negative");
    let (graph, _) = traced(guards, || {
        let x = trace::param(TensorType { dtype: I64, shape: vec![length.clone()] });
        trace::check(x.ge(0), error.clone());
        vec![x + trace::size_value(&(&length * 10), &x.shape())]
    });
    let run = |arg| evaluate::graph(&graph, &[3], &[arg]);
    assert_eq!(run(vector(I64, &[0.0, 1.0, 2.0])), Ok(vec![vector(I64, &[30.0, 31.0, 32.0])]));
    assert_eq!(run(vector(I64, &[0.0, 1.0, -2.0])), Err(error));
    assert_eq!(run(vector(I64, &[0.0, 1.0])).unwrap_err().kind, ErrorKind::Value);
    assert_eq!(run(vector(I32, &[0.0, 1.0, 2.0])).unwrap_err().kind, ErrorKind::Value);
}
