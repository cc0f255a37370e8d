//! The conversions that vector units lack. All are exact or correctly rounded.

use primfuse_ir::DType::{BF16, F32, F64, I16, I32, I64};
use primfuse_ir::{Operand, Value};

use crate::float::{Float, Format, exp2, unless};

pub fn f32_to_bf16(x: Value) -> Value {
    let rounded = x.bits() + 0x7fff + (x.bits().shr_logical(16) & 1);
    x.is_nan().select(0x7fc0_0000, rounded).shr_logical(16).convert(I16).bitcast(BF16)
}

/// For `|x| <= 2^51`.
pub fn small_i64_to_f64(x: Value) -> Value {
    let rounder = Format::DOUBLE.rounder();
    (x + Format::DOUBLE.bits_of(rounder)).bitcast(F64) - rounder
}

/// For a whole `x` with `|x| <= 2^51`.
pub fn small_f64_to_i64(x: Value) -> Value {
    let rounder = Format::DOUBLE.rounder();
    (x + rounder).bits() - Format::DOUBLE.bits_of(rounder)
}

/// Each half goes into the mantissa of a power of two, the upper half offset by 2^63 to make it positive.
/// Only the last addition rounds.
pub fn i64_to_f64(x: Value) -> Value {
    let low = ((x & 0xffff_ffff) | Format::DOUBLE.bits_of(exp2(52))).bitcast(F64);
    let high = (x.shr_logical(32) ^ Format::DOUBLE.bits_of(exp2(84) + exp2(63))).bitcast(F64);
    (high - (exp2(84) + exp2(63) + exp2(52))) + low
}

pub fn i64_to_f32(x: Value) -> Value {
    let (high, low) = (x.shr_logical(32).convert(I32), x.convert(I32));
    unless(high.not_equal(low >> 31), [low.convert(F32)], || {
        // Folding the bits that float64 cannot hold into the one above them avoids rounding twice.
        let folded = (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff;
        [i64_to_f64((high ^ (high >> 31)).gt(0xffff).select(folded, x)).convert(F32)]
    })[0]
}

pub fn f64_to_i64(x: Value) -> Value {
    let whole = x.trunc();
    let high = (whole * exp2(-32)).floor();
    let joined = (small_f64_to_i64(high) << 32) + small_f64_to_i64(high.fma(-exp2(32), whole));
    x.abs().lt(exp2(63)).select(joined, i64::MIN.like(joined))
}

pub fn f32_to_i64(x: Value) -> Value {
    let narrow = x.convert(I32);
    unless(narrow.equal(i64::from(i32::MIN)), [narrow.convert(I64)], || [f64_to_i64(x.convert(F64))])[0]
}
