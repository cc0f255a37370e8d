//! The error function.

use primfuse_ir::{DType, Value};

use crate::coefficients::{ERF, ERF_STEP};
use crate::float::{Float, Format, lookup};

/// As many as one instruction can look up.
const PIECES: usize = 8;

/// Within 2 ULP. Each lane looks up the polynomial of its own piece, and the last piece ends at exactly 1.
pub fn erf(x: Value) -> Value {
    let format = Format::of(x);
    let step = format.entries(&ERF_STEP)[0];
    let a = x.abs().at_most((PIECES as f64 - 0.55) * step);
    let rounded = a.fma(1.0 / step, format.rounder());
    let piece = rounded.bits().convert(DType::I32);
    let r = (rounded - format.rounder()).fma(-step, a);
    // Looking each coefficient up just before its use keeps few values live.
    let entries = format.entries(&ERF);
    let (constants, rest) = entries.split_at(PIECES);
    let coefficients = rest.rchunks(PIECES).map(|row| lookup(format, row, piece));
    let slope = coefficients.reduce(|sum, coefficient| sum.fma(r, coefficient)).expect("there are rows");
    // Only in the first piece is `r` the larger. There it is the leading term, free of rounding error.
    let constant = lookup(format, constants, piece);
    slope.fma(r, constant.gt(r).select(constant, r)).with_sign_of(x)
}
