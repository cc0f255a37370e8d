//! When an element counts as right.

use primfuse_ir::{DType, Literal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// The same bits, even in a NaN.
    Identical,
    /// The same bits, or both NaN.
    Exact,
    /// Within this many epsilons of the expected magnitude, or of `floor` if that is larger.
    Close { epsilons: f64, floor: f64 },
}

impl Tolerance {
    pub const fn relative(epsilons: f64) -> Self {
        Self::Close { epsilons, floor: 0.0 }
    }

    /// `found` is raw memory, so that a bool other than 0 or 1 shows.
    pub fn accepts(self, expected: Literal, found: u64) -> bool {
        if found == expected.bits() {
            return true;
        }
        let dtype = expected.dtype();
        let (expected, found) = (expected.to_f64(), Literal::from_bits(dtype, found).to_f64());
        match self {
            Self::Identical => false,
            _ if expected.is_nan() => found.is_nan(),
            Self::Exact => false,
            Self::Close { epsilons, floor } => {
                let (epsilon, least_normal) = match dtype {
                    DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
                    _ => (f64::EPSILON, f64::MIN_POSITIVE),
                };
                let allowed = epsilons * epsilon * expected.abs().max(floor).max(least_normal);
                // Equal numbers with unequal bits are zeros of opposite signs.
                expected.is_finite()
                    && (found != expected || floor > 0.0)
                    && (found - expected).abs() <= allowed
            }
        }
    }
}

#[test]
fn wrong_elements_are_refused() {
    let accepts = |tolerance: Tolerance, expected, found: f32| {
        tolerance.accepts(Literal::from_f64(DType::F32, expected), found.to_bits().into())
    };
    let close = Tolerance::relative(2.0);
    assert!(accepts(close, 1.0, 1.0000002) && !accepts(close, 1.0, 1.0000004));
    assert!(!accepts(close, 1.0, f32::NAN) && !accepts(close, f64::INFINITY, f32::MAX));
    assert!(!accepts(close, 0.0, -0.0) && !accepts(Tolerance::Exact, 0.0, -0.0));
    assert!(
        accepts(Tolerance::Exact, f64::NAN, -f32::NAN) && !accepts(Tolerance::Identical, f64::NAN, -f32::NAN)
    );
    assert!(!Tolerance::Exact.accepts(Literal::from_bits(DType::Bool, 1), 0xff));
}
