//! The layout of float32 and float64, and the idioms that let one formula serve both.

use primfuse_ir::{DType, Literal, Operand, Value, trace};

/// As many as one instruction can look up.
pub const PIECES: usize = 8;

/// Numbers for each format.
pub struct Table {
    pub single: &'static [f32],
    pub double: &'static [f64],
}

#[derive(Clone, Copy)]
pub struct Format {
    pub float: DType,
    /// The integer dtype of the same width.
    pub int: DType,
    pub mantissa_bits: i64,
    pub bias: i64,
}

impl Format {
    pub const SINGLE: Self = Self { float: DType::F32, int: DType::I32, mantissa_bits: 23, bias: 127 };
    pub const DOUBLE: Self = Self { float: DType::F64, int: DType::I64, mantissa_bits: 52, bias: 1023 };

    pub fn of(x: Value) -> Self {
        if x.dtype() == DType::F32 { Self::SINGLE } else { Self::DOUBLE }
    }

    pub fn pick<T>(self, single: T, double: T) -> T {
        if self.float == DType::F32 { single } else { double }
    }

    pub fn entries(self, table: &Table) -> Vec<f64> {
        self.pick(table.single.iter().map(|&entry| entry.into()).collect(), table.double.to_vec())
    }

    pub fn bits_of(self, number: f64) -> i64 {
        Literal::from_f64(self.float, number).bits() as i64
    }

    /// Adding this to a small number rounds it to an integer, which lands in the low bits of the sum.
    pub fn rounder(self) -> f64 {
        1.5 * exp2(self.mantissa_bits)
    }

    /// The lowest bit of the exponent field.
    pub fn exponent_one(self) -> i64 {
        1 << self.mantissa_bits
    }
}

/// For an exponent of a normal float64.
pub fn exp2(exponent: i64) -> f64 {
    f64::from_bits(((Format::DOUBLE.bias + exponent) << Format::DOUBLE.mantissa_bits) as u64)
}

/// Methods of float values.
pub trait Float {
    fn bits(self) -> Value;
    /// Horner's rule. The constant term comes first.
    fn horner(self, coefficients: &[impl Operand]) -> Value;
    fn polynomial(self, table: &Table) -> Value;
    /// For a table that starts with a centre.
    fn centred_polynomial(self, table: &Table) -> Value;
    /// `r + r³ P(r²)`, given `r²`.
    fn plus_odd_tail(self, square: Value, table: &Table) -> Value;
    /// Each lane has the polynomial of its own `piece`, whose coefficient `n` is at `PIECES * n + piece`.
    fn piecewise(self, entries: &[f64], piece: Value) -> Value;
    /// The constant comes first in `at_least` and `at_most`, which makes each of them one instruction.
    fn at_least(self, bound: f64) -> Value;
    fn at_most(self, bound: f64) -> Value;
    /// For a value whose own sign bit is clear.
    fn with_sign_of(self, other: Value) -> Value;
    /// Infinities count as whole.
    fn is_whole(&self) -> Value;
    /// For a whole number.
    fn is_odd(&self) -> Value;
    /// Whether this lies outside `[low, high)` or is NaN, where -0 is below +0. The bounds are not negative.
    fn is_outside(&self, low: f64, high: f64) -> Value;
}

impl Float for Value {
    fn bits(self) -> Value {
        self.bitcast(Format::of(self).int)
    }

    fn horner(self, coefficients: &[impl Operand]) -> Value {
        let (highest, rest) = coefficients.split_last().expect("a polynomial has coefficients");
        rest.iter().rfold(highest.like(self), |sum, &coefficient| sum.fma(self, coefficient))
    }

    fn polynomial(self, table: &Table) -> Value {
        self.horner(&Format::of(self).entries(table))
    }

    fn centred_polynomial(self, table: &Table) -> Value {
        let entries = Format::of(self).entries(table);
        (self - entries[0]).horner(&entries[1..])
    }

    fn plus_odd_tail(self, square: Value, table: &Table) -> Value {
        (self * square).fma(square.polynomial(table), self)
    }

    fn piecewise(self, entries: &[f64], piece: Value) -> Value {
        // Looking each coefficient up just before its use keeps few values live.
        let coefficients = entries.rchunks(PIECES).map(|row| lookup(Format::of(self), row, piece));
        coefficients.reduce(|sum, coefficient| sum.fma(self, coefficient)).expect("there are rows")
    }

    fn at_least(self, bound: f64) -> Value {
        bound.like(self).max(self)
    }

    fn at_most(self, bound: f64) -> Value {
        bound.like(self).min(self)
    }

    fn with_sign_of(self, other: Value) -> Value {
        (self.bits() | (other.bits() & Format::of(self).bits_of(-0.0))).bitcast(self.dtype())
    }

    fn is_whole(&self) -> Value {
        self.trunc().equal(*self)
    }

    fn is_odd(&self) -> Value {
        let half = *self * 0.5;
        half.trunc().not_equal(half)
    }

    fn is_outside(&self, low: f64, high: f64) -> Value {
        // Moving `high` to where signed integers wrap leaves the range on top, so one comparison is enough.
        let format = Format::of(*self);
        let shift = format.bits_of(-0.0).wrapping_sub(format.bits_of(high));
        (self.bits() + shift).lt(format.bits_of(low) + shift)
    }
}

/// `usual`, unless `rare` holds. A vector pays for `instead` only if one of its lanes needs it.
pub fn unless<const N: usize>(
    rare: Value,
    usual: [Value; N],
    instead: impl FnOnce() -> [Value; N],
) -> [Value; N] {
    let results = trace::branch(rare, || instead().to_vec(), || usual.to_vec());
    std::array::from_fn(|n| results[n])
}

/// A vector pays for a side only if one of its lanes takes it.
pub fn either(condition: Value, then: impl FnOnce() -> Value, otherwise: impl FnOnce() -> Value) -> Value {
    trace::branch(condition, || vec![then()], || vec![otherwise()])[0]
}

/// `entries[index]`, as values of the format.
pub fn lookup(format: Format, entries: &[f64], index: Value) -> Value {
    index.lookup(&entries.iter().map(|&entry| Literal::from_f64(format.float, entry)).collect::<Vec<_>>())
}
