//! Logarithms.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use primfuse_ir::{DType, Operand, Value};

use crate::coefficients::{self, LOG, LOG_TAIL, LOG2_E, LOG10_2, LOG10_E};
use crate::float::{Float, Format, Table, exp2, unless};
use crate::pair::{exact_ordered_sum, exact_product};

/// A number as `2^n * (1 + fraction)`, with `1 + fraction` in `[√½, √2)`.
#[derive(Clone, Copy)]
pub struct Split {
    fraction: Value,
    /// `n / exponent_unit`. It is infinite or NaN where the logarithm is.
    exponent: Value,
}

/// `-n` is converted where it lies in the top 32 bits of a float, which saves a shift.
fn exponent_unit(format: Format) -> f64 {
    -exp2(-(format.mantissa_bits % 32))
}

/// What to add to the bits of `x` to divide it by `2^n`, and the `exponent` of its [`Split`].
fn normaliser(x: Value) -> (Value, Value) {
    let format = Format::of(x);
    let last = format.bits_of(FRAC_1_SQRT_2) + format.exponent_one() - 1;
    let step = (last - x.bits()) & -format.exponent_one();
    let top = if format.int == DType::I64 { step.shr_logical(32).convert(DType::I32) } else { step };
    (step, top.convert(format.float))
}

/// Two factors of `log(1 + r) - r`, for `1 + r` in `[√½, √2]`.
pub fn log1p_tail(r: Value) -> (Value, Value) {
    if r.dtype() == DType::F32 {
        return (r * r, r.polynomial(&LOG));
    }
    // `2s = r - rs`, which keeps the rounding error of `s` out of the leading term.
    let s = r / (r + 2.0);
    let square = s * s;
    (s, square.fma(square.polynomial(&LOG), -r))
}

impl Split {
    /// For a positive, normal `x`.
    pub fn of_normal(x: Value) -> Self {
        let (step, exponent) = normaliser(x);
        Self { fraction: (x.bits() + step).bitcast(x.dtype()) - 1.0, exponent }
    }

    pub fn of(x: Value) -> Self {
        Self::of_normal(x).within(x, f64::INFINITY)
    }

    /// Splits `x` again with care, unless it is positive, normal and below `limit`.
    fn within(self, x: Value, limit: f64) -> Self {
        let format = Format::of(x);
        let smallest = exp2(1 - format.bias);
        let [fraction, exponent] =
            unless(x.is_outside(smallest, limit), [self.fraction, self.exponent], || {
                let denormal = x.lt(smallest);
                let Self { fraction, exponent } = Self::of_normal(denormal.select(x * exp2(64), x));
                let exponent = denormal.select(exponent - 64.0 / exponent_unit(format), exponent);
                let special = x.equal(0.0).select(f64::INFINITY, x.lt(0.0).select(f64::NAN, -x));
                [fraction, (x.gt(0.0) & x.lt(f64::INFINITY)).select(exponent, special)]
            });
        Self { fraction, exponent }
    }

    /// `log(1 + fraction)`.
    pub fn mantissa_log(self) -> Value {
        let (a, b) = log1p_tail(self.fraction);
        a.fma(b, self.fraction)
    }

    /// `log(1 + fraction)` times the sum of the table's two terms.
    fn scaled_mantissa_log(self, scale: &Table) -> Value {
        let r = self.fraction;
        let ((a, b), scale) = (log1p_tail(r), Format::of(r).entries(scale));
        r.fma(scale[0], (a * b).fma(scale[0], r * scale[1]))
    }

    /// `n * factor + addend`, rounded once.
    fn exponent_fma(self, factor: f64, addend: impl Operand) -> Value {
        self.exponent.fma(factor * exponent_unit(Format::of(self.exponent)), addend)
    }

    /// `log(2^n) + addend`, rounded once.
    pub fn exponent_log_plus(self, addend: impl Operand) -> Value {
        self.exponent_fma(LN_2, addend)
    }

    fn log(self) -> Value {
        self.exponent_log_plus(self.mantissa_log())
    }
}

/// Within 2 ULP.
pub fn log(x: Value) -> Value {
    Split::of(x).log()
}

/// Exact for powers of 2.
pub fn log2(x: Value) -> Value {
    let split = Split::of(x);
    split.exponent_fma(1.0, split.scaled_mantissa_log(&LOG2_E))
}

/// Exact for powers of 10.
pub fn log10(x: Value) -> Value {
    let (split, terms) = (Split::of(x), Format::of(x).entries(&LOG10_2));
    terms.iter().rfold(split.scaled_mantissa_log(&LOG10_E), |sum, &term| split.exponent_fma(term, sum))
}

/// Within 2 ULP.
pub fn log1p(x: Value) -> Value {
    let format = Format::of(x);
    let sum = x + 1.0;
    let (step, exponent) = normaliser(sum);
    let scale = (step + format.bits_of(1.0)).bitcast(format.float);
    // `(1 + x) * scale - 1` without the rounding error of the sum. This spelling keeps the sign of -0.
    let fraction = x.fma(scale, -(1.0 - scale));
    Split { fraction, exponent }.within(sum, exp2(format.bias - 2)).log()
}

/// The logarithm of a float64 as a sum of two, good to about 64 bits. If the first is not finite, it is the
/// whole answer.
pub fn log_as_pair(x: Value) -> (Value, Value) {
    const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, f64::EPSILON / 6.0];
    let Split { fraction: r, exponent } = Split::of(x);

    let (divisor, divisor_low) = exact_ordered_sum(2.0.like(r), r);
    let s = r / divisor;
    let s_low = (-s).fma(divisor_low, (-s).fma(divisor, r)) / divisor;

    // `2 atanh(s) = 2s + s³ (2/3 + s² P(s²))`, whose derivative carries `s_low`.
    let (square, square_low) = exact_product(s, s);
    let (cube, cube_low) = exact_product(square, s);
    let (term, term_low) = exact_product(cube, TWO_THIRDS[0]);
    let low = square_low.fma(s, cube_low).fma(TWO_THIRDS[0], term_low);
    let low = (s_low + s_low).fma(square.horner(&[1.0, 1.0, 1.0]), low);
    let (series, series_low) = exact_ordered_sum(s + s, term);
    let low = cube.fma(square.fma(square.polynomial(&LOG_TAIL), TWO_THIRDS[1]), low + series_low);

    let n = exponent * exponent_unit(Format::DOUBLE);
    let (whole, whole_low) = exact_product(n, coefficients::LN_2.double[0]);
    let (sum, sum_low) = exact_ordered_sum(whole, series);
    let (high, low) =
        exact_ordered_sum(sum, low + (sum_low + n.fma(coefficients::LN_2.double[1], whole_low)));
    (high.is_nan().select(whole, high), low)
}
