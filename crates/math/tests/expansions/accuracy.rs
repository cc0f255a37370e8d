//! The error bounds that the functions state.

use std::f64::consts::FRAC_PI_2;

use primfuse_ir::{Binary, DType, Elementwise, Literal, Unary, evaluate};

use crate::samples::{drawn_pairs, random_pairs, singles, special_pairs};
use crate::{FLOATS, expanded, identical};

/// How far the float64 reference may itself be from the exact result, in ULP.
const REFERENCE_ERROR: f64 = 1.0;

fn reference(op: &Elementwise, args: &[f64]) -> f64 {
    let args: Vec<_> = args.iter().map(|&arg| Literal::from_f64(DType::F64, arg)).collect();
    evaluate::element(op, &args, 0).to_f64()
}

fn ulp(dtype: DType, number: f64) -> f64 {
    let (epsilon, smallest) = match dtype {
        DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    f64::from_bits(number.abs().max(smallest).to_bits() >> 52 << 52) * epsilon
}

/// The error is in ULP of the result or of `floor`, whichever is larger. Zeros, infinities and NaN are exact.
fn assert_within(op: &Elementwise, args: &[Literal], bound: f64, floor: f64) {
    let dtype = args[0].dtype();
    let exact = reference(op, &args.iter().map(|arg| arg.to_f64()).collect::<Vec<_>>());
    let (found, rounded) = (expanded(op, args)[0], Literal::from_f64(dtype, exact));
    if identical(found, rounded) {
        return;
    }
    let error = (found.to_f64() - exact).abs() / ulp(dtype, exact.abs().max(floor));
    let bound = if dtype == DType::F64 { bound + REFERENCE_ERROR } else { bound };
    let wrong_zero = found.to_f64() == rounded.to_f64();
    assert!(error <= bound && !wrong_zero, "{op:?} of {args:?} is {found}, not {exact:e}: {error} ULP off");
}

/// `bound` gives the ULP and the floor for an argument.
fn assert_unary(op: Unary, bound: impl Fn(f64) -> (f64, f64)) {
    for x in FLOATS.into_iter().flat_map(singles) {
        let (bound, floor) = bound(x.to_f64());
        assert_within(&Elementwise::Unary(op), &[x], bound, floor);
    }
}

fn unary(op: Unary, dtype: DType, x: f64) -> f64 {
    expanded(&Elementwise::Unary(op), &[Literal::from_f64(dtype, x)])[0].to_f64()
}

#[test]
fn elementary_functions() {
    use Unary::*;
    for op in [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf] {
        assert_unary(op, |_| (2.0, 0.0));
    }
}

#[test]
fn sin_and_cos_near_their_zeros() {
    // The last two are the float32 and the float64 nearest to a multiple of π/2.
    let hardest = [16_367_173.0 * 2f64.powi(72), 6_381_956_970_095_103.0 * 2f64.powi(797)];
    for x in
        (1..200).chain((0..200).map(|n| 1 << (n / 4) | n)).map(|n: i64| n as f64 * FRAC_PI_2).chain(hardest)
    {
        for (op, dtype) in [Unary::Sin, Unary::Cos].into_iter().flat_map(|op| FLOATS.map(|dtype| (op, dtype)))
        {
            assert_within(&Elementwise::Unary(op), &[Literal::from_f64(dtype, x)], 2.0, 0.0);
        }
    }
}

#[test]
fn landmarks_are_exact() {
    use Unary::*;
    let infinity = f64::INFINITY;
    let landmarks = [
        (Exp, 0.0, 1.0),
        (Exp, -infinity, 0.0),
        (Exp, -1e4, 0.0),
        (Expm1, -infinity, -1.0),
        (Log, 1.0, 0.0),
        (Cos, 0.0, 1.0),
        (Sin, FRAC_PI_2, 1.0),
        (Tanh, infinity, 1.0),
        (Erf, -infinity, -1.0),
        (Lgamma, 1.0, 0.0),
        (Lgamma, 2.0, 0.0),
        (Trigamma, infinity, 0.0),
    ];
    for (op, x, result) in landmarks {
        for dtype in FLOATS {
            assert_eq!(unary(op, dtype, x), result, "{op:?} of {x} in {dtype}");
        }
    }
}

#[test]
fn saturating_functions_never_pass_one() {
    for (op, dtype) in [Unary::Tanh, Unary::Erf].into_iter().flat_map(|op| FLOATS.map(|dtype| (op, dtype))) {
        for x in (300..2100).map(|n| f64::from(n) / 100.0) {
            assert!(unary(op, dtype, x) <= 1.0, "{op:?} of {x} in {dtype}");
        }
    }
}

#[test]
fn lgamma() {
    let op = Elementwise::Unary(Unary::Lgamma);
    assert_unary(Unary::Lgamma, |x| if x > 0.0 { (4.0, 0.5) } else { (4.0, reference(&op, &[-x]).max(2.0)) });
    for n in 1..1000 {
        assert_within(&op, &[Literal::from_i64(DType::F32, n)], 4.0, 0.0);
    }
}

#[test]
fn digamma() {
    assert_unary(Unary::Digamma, |x| if x > 0.0 { (4.0, 0.5) } else { (8.0, (1.0 - x).ln().max(1.0)) });
}

#[test]
fn trigamma() {
    assert_unary(Unary::Trigamma, |x| (if x > 0.0 { 4.0 } else { 8.0 }, 0.0));
}

#[test]
fn pow() {
    let op = Elementwise::Binary(Binary::Pow);
    for (dtype, largest_log) in [(DType::F32, 104.0), (DType::F64, 746.0)] {
        let whole_range = drawn_pairs(dtype, 10_000, |rng| {
            let log = (rng.f64() * 2.0 - 1.0) * (rng.f64() * 16.0 - 10.0).exp2();
            [log.exp(), (rng.f64() * 2.0 - 1.0) * largest_log / log]
        });
        for args in [special_pairs(dtype), random_pairs(dtype, 1000), whole_range].concat() {
            assert_within(&op, &args, 1.0, 0.0);
        }
    }
}

#[test]
fn representable_powers_are_exact() {
    for (dtype, limit) in [(DType::F32, 1 << 24), (DType::F64, 1 << 53)] {
        let check = |x: f64, y: f64, power: f64| {
            let args = [x, y].map(|number| Literal::from_f64(dtype, number));
            assert_eq!(expanded(&Elementwise::Binary(Binary::Pow), &args)[0].to_f64(), power, "{args:?}");
        };
        for (base, exponent) in (-40..40i64).flat_map(|base| (0..30).map(move |exponent| (base, exponent))) {
            if let Some(power) = base.checked_pow(exponent).filter(|power| (-limit..limit).contains(power)) {
                check(base as f64, exponent.into(), power as f64);
            }
        }
        (1..100).for_each(|root| check(f64::from(root * root), 0.5, root.into()));
        (-149..128).for_each(|exponent| check(2.0, exponent.into(), 2f64.powi(exponent)));
    }
}

#[test]
fn zeta() {
    let op = Elementwise::Binary(Binary::Zeta);
    for dtype in FLOATS {
        let positive = drawn_pairs(dtype, 1000, |rng| {
            [1.0 + (rng.f64() * 14.0 - 8.0).exp2(), (rng.f64() * 20.0 - 8.0).exp2()]
        });
        let negative =
            drawn_pairs(dtype, 300, |rng| [rng.u8(2..10).into(), -(rng.f64() * 20.0 - 8.0).exp2()]);
        for args in [special_pairs(dtype), positive, negative].concat() {
            let [s, q] = args.map(Literal::to_f64);
            let largest_term = if q < 0.0 { (q - q.round()).abs().powf(-s) } else { 0.0 };
            assert_within(&op, &args, if dtype == DType::F32 { 1.0 } else { 4.0 + s.min(1e3) }, largest_term);
        }
    }
}
