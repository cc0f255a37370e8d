use primfuse_aten::Argument::{self, Input as In, List, None as Nothing};
use primfuse_aten::{Call, Input, is_supported};
use primfuse_ir::{DType, ErrorKind};

use crate::{attempt, call, floats, run, strided, tensor};

#[track_caller]
fn assert_refused(inputs: &[Input], call: Call, kind: ErrorKind, phrase: &str) {
    let refusal = attempt(inputs, &[call], &[]).expect_err("the call is bad");
    assert_eq!((refusal.call, refusal.error.kind), (Some(0), kind), "{}", refusal.error);
    assert!(refusal.error.message.contains(phrase), "{}", refusal.error);
}

#[test]
fn an_error_names_the_operator_the_shapes_and_the_line() {
    assert_refused(
        &[floats(&[2, 3]), tensor(DType::I64, &[4])],
        call!("aten.add.Tensor", In(0), In(1); alpha = 2),
        ErrorKind::Runtime,
        "sizes [2, 3] and [4] do not broadcast, in aten.add.Tensor(float32[2, 3], int64[4], alpha=2) at model.py:7",
    );
}

#[test]
fn layer_norm_refuses_mismatched_shapes_and_dtypes() {
    let inputs = [floats(&[2, 3, 4]), floats(&[4]), floats(&[3, 4]), tensor(DType::F64, &[4])];
    let refused = |shape: Argument, weight: Argument, bias: Argument, phrase| {
        let call = call!("aten.native_layer_norm.default", In(0), shape, weight, bias, 1e-5);
        assert_refused(&inputs, call, ErrorKind::Runtime, phrase);
    };
    refused([].into(), Nothing, Nothing, "at least one dim");
    refused([3].into(), Nothing, Nothing, "must end in [3]");
    refused([1, 2, 3, 4].into(), Nothing, Nothing, "must end in [1, 2, 3, 4]");
    refused([4].into(), In(2), Nothing, "must be of size [4]");
    refused([3, 4].into(), In(2), In(1), "must be of size [3, 4]");
    refused([4].into(), In(3), Nothing, "dtype");
    let mask = List(vec![true.into(); 3]);
    let backward = call!(
        "aten.native_layer_norm_backward.default",
        In(0),
        In(0),
        [4],
        In(1),
        In(1),
        Nothing,
        Nothing,
        mask
    );
    assert_refused(&inputs, backward, ErrorKind::Runtime, "one element for each row");
}

#[test]
fn in_place_forms_keep_the_dtype_and_the_shape() {
    let inputs =
        [tensor(DType::I64, &[3]), floats(&[3]), floats(&[2, 3]), strided(DType::F32, &[2, 3], &[0, 1])];
    let runtime = ErrorKind::Runtime;
    assert_refused(&inputs, call!("aten.lgamma_.default", In(0)), runtime, "float32 can't be cast");
    assert_refused(&inputs, call!("aten.mul_.Tensor", In(0), 0.5), runtime, "float32 can't be cast");
    assert_refused(&inputs, call!("aten.add_.Tensor", In(1), In(2)), runtime, "does not fit in place");
    assert_refused(&inputs, call!("aten.copy_.default", In(3), In(2)), runtime, "single memory location");
}

#[test]
fn in_place_forms_are_not_made_up() {
    assert!(
        ["aten.lgamma_.default", "aten.clamp_.Tensor", "aten.fill_.Scalar"].into_iter().all(is_supported)
    );
    assert!(
        !["aten.view_.default", "aten.sum_.default", "aten.add__.Tensor", "aten"]
            .into_iter()
            .any(is_supported)
    );
}

#[test]
fn errors_have_eagers_classes() {
    let inputs = [floats(&[2, 3]), tensor(DType::I32, &[3]), strided(DType::F32, &[2, 3], &[1, 2])];
    assert_refused(&inputs, call!("aten._softmax.default", In(0), -3, false), ErrorKind::Index, "[-2, 1]");
    assert_refused(&inputs, call!("aten.softplus.default", In(1)), ErrorKind::NotImplemented, "int32");
    assert_refused(&inputs, call!("aten.cat.default", List(Vec::new())), ErrorKind::Value, "non-empty");
    assert_refused(&inputs, call!("aten.view.default", In(2), [6]), ErrorKind::Runtime, "strides [1, 2]");
    assert_refused(&inputs, call!("aten.fmod.Scalar", In(1), 0), ErrorKind::Runtime, "ZeroDivisionError");
}

#[test]
fn arguments_bind_by_position_and_by_name() {
    let inputs = [floats(&[3])];
    assert!(attempt(&inputs, &[call!("aten.softplus.default"; threshold = 5, self = In(0))], &[0]).is_ok());
    assert_refused(&inputs, call!("aten.mul.Tensor", In(0)), ErrorKind::Type, "`other` is missing");
    assert_refused(&inputs, call!("aten.neg.default", In(0), 1), ErrorKind::Type, "at most 1");
    assert_refused(
        &inputs,
        call!("aten.neg.default", In(0); out = In(0)),
        ErrorKind::Type,
        "`out` is unknown",
    );
    assert_refused(&inputs, call!("aten.neg.default", "text"), ErrorKind::Type, "expected a tensor");
    assert_refused(&inputs, call!("aten.neg.default", In(1)), ErrorKind::Value, "no Input(1)");
}

#[test]
fn valid_calls_that_primfuse_cannot_do_are_unsupported() {
    let inputs = [Input::Float, strided(DType::F32, &[3], &[2]), tensor(DType::U8, &[5056])];
    let unsupported = |call, phrase| assert_refused(&inputs, call, ErrorKind::Unsupported, phrase);
    unsupported(call!("aten.linalg_qr.default", In(1)), "no decomposition");
    unsupported(call!("aten.zeros.default", [2]; device = "cuda"), "cuda");
    unsupported(call!("aten.rand.generator", [2]; generator = "own"), "default generator");
    unsupported(call!("aten.zeros.default", List(vec![In(0)])), "only known at run time");
    unsupported(call!("aten.as_strided.default", In(1), [3], [1]), "outside the tensor");
    unsupported(call!("run_with_rng_state", In(2), "aten.rand.default", [2]), "PyTorch's generator");
}

#[test]
fn a_check_runs_even_if_nothing_uses_the_result() {
    let inputs = [floats(&[2, 3]), tensor(DType::I64, &[2])];
    let loss = call!("aten.nll_loss_forward.default", In(0), In(1), Nothing, 1, -100);
    let decomposed = attempt(&inputs, &[loss], &[]).unwrap();
    let failure = |targets| run(&decomposed, &[], &[&[0.0; 6], targets]).err().map(|error| error.kind);
    assert_eq!(failure(&[2.0, -100.0]), None);
    assert_eq!(failure(&[3.0, 0.0]), Some(ErrorKind::Index));
    assert_eq!(failure(&[0.0, -1.0]), Some(ErrorKind::Index));
}
