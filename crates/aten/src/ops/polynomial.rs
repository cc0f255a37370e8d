//! Orthogonal polynomials, by their recurrences.
//!
//! A degree is truncated, and one that is negative or does not fit an int64 gives 0. Degrees are counted in
//! float64.

use primfuse_ir::{Operand, Value, trace};
use primfuse_math::{acos, either};

use super::prelude::*;

/// Declares a polynomial's overloads, given its function of an element and a degree that is not negative.
macro_rules! polynomials {
    ($($name:ident: $function:expr),* $(,)?) => {$(
        #[aten($name, $name.x_scalar, $name.n_scalar, pointwise = IntToFloat)]
        fn $name(r#x: Tensor, n: Tensor) -> Result<Tensor> {
            evaluate(stringify!($name), r#x, n, $function)
        }
    )*};
}
polynomials!(
    special_chebyshev_polynomial_t: |x, n| Chebyshev::T.at(x, n, false, 6.0),
    special_chebyshev_polynomial_u: |x, n| Chebyshev::U.at(x, n, false, 8.0),
    special_chebyshev_polynomial_v: |x, n| Chebyshev::V.at(x, n, false, 8.0),
    special_chebyshev_polynomial_w: |x, n| Chebyshev::W.at(x, n, false, 8.0),
    special_shifted_chebyshev_polynomial_t: |x, n| Chebyshev::T.at(x, n, true, 6.0),
    special_shifted_chebyshev_polynomial_u: |x, n| Chebyshev::U.at(x, n, true, 6.0),
    special_shifted_chebyshev_polynomial_v: |x, n| Chebyshev::V.at(x, n, true, 6.0),
    special_shifted_chebyshev_polynomial_w: |x, n| Chebyshev::W.at(x, n, true, 4.0),
    special_hermite_polynomial_h: |x, n| hermite(x, n, 2.0),
    special_hermite_polynomial_he: |x, n| hermite(x, n, 1.0),
    special_laguerre_polynomial_l: laguerre,
    special_legendre_polynomial_p: legendre,
);

fn evaluate(name: &'static str, x: Tensor, n: Tensor, function: fn(Value, Value) -> Value) -> Result<Tensor> {
    Promotion::WideFloats.apply(x.dtype())?;
    let n = n.to(DType::F64).trunc();
    let valid = n.ge(0) & n.lt(2f64.powi(63));
    let [value] = formula(name, [x, valid.select(n, 0)], |[x, n]| [function(x, n)]);
    Ok(valid.select(value, 0))
}

/// `P[n]`, where `P[0] = 1` and `P[k + 1] = next(k, P[k], P[k - 1])`. It stops at the first NaN, which
/// follows an overflow within two steps.
fn recur(n: Value, first: Value, next: impl FnOnce(Value, Value, Value) -> Value) -> Value {
    let last = trace::repeat_while(
        &[1.0.like(n), first, 1.0.like(first)],
        |state| state[0].lt(n) & !state[1].is_nan(),
        |state| vec![state[0] + 1.0, next(state[0].convert(first.dtype()), state[1], state[2]), state[1]],
    );
    n.equal(0.0).select(1.0, last[1])
}

/// `(-1)^n`.
fn alternating(n: Value) -> Value {
    1.0 - 2.0 * (n - 2.0 * (n * 0.5).floor())
}

#[derive(Clone, Copy)]
enum Chebyshev {
    T,
    U,
    V,
    W,
}

impl Chebyshev {
    /// The shifted polynomials take `2x - 1`. Above the degree `longest`, eager too goes by the angle where
    /// it can.
    fn at(self, x: Value, n: Value, shifted: bool, longest: f64) -> Value {
        let shift = |x: Value| if shifted { x + x - 1.0 } else { x };
        let (y, wide) = (shift(x), shift(x.convert(DType::F64)));
        let (at_end, by_angle) = (y.abs().equal(1.0), y.abs().lt(1.0) & n.gt(longest));
        let first = match self {
            Self::T => y,
            Self::U => y + y,
            Self::V => y + y - 1.0,
            Self::W => y + y + 1.0,
        };
        let steps = (at_end | by_angle).select(0.0, n);
        let recurred = recur(steps, first, |_, current, previous| (y + y).fma(current, -previous));
        let inside = either(by_angle, || self.by_angle(wide, n).convert(x.dtype()), || recurred);
        at_end.select(self.at_end(y.gt(0.0), n).convert(x.dtype()), inside)
    }

    /// In float64, since the degree multiplies the angle's error.
    fn by_angle(self, x: Value, n: Value) -> Value {
        let angle = acos(x);
        match self {
            Self::T => (n * angle).cos(),
            Self::U => ((n + 1.0) * angle).sin() / ((1.0 - x) * (1.0 + x)).sqrt(),
            Self::V => ((n + 0.5) * angle).cos() / ((1.0 + x) * 0.5).sqrt(),
            Self::W => ((n + 0.5) * angle).sin() / ((1.0 - x) * 0.5).sqrt(),
        }
    }

    /// At 1 or at -1.
    fn at_end(self, positive: Value, n: Value) -> Value {
        let (one, odd) = (1.0.like(n), n + n + 1.0);
        let (right, left) = match self {
            Self::T => (one, one),
            Self::U => (n + 1.0, n + 1.0),
            Self::V => (one, odd),
            Self::W => (odd, one),
        };
        positive.select(right, left * alternating(n))
    }
}

/// The physicists' for a `scale` of 2, and the probabilists' for 1. Eager gives NaN for degrees that would
/// overflow.
fn hermite(x: Value, n: Value, scale: f64) -> Value {
    let refused = n.gt(if x.dtype() == DType::F64 { 512.0 } else { 128.0 });
    let first = refused.select(f64::NAN, x * scale);
    recur(n, first, |k, current, previous| first.fma(current, -(k * scale * previous)))
}

fn laguerre(x: Value, n: Value) -> Value {
    recur(x.equal(0.0).select(0.0, n), 1.0 - x, |k, current, previous| {
        (k + k + (1.0 - x)).fma(current, -(k * previous)) / (k + 1.0)
    })
}

fn legendre(x: Value, n: Value) -> Value {
    // At both ends, only the degree's parity counts.
    let steps = x.abs().equal(1.0).select((1.0 - alternating(n)) * 0.5, n);
    recur(steps, x, |k, current, previous| ((k + k + 1.0) * x).fma(current, -(k * previous)) / (k + 1.0))
}
