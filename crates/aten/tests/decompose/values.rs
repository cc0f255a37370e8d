use primfuse_aten::Argument::{Input as In, None as Nothing, Result as Of};
use primfuse_aten::{Call, Input};
use primfuse_ir::DType;

use crate::{attempt, call, floats, run, tensor};

/// The result of the last call.
fn evaluate(inputs: &[Input], calls: &[Call], parameters: &[&[f64]]) -> Vec<f64> {
    run(&attempt(inputs, calls, &[calls.len() - 1]).unwrap(), &[], parameters).unwrap().remove(0)
}

#[test]
fn layer_norm_keeps_a_small_spread_around_a_large_mean() {
    let calls = [
        call!("aten.native_layer_norm.default", In(0), [2], Nothing, Nothing, 0.0),
        call!("operator.getitem", Of(0), 0),
    ];
    assert_eq!(evaluate(&[floats(&[2])], &calls, &[&[8192.0, 8192.25]]), [-1.0, 1.0]);
}

#[test]
fn bfloat16_rounds_the_scalar_of_a_sum_but_not_of_a_product() {
    let input = [tensor(DType::BF16, &[1])];
    // 0.1 rounds to 205 / 2048.
    assert_eq!(evaluate(&input, &[call!("aten.add.Tensor", In(0), 0.1)], &[&[-205.0 / 2048.0]]), [0.0]);
    assert_eq!(evaluate(&input, &[call!("aten.mul.Tensor", In(0), 0.1)], &[&[9.0]]), [230.0 / 256.0]);
}

#[test]
fn integer_division_rounds_down_and_wraps() {
    let inputs = [tensor(DType::I32, &[4]), tensor(DType::I32, &[4])];
    let least = f64::from(i32::MIN);
    let operands: [&[f64]; 2] = [&[9.0, -9.0, -12.0, least], &[-2.0, 2.0, 4.0, -1.0]];
    let divided = |operator: &str| evaluate(&inputs, &[call!(operator, In(0), In(1))], &operands);
    assert_eq!(divided("aten.floor_divide.default"), [-5.0, -5.0, -3.0, least]);
    assert_eq!(divided("aten.remainder.Tensor"), [-1.0, 1.0, 0.0, 0.0]);
}

#[test]
fn each_draw_has_its_own_key_unless_it_is_given_a_saved_state() {
    let calls = [
        call!("aten.rand.default", [9]),
        call!("aten.rand.default", [9]),
        call!("run_and_save_rng_state", "aten.rand.default", [9]),
        call!("operator.getitem", Of(2), 0),
        call!("operator.getitem", Of(2), 1),
    ];
    let forward = attempt(&[], &calls, &[0, 1, 3, 4]).unwrap();
    let [first, second, state, saved] = &run(&forward, &[], &[&[5.0]]).unwrap()[..] else { panic!() };
    let next_seed = &run(&forward, &[], &[&[6.0]]).unwrap()[0];
    assert!(
        forward.takes_seed && first != second && second != saved && next_seed != first && next_seed != second
    );

    let again = call!("run_with_rng_state", In(0), "aten.rand.default", [9]);
    let backward = attempt(&[tensor(DType::U8, &[8])], &[again], &[0]).unwrap();
    assert!(!backward.takes_seed);
    assert_eq!(&run(&backward, &[], &[state]).unwrap()[0], saved);
}
