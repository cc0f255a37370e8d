//! Hurwitz's zeta function.

use primfuse_ir::{DType, Operand, Value, trace};

use crate::coefficients::BERNOULLI;
use crate::float::{Float, Format, unless};
use crate::pow::positive_pow;

/// For positive `q`, within 1 ULP in float32 and `4 + s` ULP in float64. For negative `q` and odd `s`, terms
/// of both signs cancel, and the bound is in ULP of the largest term.
pub fn zeta(s: Value, q: Value) -> Value {
    let format = Format::of(s);
    let (s, q) = (s.convert(DType::F64), q.convert(DType::F64));
    let negative = q.lt(0.0);
    let positive_terms = euler_maclaurin(s, negative.select(q - q.floor(), q), format);
    let [sum] = unless(negative, [positive_terms], || {
        // The terms with negative bases are a difference of two sums, however many of them there are.
        let sign = s.is_odd().select(-1.0, 1.0.like(s));
        let both_sides = sign.fma(euler_maclaurin(s, q.ceil() - q, format), positive_terms);
        [s.is_whole().select(both_sides - sign * euler_maclaurin(s, 1.0 - q, format), f64::NAN.like(s))]
    });
    let pole = s.equal(1.0) | (q.le(0.0) & q.is_whole());
    s.lt(1.0).select(f64::NAN, pole.select(f64::INFINITY, sum)).convert(format.float)
}

/// For `s > 1` and `q > 0`, in float64, good enough to be rounded to `format`.
fn euler_maclaurin(s: Value, q: Value, format: Format) -> Value {
    // With `n` terms summed and `n` corrections, the error is about `(eπ)^-2n` whatever `s` and `q` are.
    let terms = format.pick(5, 10);

    // The sum from `a` on is `a^(1-s) (1/(s-1) + 1/2a + Σ B(2k)/(2k)! s(s+1)…(s+2k-2) / a^2k)`.
    let a = q + terms as f64;
    let w = 1.0 / a;
    let corrections = (1..terms).rfold(BERNOULLI.double[terms - 1].like(s), |sum, k| {
        let ratio = ((s + (2 * k - 1) as f64) * w) * ((s + (2 * k) as f64) * w);
        sum.fma(ratio, BERNOULLI.double[k - 1])
    });
    let power = positive_pow(a, 1.0 - s, format);
    // Where the power underflows, the corrections can overflow.
    let tail = power.equal(0.0).select(0.0, power * w.fma(corrections.fma(s * w, 0.5), 1.0 / (s - 1.0)));

    trace::repeat_while(
        &[((terms - 1) as f64).like(s), tail],
        |state| state[0].ge(0.0),
        |state| vec![state[0] - 1.0, state[1] + positive_pow(q + state[0], -s, format)],
    )[1]
}
