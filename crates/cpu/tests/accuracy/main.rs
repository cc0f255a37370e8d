//! The float32 error bounds of `docs/accuracy.md`, held against the generated code.
//!
//! A kernel computes a function in float32 and in float64, and keeps the worst input of each block. Those inputs
//! are then measured again, against an independent reference where there is one.
#![allow(unsafe_code)]

mod functions;
mod kernel;

use std::env;
use std::ops::Range;

use primfuse_ir::{Binary, DType, Literal, Size, Value, trace};

use functions::{Claim, claims};

const BLOCK: i64 = 4096;

/// The error of `found` in ULP of `exact` or of `floor`, whichever is larger. It is infinite for a NaN out of place,
/// and for an exact zero of the wrong sign.
fn error(found: Value, exact: Value, floor: Value) -> Value {
    let limit = 2f64.powi(128);
    let bounded = |number: Value| number.min(limit).max(-limit);
    let magnitude = floor.max(exact.abs()).max(f64::from(f32::MIN_POSITIVE)).min(f64::from(f32::MAX));
    let binade = (magnitude.bitcast(DType::I64) & (0x7ff_i64 << 52)).bitcast(DType::F64);
    let found = found.convert(DType::F64);
    let error = (bounded(found) - bounded(exact)).abs() / (binade * f64::from(f32::EPSILON));
    let wrong_zero = found.equal(exact) & found.bitcast(DType::I64).not_equal(exact.bitcast(DType::I64));
    let right = (found.is_nan() & exact.is_nan()) | (found.equal(exact) & !wrong_zero);
    right.select(0.0, (error.is_nan() | wrong_zero).select(f64::INFINITY, error))
}

/// The error at `x`, against `exact` or else against the function's own float64 form.
fn error_at(claim: &Claim, x: Value, exact: Option<Value>) -> Value {
    let operands: Vec<Value> = [x].into_iter().chain(exact).collect();
    trace::formula("error", &operands, |args| {
        let wide = args[0].convert(DType::F64);
        let exact = args.get(1).copied().unwrap_or_else(|| (claim.function)(wide));
        vec![error((claim.function)(args[0]), exact, (claim.floor)(wide))]
    })[0]
}

/// The worst input of each block, from one random input in each run of `2^skipped_bits`.
fn screen(claim: &Claim, skipped_bits: i64) -> Vec<f32> {
    let Range { start, end } = claim.inputs;
    let shape = [(end - start) / (BLOCK << skipped_bits), BLOCK].map(Size::from);
    let keys: Vec<i64> = kernel::run(&[], |_| {
        let count = trace::iota(DType::I32, &shape, 0) * BLOCK + trace::iota(DType::I32, &shape, 1);
        let jitter = (count * 0x61c8_8647_i64).shr_logical(32 - skipped_bits);
        let bits = (count << skipped_bits) + jitter + start;
        let error = error_at(claim, bits.bitcast(DType::F32), None).bitcast(DType::I64);
        let key = (error & (-1_i64 << 32)) | (bits.convert(DType::I64) & 0xffff_ffff_i64);
        key.fold(Binary::Max, Literal::from_i64(DType::I64, 0), &[1])
    });
    keys.into_iter().map(|key| f32::from_bits(key as u32)).collect()
}

/// The largest error, and its input.
fn measure(claim: &Claim, skipped_bits: i64) -> (f64, f32) {
    let suspects = screen(claim, skipped_bits);
    let inputs: Vec<f64> = suspects.iter().map(|&x| x.into()).collect();
    let exact: Option<Vec<f64>> =
        claim.reference.map(|reference| inputs.iter().map(|&x| reference(x)).collect());
    let columns: Vec<Vec<f64>> = [inputs].into_iter().chain(exact).collect();
    let errors: Vec<f64> =
        kernel::run(&columns, |args| error_at(claim, args[0].convert(DType::F32), args.get(1).copied()));
    errors.into_iter().zip(suspects).max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are blocks")
}

fn check(claims: impl IntoIterator<Item = Claim>, skipped_bits: i64) {
    let mut broken = Vec::new();
    for claim in claims {
        let (error, x) = measure(&claim, skipped_bits);
        println!("{:24} {error:8.3} ULP at {x:e}, bound {}", claim.name, claim.bound);
        broken.extend((error > claim.bound).then_some(claim.name));
    }
    assert!(broken.is_empty(), "{broken:?} break their bounds");
}

#[test]
fn sampled_inputs() {
    check(claims(), 10);
}

/// `PRIMFUSE_FUNCTIONS=exp,log` narrows it down.
#[test]
#[ignore = "takes minutes"]
fn every_input() {
    let Ok(names) = env::var("PRIMFUSE_FUNCTIONS") else { return check(claims(), 0) };
    let named = |name: &str| {
        let found: Vec<Claim> = claims().filter(|claim| claim.name.split(' ').next() == Some(name)).collect();
        assert!(!found.is_empty(), "no function is called {name:?}");
        found
    };
    check(names.split(',').flat_map(named), 0);
}

#[test]
fn one_wrong_input_is_found() {
    let wrong_at_3 = |x: Value| match x.dtype() {
        DType::F32 => x.equal(3.0).select(f64::from(3f32.next_up()), x),
        _ => x,
    };
    let mut claim = Claim::new("identity", wrong_at_3, 0.0).against(|x| x);
    claim.inputs = 2f32.to_bits().into()..4f32.to_bits().into();
    assert_eq!(measure(&claim, 0), (1.0, 3.0));
}
