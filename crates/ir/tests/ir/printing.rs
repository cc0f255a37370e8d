use primfuse_ir::DType::*;
use primfuse_ir::{
    Coordinate, Destination, Error, ErrorKind, Guards, Literal, Origin, Program, Size, TensorType,
    contiguous_strides, trace,
};

use crate::{param, sizes, traced};

#[test]
fn program() {
    let mut guards = Guards::default();
    let rows = Size::from(guards.new_symbol(3));
    let shape = [rows.clone(), 8.into()];
    let (graph, guards) = traced(guards, || {
        let x = trace::param(TensorType { dtype: F32, shape: shape.to_vec() });
        let index = param(I64, &[2]);
        trace::set_origin(Origin { operator: "aten.mean".into(), source: Some("model.py:7".into()) });
        let count = trace::size_value(&rows, &sizes(&[8])).convert(F32);
        let centered = x - (x.sum(&[0]) / count).reshape(&sizes(&[1, 8])).broadcast(&shape);
        trace::set_origin(Origin { operator: "aten.index".into(), source: None });
        trace::check(index.le(7), Error::new(ErrorKind::Index, "index out of range"));
        let picked = x.transpose(&[1, 0]).slice(0, 7.into(), 4.into(), -2);
        let picked = picked.gather(&[Coordinate::Dim(0), Coordinate::Operand(1)], &[index]);
        vec![centered, trace::concat(&[picked, picked.log1p()], 0)]
    });
    let program = Program {
        graph,
        guards,
        input_strides: vec![contiguous_strides(&shape), sizes(&[0])],
        destinations: vec![Destination::Input(0), Destination::Fresh { strides: sizes(&[1]) }],
        inputs_overlap: true,
    };
    insta::assert_snapshot!(program);
}

#[test]
fn nested_regions() {
    let (graph, _) = traced(Guards::default(), || {
        let words = trace::iota(I32, &sizes(&[6]), 0).strided(&[], &[], 5.into());
        let x = words.lookup(&[0.5, f64::NAN].map(|entry| Literal::from_f64(F32, entry))).bitcast(I32);
        trace::repeat_while(
            &[x],
            |state| state[0].not_equal(1),
            |state| trace::branch(x.lt(0), || vec![state[0].shr_logical(1)], || vec![-state[0]]),
        )
    });
    insta::assert_snapshot!(graph);
}
