//! Tests of the primitive graph, in one executable so that they link once.

mod elements;
mod guards;
mod printing;
mod sizes;
mod tensors;
mod typing;

use std::convert::Infallible;

use primfuse_ir::{DType, Graph, Guards, Size, TensorType, Value, trace};

fn sizes(extents: &[i64]) -> Vec<Size> {
    extents.iter().map(|&extent| extent.into()).collect()
}

fn param(dtype: DType, shape: &[i64]) -> Value {
    trace::param(TensorType { dtype, shape: sizes(shape) })
}

fn traced(guards: Guards, build: impl FnOnce() -> Vec<Value>) -> (Graph, Guards) {
    let Ok(traced) = trace::trace::<Infallible>(guards, || Ok(build()));
    traced
}
