//! Sums and products without rounding error, as a rounded result and what it leaves out.

use primfuse_ir::{Operand, Value};

pub fn exact_sum(a: Value, b: Value) -> (Value, Value) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// As [`exact_sum`], where `large` is zero or no smaller in magnitude than `small`.
pub fn exact_ordered_sum(large: Value, small: Value) -> (Value, Value) {
    let sum = large + small;
    (sum, small - (sum - large))
}

pub fn exact_product(a: Value, b: impl Operand) -> (Value, Value) {
    let product = a * b;
    (product, a.fma(b, -product))
}
