//! Exact quotients and remainders, from float division.

use primfuse_ir::{DType, Operand, Value, trace};

use crate::convert::{f64_to_i64, i64_to_f64, small_f64_to_i64, small_i64_to_f64};
use crate::float::{Float, Format, exp2, unless};

/// A float quotient truncates to the right integer when the dividend fits the mantissa.
pub fn quotient(a: Value, b: Value) -> Value {
    let through = |float| (a.convert(float) / b.convert(float)).convert(a.dtype());
    match a.dtype() {
        DType::I64 => {
            let small = small_f64_to_i64((small_i64_to_f64(a) / small_i64_to_f64(b)).trunc());
            let large = ((a + (1 << 50)) | (b + (1 << 50))).shr_logical(51).gt(0);
            b.equal(0).select(0, unless(large, [small], || [large_quotient(a, b)])[0])
        }
        DType::I32 => b.equal(0).select(0, through(DType::F64)),
        // A zero divisor gives the lowest int32, which wraps to 0.
        _ => through(DType::F32),
    }
}

/// Two estimates that never overshoot leave a quotient that is short by at most one.
fn large_quotient(a: Value, b: Value) -> Value {
    let reciprocal = (1.0 - exp2(-50)) / i64_to_f64(b);
    let estimate = |dividend| f64_to_i64(i64_to_f64(dividend) * reciprocal);
    let first = estimate(a);
    let quotient = first + estimate(a - first * b);
    // Negated magnitudes compare rightly even for the lowest int64.
    let short = (-(a - quotient * b).abs()).le(-b.abs());
    short.select(quotient + (a ^ b).lt(0).select(-1, 1.like(a)), quotient)
}

pub fn remainder(a: Value, b: Value) -> Value {
    a - b * quotient(a, b)
}

/// `a mod b` for positive operands whose quotient fits the mantissa.
fn short_fmod(a: Value, b: Value) -> Value {
    let rest = (-(a / b).trunc()).fma(b, a);
    rest.lt(0.0).select(rest + b, rest)
}

/// Long division, with nearly a mantissa of quotient bits in each step: at most 14 steps in float32, and 43
/// in float64.
pub fn fmod(a: Value, b: Value) -> Value {
    let format = Format::of(a);
    let divisor = b.abs();
    // A NaN ends the loop at once.
    let dividend = (a.abs().lt(f64::INFINITY) & divisor.gt(0.0)).select(a.abs(), f64::NAN.like(a));
    let limit = divisor * exp2(format.mantissa_bits - 1);
    let step = |rest: Value| {
        let normal = divisor.lt(1.0).select(divisor * exp2(64), divisor);
        let mantissa = (normal.bits() & (format.exponent_one() - 1)) | format.bits_of(1.0);
        let power = (rest.bits() & -format.exponent_one()).bitcast(format.float);
        let multiple = mantissa.bitcast(format.float) * (power * exp2(2 - format.mantissa_bits));
        short_fmod(rest, multiple.max(divisor))
    };
    let rest = trace::repeat_while(&[dividend], |state| state[0].ge(limit), |state| vec![step(state[0])])[0];
    rest.lt(divisor).select(rest, short_fmod(rest, divisor)).with_sign_of(a)
}
