//! The reference evaluator on tensors, against results worked out from the specification.

use primfuse_ir::Coordinate::{Dim, Operand};
use primfuse_ir::DType::*;
use primfuse_ir::evaluate::{self, Array};
use primfuse_ir::{Binary, DType, Error, ErrorKind, Guards, Literal, Size, TensorType, Value, Window, trace};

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
fn windows_count_positions_then_elements() {
    let along = |dim, step, dilation| Window { dim, step, dilation };
    let row = |x: Value| x.reshape(&sizes(&[6]));
    assert_gives(|x| row(x).windows(&[along(0, 2, 1)], &sizes(&[3])), &[2, 3], &[0, 1, 2, 2, 3, 4]);
    assert_gives(|x| row(x).windows(&[along(0, 1, 3)], &sizes(&[2])), &[3, 2], &[0, 3, 1, 4, 2, 5]);
    let squares = |x: Value| x.windows(&[along(0, 1, 1), along(1, 1, 1)], &sizes(&[2, 2]));
    assert_gives(squares, &[1, 2, 2, 2], &[0, 1, 3, 4, 1, 2, 4, 5]);
}

#[test]
fn pad_and_update_slice() {
    let padded = |x: Value| x.pad(&sizes(&[0, 1]), &sizes(&[1, 0]), Literal::from_i64(I64, 9));
    assert_gives(padded, &[3, 4], &[9, 0, 1, 2, 9, 3, 4, 5, 9, 9, 9, 9]);
    let update = || trace::iota(I64, &sizes(&[1, 2]), 1) + 10;
    assert_gives(|x| x.update_slice(update(), &sizes(&[1, 2]), &[1, -2]), &[2, 3], &[0, 1, 2, 11, 4, 10]);
}

#[test]
fn scatter_clamps_and_goes_in_order() {
    // The columns are -2, 0 and 2, so the first two updates of a row collide.
    let columns = || trace::iota(I64, &sizes(&[2, 3]), 1) * 2 - 2;
    let scattered = |combine| move |x: Value| x.scatter(x + 10, &[Dim(0), Operand(1)], &[columns()], combine);
    assert_gives(scattered(None), &[2, 3], &[11, 1, 12, 14, 4, 15]);
    assert_gives(scattered(Some(Binary::Sub)), &[2, 3], &[-21, 1, -10, -24, 4, -10]);
}

#[test]
fn dot_is_a_matrix_product_of_broadcasts() {
    let spread = |x: Value, shape| x.convert(F32).reshape(&sizes(shape)).broadcast(&sizes(&[2, 2, 3]));
    let gram = |x: Value| spread(x, &[2, 1, 3]).dot(spread(x + 1, &[1, 2, 3]), &[2]).convert(I64);
    assert_gives(gram, &[2, 2], &[8, 17, 26, 62]);
    let squares = |dims| move |x: Value| x.convert(F64).dot(x.convert(F64), dims).convert(I64);
    assert_gives(squares(&[0]), &[3], &[9, 17, 29]);
    assert_gives(squares(&[]), &[2, 3], &[0, 1, 4, 9, 16, 25]);
    assert_gives(|x| squares(&[1])(x.slice(1, 0.into(), 0.into(), 1)), &[2], &[0, 0]);
}

#[test]
fn scan_keeps_each_total() {
    let zero = [Literal::from_i64(I64, 0)];
    let totals = |dim| move |x: Value| trace::scan(&[x], dim, &zero, |a, b| vec![a[0] + b[0]])[0];
    assert_gives(totals(0), &[2, 3], &[0, 1, 2, 3, 5, 7]);
    assert_gives(totals(1), &[2, 3], &[0, 1, 3, 3, 7, 12]);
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
