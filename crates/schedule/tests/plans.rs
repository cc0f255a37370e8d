//! The loops that small programs become. After a change, `cargo insta review` shows what it did to them.

use std::convert::Infallible;

use insta::assert_snapshot;
use primfuse_ir::{
    Binary, Coordinate, DType, Destination, Guards, Literal, Program, Size, TensorType, Value, Window,
    contiguous_strides, trace,
};

fn sizes(extents: &[i64]) -> Vec<Size> {
    extents.iter().map(|&extent| extent.into()).collect()
}

fn param(dtype: DType, shape: &[i64]) -> Value {
    trace::param(TensorType { dtype, shape: sizes(shape) })
}

/// A float32 parameter, repeated along the dims of `whole` that it lacks.
fn factor(whole: &[i64], lacking: &[usize]) -> Value {
    let own: Vec<i64> =
        (0..whole.len()).map(|dim| if lacking.contains(&dim) { 1 } else { whole[dim] }).collect();
    param(DType::F32, &own).broadcast(&sizes(whole))
}

/// The plan for row-major inputs. The result is row-major too, unless it overwrites an input.
fn plan(overwritten: Option<usize>, build: impl FnOnce() -> Value) -> String {
    let Ok((graph, guards)) = trace::trace::<Infallible>(Guards::default(), || Ok(vec![build()]));
    let strides = |value: &Value| contiguous_strides(&graph[*value].shape);
    let input_strides = graph.body.params.iter().map(strides).collect();
    let fresh = Destination::Fresh { strides: strides(&graph.body.results[0]) };
    let destinations = vec![overwritten.map_or(fresh, Destination::Input)];
    let program = Program { graph, guards, input_strides, destinations, inputs_overlap: false };
    let target = primfuse_schedule::Target { lanes: 8, registers: 16, cache_bytes: 512 * 1024 };
    primfuse_schedule::schedule(&program, target).to_string()
}

fn softmax(x: Value) -> Value {
    let shape = x.shape();
    let spread = |rows: Value| rows.reshape(&[shape[0].clone(), Size::ONE]).broadcast(&shape);
    let peak = x.fold(Binary::Max, Literal::from_f64(DType::F32, f64::NEG_INFINITY), &[1]);
    let weights = (x - spread(peak)).exp();
    weights / spread(weights.sum(&[1]))
}

#[test]
fn softmax_by_rows() {
    assert_snapshot!(plan(None, || softmax(param(DType::F32, &[512, 1024]))));
}

#[test]
fn transposed_copy() {
    assert_snapshot!(plan(None, || param(DType::F32, &[64, 48]).transpose(&[1, 0])));
}

#[test]
fn linear_with_bias_and_relu() {
    let whole = [64, 768, 256];
    assert_snapshot!(plan(None, || {
        (factor(&whole, &[1]).dot(factor(&whole, &[0]), &[2]) + factor(&whole[..2], &[0])).max(0.0)
    }));
}

#[test]
fn padded_convolution() {
    // Row, column, filter, channel, and the two dims of a window.
    let whole = [14, 14, 32, 16, 3, 3];
    let (border, zero) = (sizes(&[1, 1, 0, 0]), Literal::from_i64(DType::F32, 0));
    let windows = [0, 1].map(|dim| Window { dim, step: 1, dilation: 1 });
    assert_snapshot!(plan(None, || {
        let image = param(DType::F32, &[14, 14, 1, 16]).pad(&border, &border, zero);
        let patches = image.windows(&windows, &sizes(&[3, 3])).broadcast(&sizes(&whole));
        patches.dot(factor(&whole, &[0, 1]), &[3, 4, 5])
    }));
}

#[test]
fn attention_keeps_its_scores_in_scratch() {
    // Query, key and feature.
    let whole = [512, 512, 64];
    let plan = plan(None, || {
        let weights = softmax(factor(&whole, &[1]).dot(factor(&whole, &[0]), &[2]));
        weights.reshape(&sizes(&[512, 512, 1])).broadcast(&sizes(&whole)).dot(factor(&whole, &[0]), &[1])
    });
    assert!(!plan.contains("temporary"), "{plan}");
    assert_snapshot!(plan);
}

#[test]
fn cache_write_touches_one_row() {
    assert_snapshot!(plan(Some(0), || {
        let (cache, row) = (param(DType::F32, &[1024, 64]), param(DType::F32, &[1, 64]));
        let position = param(DType::I64, &[1, 1]).broadcast(&row.shape());
        cache.scatter(row, &[Coordinate::Operand(1), Coordinate::Dim(1)], &[position], None)
    }));
}
