//! What is claimed of each function.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::ops::Range;

use primfuse_ir::{DType, Elementwise, Literal, Operand, Unary, Value, evaluate};
use primfuse_math::Order::{One, Zero};
use primfuse_math::*;

const SIGN: i64 = 1 << 31;

pub struct Claim {
    pub name: &'static str,
    pub function: fn(Value) -> Value,
    /// As bits.
    pub inputs: Range<i64>,
    /// In ULP of the result or of the floor, whichever is larger.
    pub bound: f64,
    pub floor: fn(Value) -> Value,
    /// It shares no code with the function.
    pub reference: Option<fn(f64) -> f64>,
}

impl Claim {
    pub fn new(name: &'static str, function: fn(Value) -> Value, bound: f64) -> Self {
        Self { name, function, inputs: 0..2 * SIGN, bound, floor: |x| 0.0.like(x), reference: None }
    }

    pub fn against(self, reference: fn(f64) -> f64) -> Self {
        Self { reference: Some(reference), ..self }
    }

    fn floor(self, floor: fn(Value) -> Value) -> Self {
        Self { floor, ..self }
    }

    fn positive(self) -> Self {
        Self { inputs: 0..SIGN, ..self }
    }

    fn negative(self) -> Self {
        Self { inputs: SIGN..2 * SIGN, ..self }
    }
}

fn evaluated(op: Unary, x: f64) -> f64 {
    evaluate::element(&Elementwise::Unary(op), &[Literal::from_f64(DType::F64, x)], 0).to_f64()
}

fn normal_distribution(x: f64) -> f64 {
    libm::erfc(-x * FRAC_1_SQRT_2) / 2.0
}

/// The height of the waves of `J` and `Y`, where they have begun.
fn bessel_amplitude(x: Value) -> Value {
    x.abs().gt(0.5).select((FRAC_2_PI / x.abs()).sqrt(), 0.0.like(x))
}

/// Likewise for `Ai`.
fn airy_amplitude(x: Value) -> Value {
    x.lt(-1.0).select(0.56 / x.abs().sqrt().sqrt(), 0.0.like(x))
}

pub fn claims() -> impl Iterator<Item = Claim> {
    let claim = Claim::new;
    let lgamma = |name, bound| claim(name, Value::lgamma, bound).against(libm::lgamma);
    let digamma = |name, bound| claim(name, Value::digamma, bound).against(|x| evaluated(Unary::Digamma, x));
    let trigamma =
        |name, bound| claim(name, Value::trigamma, bound).against(|x| evaluated(Unary::Trigamma, x));
    [
        claim("exp", Value::exp, 2.0).against(libm::exp),
        claim("log", Value::log, 2.0).against(libm::log),
        claim("sin", Value::sin, 2.0).against(libm::sin),
        claim("cos", Value::cos, 2.0).against(libm::cos),
        claim("tanh", Value::tanh, 2.0).against(libm::tanh),
        claim("erf", Value::erf, 2.0).against(libm::erf),
        lgamma("lgamma of x > 0", 4.0).positive().floor(|x| 0.5.like(x)),
        lgamma("lgamma of x < 0", 4.0).negative().floor(|x| (-x).lgamma().max(2.0)),
        digamma("digamma of x > 0", 4.0).positive().floor(|x| 0.5.like(x)),
        digamma("digamma of x < 0", 8.0).negative().floor(|x| (1.0 - x).log().max(1.0)),
        trigamma("trigamma of x > 0", 4.0).positive(),
        trigamma("trigamma of x < 0", 8.0).negative(),
        claim("expm1", Value::expm1, 2.0).against(libm::expm1),
        claim("exp2", exp2, 2.0).against(libm::exp2),
        claim("log1p", Value::log1p, 2.0).against(libm::log1p),
        claim("log2", log2, 2.0).against(libm::log2),
        claim("log10", log10, 2.0).against(libm::log10),
        claim("tan", tan, 4.0).against(libm::tan),
        claim("asin", asin, 3.0).against(libm::asin),
        claim("acos", acos, 2.0).against(libm::acos),
        claim("atan", atan, 3.0).against(libm::atan),
        claim("sinh", sinh, 3.0).against(libm::sinh),
        claim("cosh", cosh, 3.0).against(libm::cosh),
        claim("asinh", asinh, 3.0).against(libm::asinh),
        // libm gives numbers for some negative arguments.
        claim("acosh", acosh, 3.0).against(|x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        claim("atanh", atanh, 3.0).against(libm::atanh),
        claim("sinc", sinc, 4.0),
        claim("erfc", erfc, 8.0).against(libm::erfc),
        claim("erfcx", erfcx, 8.0),
        claim("erfinv", erfinv, 4.0),
        claim("ndtr", ndtr, 8.0).against(normal_distribution),
        claim("coarse_ndtr", coarse_ndtr, 2.0).against(normal_distribution).floor(|x| 0.5.like(x)),
        claim("log_ndtr", log_ndtr, 10.0),
        claim("ndtri", ndtri, 6.0),
        claim("i0", |x| bessel_i(Zero, x), 8.0),
        claim("i1", |x| bessel_i(One, x), 8.0),
        claim("i0e", |x| scaled_bessel_i(Zero, x), 8.0),
        claim("i1e", |x| scaled_bessel_i(One, x), 8.0),
        claim("k0", |x| bessel_k(Zero, x), 8.0),
        claim("k1", |x| bessel_k(One, x), 8.0),
        claim("k0e", |x| scaled_bessel_k(Zero, x), 8.0),
        claim("k1e", |x| scaled_bessel_k(One, x), 8.0),
        claim("j0", |x| bessel_j(Zero, x), 6.0).floor(bessel_amplitude).against(libm::j0),
        claim("j1", |x| bessel_j(One, x), 6.0).floor(bessel_amplitude).against(libm::j1),
        claim("y0", |x| bessel_y(Zero, x), 6.0).floor(bessel_amplitude).against(libm::y0),
        claim("y1", |x| bessel_y(One, x), 6.0).floor(bessel_amplitude).against(libm::y1),
        claim("spherical_j0", spherical_bessel_j0, 4.0),
        claim("airy_ai", airy_ai, 6.0).floor(airy_amplitude),
    ]
    .into_iter()
}
