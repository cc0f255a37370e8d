//! The contents of tensors.

use primfuse_ir::{DType, Literal};

/// The largest magnitude in [`Fill::Whole`].
pub const WHOLE_BOUND: i64 = 4;

#[derive(Clone)]
pub enum Fill {
    /// Small whole numbers, whose float sums are exact in any order.
    Whole,
    /// Any bit patterns.
    Bits,
    /// Everyday values, with this share of special ones.
    Everyday { special: f64 },
    /// These values, over and over.
    Given(Vec<Literal>),
}

impl Fill {
    pub fn elements(&self, dtype: DType, count: usize) -> Vec<Literal> {
        let specials = special_values(dtype);
        let element = |position: usize| match self {
            Fill::Given(values) => values[position % values.len()],
            _ if dtype == DType::Bool => Literal::from_bits(dtype, fastrand::bool().into()),
            Fill::Whole => Literal::from_i64(dtype, fastrand::i64(-WHOLE_BOUND..=WHOLE_BOUND)),
            Fill::Bits => Literal::from_bits(dtype, fastrand::u64(..)),
            Fill::Everyday { special } if fastrand::f64() < *special => pick(&specials),
            Fill::Everyday { .. } if dtype.is_float() => {
                Literal::from_f64(dtype, fastrand::f64() * 40.0 - 20.0)
            }
            Fill::Everyday { .. } => Literal::from_i64(dtype, fastrand::i64(-100..=100)),
        };
        (0..count).map(element).collect()
    }
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

pub fn one_in(cases: usize) -> bool {
    fastrand::usize(..cases) == 0
}

/// The values at which some primitive changes its behavior.
pub fn special_values(dtype: DType) -> Vec<Literal> {
    let magnitudes: Vec<Literal> = if dtype.is_float() {
        let whole =
            [0.0, 1.0, 2.0, 3.0, 128.0, 257.0, 2049.0, 65504.0, 65520.0, 8388609.0, 4503599627370497.0];
        let fractions = [0.1, 0.49999997, 0.5, 1.5, 2.5, 6e-8, 88.8, 709.9, 2147483647.5];
        let limits = [2f64.powi(31), 2f64.powi(32), 2f64.powi(63), f64::INFINITY, f64::NAN];
        let infinity = Literal::from_f64(dtype, f64::INFINITY).bits();
        let least_normal = 1 << infinity.trailing_zeros();
        // The ends of the subnormals, the largest number, and a NaN that truncation would make infinite.
        let patterns = [1, least_normal - 1, least_normal, infinity - 1, infinity + 1];
        let numbers = whole.into_iter().chain(fractions).chain(limits).map(|x| Literal::from_f64(dtype, x));
        numbers.chain(patterns.map(|bits| Literal::from_bits(dtype, bits))).collect()
    } else {
        let small = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 255, 256];
        let limits =
            [7, 15, 31, 32, 63].into_iter().flat_map(|bit| [1 << bit, (1i64 << bit).wrapping_sub(1)]);
        // These lie on or beside a tie when they become floats.
        let ties = [(1 << 24) + 1, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1];
        small.into_iter().chain(limits).chain(ties).map(|x| Literal::from_i64(dtype, x)).collect()
    };
    let negate = |x: &Literal| match dtype.is_float() {
        true => Literal::from_bits(dtype, x.bits() ^ (1 << (dtype.bits() - 1))),
        false => Literal::from_i64(dtype, x.to_i64().wrapping_neg()),
    };
    let mut values: Vec<Literal> = magnitudes.iter().flat_map(|x| [*x, negate(x)]).collect();
    values.sort_by_key(|x| x.bits());
    values.dedup();
    values
}
