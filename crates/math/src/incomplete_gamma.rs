//! The regularised incomplete gamma functions `P(a, x)` and `Q(a, x) = 1 - P(a, x)`, computed in float64.
//!
//! The methods are those of Gil, Segura and Temme. Each is used only where it needs a few dozen terms at most.

use std::f64::consts::TAU;

use primfuse_ir::{DType, Operand, Value, trace};

use crate::coefficients::{LGAMMA_1P, TEMME};
use crate::erf::erfcx;
use crate::float::{Float, Format, either, exp2, unless};
use crate::log::log1p_tail;

/// No sum needs as many, but a loop has to end whatever a lane holds.
const MOST_TERMS: f64 = 100.0;

pub fn igamma(a: Value, x: Value) -> Value {
    incomplete_gamma(a, x, false)
}

pub fn igammac(a: Value, x: Value) -> Value {
    incomplete_gamma(a, x, true)
}

fn incomplete_gamma(a: Value, x: Value, upper: bool) -> Value {
    let format = Format::of(a);
    let (a, x) = (a.convert(DType::F64), x.convert(DType::F64));
    // A lane outside the domain would keep its neighbours in the loops, so it gets arguments that leave them at once.
    let is_outside = a.le(0.0) | x.le(0.0);
    let result = inside(is_outside.select(1.0, a), is_outside.select(exp2(-60), x), upper, format);

    // As in PyTorch, the first case that applies decides, even if the other argument is NaN.
    let [zero, one] = [0.0, 1.0].map(|p| if upper { 1.0 - p } else { p }.like(x));
    let (nan, endless) = (f64::NAN.like(x), x.equal(f64::INFINITY));
    let cases = [
        (a.lt(0.0) | x.lt(0.0), nan),
        (a.equal(0.0), x.gt(0.0).select(one, nan)),
        (x.equal(0.0), zero),
        (a.equal(f64::INFINITY), endless.select(nan, zero)),
        (endless, one),
    ];
    cases.iter().rfold(result, |rest, &(applies, value)| applies.select(value, rest)).convert(format.float)
}

/// For positive arguments.
fn inside(a: Value, x: Value, upper: bool, format: Format) -> Value {
    let from_lower = |p: Value| if upper { 1.0 - p } else { p };
    let from_upper = |q: Value| if upper { q } else { 1.0 - q };

    let transition = a.ge(12.0) & x.gt(a * 0.3) & x.lt(a * 2.35);
    let near_mean = || {
        let tail = uniform_tail(a, x, format);
        x.lt(a).select(from_lower(tail), from_upper(tail))
    };
    let elsewhere = || {
        // `x^a exp(-x) / Γ(a + 1)`. For a large `a` it underflows, and its logarithm may overflow.
        let leading = a.gt(1e4).select(0.0, (a.fma(x.log(), -x) - (a + 1.0).lgamma()).exp());
        let low = x.lt((a + 1.0).at_least(4.0));
        let series = || {
            let result = from_lower((leading * lower_series(a, x, low & !transition, format)).at_most(1.0));
            if !upper {
                return result;
            }
            // Here `P` is so near 1 that the difference keeps too few digits.
            let cancels = low & a.lt(format.pick(exp2(-12), 1.0));
            unless(cancels, [result], || [upper_series(a, x, cancels, format)])[0]
        };
        either(low, series, || from_upper(leading * a * upper_fraction(a, x, !(low | transition), format)))
    };
    either(transition, near_mean, elsewhere)
}

/// `1 + t₁ + t₂ + …` in the `wanted` lanes, where `t_k / t_(k-1) = ratio(k, the ratio before)`.
fn sum_of_terms(wanted: Value, format: Format, ratio: impl Fn(Value, Value) -> Value) -> Value {
    let one = 1.0.like(wanted.convert(DType::F64));
    // The series of `P` is good to more digits in float32, for the sake of `1 - P`.
    let negligible = exp2(format.pick(-46, -56));
    trace::repeat_while(
        &[one, 0.0.like(one), one, one],
        |state| wanted & state[0].lt(MOST_TERMS) & state[2].abs().gt(negligible),
        |state| {
            let [k, last_ratio, term, sum] = std::array::from_fn(|n| state[n]);
            let ratio = ratio(k, last_ratio);
            let term = term * ratio;
            vec![k + 1.0, ratio, term, sum + term]
        },
    )[3]
}

/// `Σ x^k / ((a + 1) … (a + k))`.
fn lower_series(a: Value, x: Value, wanted: Value, format: Format) -> Value {
    sum_of_terms(wanted, format, |k, _| x / (a + k))
}

/// `Q = 1 - x^a / Γ(a + 1) * (1 + a Σ (-x)^k / (k! (a + k)))` from `k = 1` on, for `a < 1`.
fn upper_series(a: Value, x: Value, wanted: Value, format: Format) -> Value {
    let sum = sum_of_terms(wanted, format, |k, _| -x * (a + k) / ((k + 1.0) * (a + k + 1.0)));
    let excess = (a * (x.log() - a.centred_polynomial(&LGAMMA_1P))).expm1();
    ((excess + 1.0) * a * x / (a + 1.0)).fma(sum, -excess)
}

/// Legendre's continued fraction for `Γ(a, x) exp(x) / x^a`, as the series of its convergents' differences.
fn upper_fraction(a: Value, x: Value, wanted: Value, format: Format) -> Value {
    let gap = x - a;
    let sum = sum_of_terms(wanted, format, |k, last_ratio| {
        let (numerator, middle) = (k * (k - a) * (last_ratio + 1.0), k.fma(2.0, gap));
        numerator / (middle.fma(middle, -1.0) - numerator)
    });
    // Where `a` is large the caller multiplies by zero, and the terms may have overflowed.
    a.gt(1e4).select(0.0, sum / (gap + 1.0))
}

/// Temme's uniform expansion of the smaller of `P` and `Q`, for `a >= 12` and `|η| <= 1`.
///
/// With `η²/2 = μ - log(1 + μ)` and `μ = x/a - 1`, `Q = erfc(η √(a/2)) / 2 + exp(-aη²/2) S(η) / √(2πa)`.
fn uniform_tail(a: Value, x: Value, format: Format) -> Value {
    let mu = (x - a) / a;
    let (first, second) = log1p_tail(mu);
    let half_square = (mu.gt(-0.29) & mu.lt(0.41)).select(first * second, mu.log1p() - mu).abs();
    let eta = (half_square * 2.0).sqrt().with_sign_of(mu);

    // `S = Σ b_n ηⁿ / (1 + b₁/a)`, where `b_n = f_(n+1) + (n + 2) b_(n+2) / a`.
    let (w, zero) = (1.0 / a, 0.0.like(a));
    let (mut sum, mut next, mut after_next) = (zero, zero, zero);
    for (n, &f) in TEMME.double[1..format.pick(16, 29)].iter().enumerate().rev() {
        (next, after_next) = ((w * (n + 2) as f64).fma(after_next, f), next);
        sum = sum.fma(eta, next);
    }
    let correction = sum / after_next.fma(w, 1.0) * (w / TAU).sqrt();
    let exponent = a * half_square;
    erfcx(exponent.sqrt()).fma(0.5, x.lt(a).select(-correction, correction)) * (-exponent).exp()
}
