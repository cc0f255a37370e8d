use primfuse_aten::Argument::{Input as In, Result as Of};
use primfuse_aten::{Base, Output};
use primfuse_ir::{DType, Destination};

use crate::{attempt, call, floats, run, sizes, strided};

const RAMP: &[f64] = &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

fn fresh(strides: &[i64]) -> Destination {
    Destination::Fresh { strides: sizes(strides) }
}

#[test]
fn outputs_are_views_of_inputs_and_of_each_other() {
    let calls = [
        call!("aten.select.int", In(0), 1, -1),
        call!("aten.neg.default", In(0)),
        call!("aten.slice.Tensor", Of(1), 1, 1, 3),
    ];
    let decomposed = attempt(&[strided(DType::F32, &[2, 3], &[1, 2])], &calls, &[0, 2, 1]).unwrap();
    let view = |base, shape, strides, offset: i64| Output::View {
        dtype: DType::F32,
        base,
        shape: sizes(shape),
        strides: sizes(strides),
        offset: offset.into(),
    };
    let result = Base::Result(0);
    let expected =
        [view(Base::Input(0), &[2], &[1], 4), view(result, &[2, 2], &[1, 2], 2), Output::Whole(result)];
    assert_eq!(decomposed.outputs, expected);
    assert_eq!(decomposed.program.destinations, [fresh(&[1, 2])]);
}

#[test]
fn an_operator_that_changes_nothing_still_gives_new_memory() {
    let calls = [
        call!("aten.mul.Tensor", In(0), 1),
        call!("aten.pow.Tensor_Scalar", In(0), 1),
        call!("aten.clone.default", In(0)),
        call!("aten.any.dims", In(0), []),
    ];
    let decomposed = attempt(&[strided(DType::Bool, &[3], &[1])], &calls, &[0, 1, 2, 3]).unwrap();
    assert_eq!(decomposed.outputs, [0, 1, 2, 3].map(|number| Output::Whole(Base::Result(number))));
}

#[test]
fn a_write_through_a_view_shows_in_the_base_and_in_its_other_views() {
    let calls = [
        call!("aten.select.int", In(0), 0, 1),
        call!("aten.clone.default", Of(0)),
        call!("aten.slice.Tensor", In(0), 1, 0, 3, 2),
        call!("aten.add_.Tensor", Of(2), 10),
        call!("aten.clone.default", Of(0)),
        call!("aten.neg_.default", Of(0)),
    ];
    for strides in [[3, 1], [1, 2]] {
        let decomposed = attempt(&[strided(DType::F32, &[2, 3], &strides)], &calls, &[1, 4]).unwrap();
        assert_eq!(decomposed.program.destinations, [fresh(&[1]), fresh(&[1]), Destination::Input(0)]);
        let expected = [&[3.0, 4.0, 5.0][..], &[13.0, 4.0, 15.0], &[10.0, 1.0, 12.0, -13.0, -4.0, -15.0]];
        assert_eq!(run(&decomposed, &[], &[RAMP]).unwrap(), expected);
    }
}

#[test]
fn a_destination_counts_parameters_and_an_output_counts_inputs() {
    let inputs = [primfuse_aten::Input::Int(2.into()), primfuse_aten::Input::Float, floats(&[6])];
    let decomposed = attempt(&inputs, &[call!("aten.mul_.Tensor", In(2), In(1))], &[0]).unwrap();
    assert_eq!(decomposed.program.destinations, [Destination::Input(1)]);
    assert_eq!(decomposed.outputs, [Output::Whole(Base::Input(2))]);
    assert_eq!(run(&decomposed, &[], &[&[2.0], RAMP]).unwrap(), [[0.0, 2.0, 4.0, 6.0, 8.0, 10.0]]);
}
