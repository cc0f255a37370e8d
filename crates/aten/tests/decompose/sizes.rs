use primfuse_aten::Argument::{Input as In, List, None as Nothing, Result as Of};
use primfuse_aten::{Call, Decomposed, Input, Output, decompose};
use primfuse_ir::{DType, Guards, Size, contiguous_strides};

use crate::{call, graph, run};

/// Decomposes for a matrix of 3 by 70, whose sizes are symbols. Input 1 is its width.
fn symbolic(calls: &[Call], outputs: &[usize]) -> Decomposed {
    let mut guards = Guards::default();
    let shape: Vec<Size> = [3, 70].map(|hint| guards.new_symbol(hint).into()).into();
    let width = Input::Int(shape[1].clone());
    let matrix = Input::Tensor { dtype: DType::F32, strides: contiguous_strides(&shape), shape };
    decompose(&graph(calls, outputs), &[matrix, width], guards).unwrap()
}

#[test]
fn row_operators_do_not_specialise() {
    let calls = [
        call!("aten._softmax.default", In(0), -1, false),
        call!("aten._log_softmax.default", In(0), 0, false),
        call!("aten.native_layer_norm.default", In(0), List(vec![In(1)]), Nothing, Nothing, 1e-5),
        call!("aten.var_mean.correction", In(0), [1]),
        call!("aten.native_dropout.default", In(0), 0.1, true),
        call!("aten.view.default", In(0), [-1]),
        call!("aten.slice.Tensor", In(0), 1, 1, i64::MAX),
        call!("aten.cat.default", List(vec![In(0), Of(6)]), 1),
        call!("aten.t.default", Of(7)),
        call!("aten.exp.default", Of(8)),
    ];
    for call in 0..calls.len() {
        let guards = symbolic(&calls[..=call], &[]).program.guards;
        let holds = (2..5).all(|rows| (65..=128).all(|length| guards.hold(&[rows, length])));
        assert!(
            holds,
            "{}: {:?}",
            calls[call].operator,
            guards.iter().map(ToString::to_string).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_mean_counts_at_run_time() {
    let decomposed = symbolic(&[call!("aten.mean.dim", In(0), [1])], &[0]);
    assert!(decomposed.program.guards.hold(&[2, 2]));
    assert_eq!(run(&decomposed, &[2, 2], &[&[1.0, 2.0, 4.0, 8.0]]).unwrap(), [[1.5, 6.0]]);
}

#[test]
fn arithmetic_on_sizes_gives_sizes() {
    let calls = [
        call!("aten.sym_size.int", In(0), 0),
        call!("operator.mul", Of(0), In(1)),
        call!("operator.floordiv", Of(1), 4),
        call!("operator.truediv", Of(1), 4),
    ];
    let decomposed = symbolic(&calls, &[2, 3]);
    let [Output::Int(quarter), Output::Number(0)] = &decomposed.outputs[..] else { panic!("{decomposed:?}") };
    assert_eq!(quarter.evaluate(&[2, 5]), 2);
    assert_eq!(run(&decomposed, &[2, 5], &[&[0.0; 10]]).unwrap(), [[2.5]]);
}
