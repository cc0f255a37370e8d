//! Runs each expansion in the reference evaluator, and compares it with the primitive that it stands for.

mod accuracy;
mod exact;
mod samples;
mod structure;

use primfuse_ir::{DType, Elementwise, Literal, evaluate};

const FLOATS: [DType; 2] = [DType::F32, DType::F64];

fn expanded(op: &Elementwise, args: &[Literal]) -> Vec<Literal> {
    let dtypes: Vec<DType> = args.iter().map(|arg| arg.dtype()).collect();
    evaluate::scalars(primfuse_math::expansion(op, &dtypes).expect("the primitive is expanded"), args)
}

/// The same bits, or NaN for NaN.
fn identical(a: Literal, b: Literal) -> bool {
    a == b || (a.to_f64().is_nan() && b.to_f64().is_nan())
}
