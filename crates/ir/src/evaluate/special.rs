//! The special functions that `libm` lacks, in float64.
//!
//! They are good to a few ulps for positive arguments. A negative argument is reflected, so near a root the
//! error is relative to the terms that cancel there.

use std::f64::consts::PI;

/// The Bernoulli numbers B₂, B₄, …, B₁₆.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];

/// From here on, an asymptotic series with those numbers has converged.
const ASYMPTOTIC: u32 = 12;

/// The positive root of digamma, as the sum of two floats.
const DIGAMMA_ROOT: [f64; 2] = [1.4616321449683622, 9.549995429965697e-17];

pub(super) fn digamma(x: f64) -> f64 {
    if x == 0.0 {
        -1.0 / x
    } else if x < 0.0 && x == x.floor() {
        f64::NAN
    } else if x < 0.0 {
        positive_digamma(1.0 - x) - PI * cot_pi(x)
    } else if x.is_finite() {
        positive_digamma(x)
    } else {
        x
    }
}

/// `ψ(x) - ψ(root)`, subtracted term by term so that nothing cancels near the root.
///
/// `ψ(x) = ψ(x + 1) - 1/x` lifts both arguments to where `ψ(x) ≈ log x - 1/2x - Σ B₂ₙ / (2n x²ⁿ)`.
fn positive_digamma(x: f64) -> f64 {
    let root = DIGAMMA_ROOT[0];
    let distance = (x - root) - DIGAMMA_ROOT[1];
    let reciprocal_gap = |k: u32| distance / (root + f64::from(k)) / (x + f64::from(k));
    let lifted_root = root + f64::from(ASYMPTOTIC);
    let log_ratio = libm::log1p(distance / lifted_root);
    let series = BERNOULLI.iter().zip(1..).map(|(bernoulli, n)| {
        let order = f64::from(2 * n);
        -bernoulli / order * lifted_root.powi(-2 * n) * libm::expm1(-order * log_ratio)
    });
    let leading = [log_ratio, reciprocal_gap(ASYMPTOTIC) / 2.0];
    accurate_sum((0..ASYMPTOTIC).map(reciprocal_gap).chain(leading).chain(series))
}

/// `cot(πx)`, reduced exactly.
fn cot_pi(x: f64) -> f64 {
    let fraction = x - x.round();
    if fraction.abs() < 0.25 {
        1.0 / libm::tan(PI * fraction)
    } else {
        libm::tan(PI * (0.5f64.copysign(fraction) - fraction))
    }
}

pub(super) fn trigamma(x: f64) -> f64 {
    if x == f64::NEG_INFINITY { f64::NAN } else { zeta(2.0, x) }
}

pub(super) fn zeta(s: f64, q: f64) -> f64 {
    if s < 1.0 {
        f64::NAN
    } else if s == 1.0 || (q <= 0.0 && q == q.floor()) {
        f64::INFINITY
    } else if s.is_nan() || q.is_nan() || (q < 0.0 && s != s.floor()) {
        f64::NAN
    } else if q > 0.0 {
        positive_zeta(s, q)
    } else {
        // The terms with a negative base are ±(ceil(q) - q)^-s, …, ±(-q)^-s: a difference of two series.
        let sign = libm::pow(-1.0, s);
        positive_zeta(s, q - q.floor()) + sign * positive_zeta(s, q.ceil() - q)
            - sign * positive_zeta(s, 1.0 - q)
    }
}

/// Sums terms until they vanish, or until Euler and Maclaurin's formula gives the rest.
fn positive_zeta(s: f64, q: f64) -> f64 {
    let mut terms = Vec::new();
    let mut base = q;
    while base < f64::from(ASYMPTOTIC) + 2.0 * s {
        let term = libm::pow(base, -s);
        terms.push(term);
        if term <= terms[0] * 1e-20 {
            return accurate_sum(terms);
        }
        base = q + terms.len() as f64;
    }
    let power = libm::pow(base, -s);
    if base.is_infinite() {
        return power;
    }
    terms.extend([libm::pow(base, 1.0 - s) / (s - 1.0), power / 2.0]);
    // s (s + 1) … (s + 2n - 2) / (2n)! / base^(s + 2n - 1)
    let mut factor = power * (s / base) / 2.0;
    for (bernoulli, n) in BERNOULLI.iter().zip(1..) {
        let order = f64::from(2 * n);
        terms.push(bernoulli * factor);
        factor *= (s + order - 1.0) / base * ((s + order) / base) / ((order + 1.0) * (order + 2.0));
    }
    accurate_sum(terms)
}

/// Neumaier's compensated sum. Zeros and values that are not finite add as they do in a plain sum.
pub(super) fn accurate_sum(terms: impl IntoIterator<Item = f64>) -> f64 {
    let (mut sum, mut lost) = (-0.0f64, 0.0);
    for term in terms {
        let (large, small) = if sum.abs() >= term.abs() { (sum, term) } else { (term, sum) };
        sum = large + small;
        lost += (large - sum) + small;
    }
    if sum.is_finite() && lost != 0.0 { sum + lost } else { sum }
}
