//! The reference evaluator on single elements, against known answers.

use primfuse_ir::DType::*;
use primfuse_ir::evaluate::element;
use primfuse_ir::{Binary, Comparison, DType, Elementwise, Literal, Unary};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn float(op: Elementwise, dtype: DType, operands: &[f64]) -> f64 {
    let operands: Vec<_> = operands.iter().map(|&x| Literal::from_f64(dtype, x)).collect();
    element(&op, &operands, 0).to_f64()
}

fn unary(op: Unary, x: f64) -> f64 {
    float(Elementwise::Unary(op), F64, &[x])
}

fn binary(op: Binary, a: f64, b: f64) -> f64 {
    float(Elementwise::Binary(op), F64, &[a, b])
}

/// Tells signed zeros apart, but not NaNs.
#[track_caller]
fn assert_same<const N: usize>(found: [f64; N], expected: [f64; N]) {
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
}

/// The test vectors published with Random123.
#[test]
fn philox() {
    let cases: [([u32; 6], [u32; 4]); 3] = [
        ([0; 6], [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
        ([u32::MAX; 6], [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]),
        (
            [0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0],
            [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1],
        ),
    ];
    for (input, expected) in cases {
        let input = input.map(|word| Literal::from_bits(I32, word.into()));
        assert_eq!(
            [0, 1, 2, 3].map(|word| element(&Elementwise::Philox, &input, word).bits() as u32),
            expected
        );
    }
}

#[test]
fn integer_corners() {
    use Binary::*;
    let cases = [
        (Add, U8, 200, 100, 44),
        (Mul, I16, 256, 128, -32768),
        (Div, I32, -7, 2, -3),
        (Div, I32, 7, 0, 0),
        (Div, I8, -128, -1, -128),
        (Div, I64, i64::MIN, -1, i64::MIN),
        (Rem, I32, -7, 2, -1),
        (Rem, I32, 7, 0, 7),
        (Rem, I64, i64::MIN, -1, 0),
        (Max, U8, 200, 100, 200),
        (ShiftLeft, I8, 3, 6, -64),
        (ShiftLeft, I64, 1, 64, 0),
        (ShiftRight, I16, -5, 16, -1),
        (ShiftRight, I32, 5, -1, 0),
        (ShiftRight, U8, 255, 1, 127),
        (ShiftRightLogical, I32, -1, 28, 15),
        (ShiftRightLogical, I64, -1, -1, 0),
        (MulHigh, I32, -1, -1, -2),
        (Xor, Bool, 1, 1, 0),
    ];
    for (op, dtype, a, b, expected) in cases {
        let found = element(&Elementwise::Binary(op), &[a, b].map(|x| Literal::from_i64(dtype, x)), 0);
        assert_eq!(found.to_i64(), expected, "{op:?} of {a} and {b} in {dtype}");
    }
}

#[test]
fn float_corners() {
    for op in [Binary::Min, Binary::Max] {
        let pairs = [(NAN, 1.0), (1.0, NAN), (0.0, -0.0), (-0.0, 0.0)];
        assert_same(pairs.map(|(a, b)| binary(op, a, b)), [NAN, NAN, -0.0, 0.0]);
    }
    assert_same([0.5, 1.5, 2.5, -0.5].map(|x| unary(Unary::Round, x)), [0.0, 2.0, 2.0, -0.0]);
    assert_same([-5.5, -4.0, INF].map(|x| binary(Binary::Rem, x, 2.0)), [-1.5, -0.0, NAN]);
    let comparisons = [Comparison::Equal, Comparison::NotEqual, Comparison::Less, Comparison::LessEqual];
    assert_same(
        comparisons.map(|op| float(Elementwise::Compare(op), F32, &[NAN, NAN])),
        [0.0, 1.0, 0.0, 0.0],
    );
}

#[test]
fn fma_rounds_once() {
    // The product is halfway between two floats, and the addend is too small to show in a float64.
    let [factor, addend] = [4097.0, 2f64.powi(-40)];
    assert_eq!(float(Elementwise::Fma, F32, &[factor, factor, addend]), factor * factor + 1.0);
}

#[test]
fn conversions() {
    let to = |dtype, x| float(Elementwise::Convert(dtype), F64, &[x]);
    let min = f64::from(i32::MIN);
    assert_same([-1.9, NAN, 3e9, -INF].map(|x| to(I32, x)), [-1.0, min, min, min]);
    assert_same([-1.0, 257.5, 3e9].map(|x| to(U8, x)), [255.0, 1.0, 0.0]);
    assert_same([-0.0, NAN, 1e-320].map(|x| to(Bool, x)), [0.0, 1.0, 1.0]);
    assert_same([257.0, 257.000001, 257.001].map(|x| to(BF16, x)), [256.0, 258.0, 258.0]);
    let above_a_tie = Literal::from_i64(I64, (1 << 60) + (1 << 36) + 1);
    assert_eq!(above_a_tie.convert(F32).to_i64(), (1 << 60) + (1 << 37));
}

#[test]
fn poles_and_infinities() {
    let points = [0.0, -0.0, -3.0, INF, -INF, NAN];
    assert_same(points.map(|x| unary(Unary::Lgamma, x)), [INF, INF, INF, INF, INF, NAN]);
    assert_same(points.map(|x| unary(Unary::Digamma, x)), [-INF, INF, NAN, INF, NAN, NAN]);
    assert_same(points.map(|x| unary(Unary::Trigamma, x)), [INF, INF, INF, 0.0, NAN, NAN]);
    let pairs = [(1.0, 2.0), (2.5, -3.0), (0.5, 2.0), (2.5, -0.5), (INF, 1.0), (INF, 2.0), (1e300, 0.5)];
    assert_same(pairs.map(|(s, q)| binary(Binary::Zeta, s, q)), [INF, INF, NAN, NAN, 1.0, 0.0, INF]);
}

/// The expected values are mpmath's, at 60 digits.
#[test]
fn special_functions() {
    let close =
        |found: f64, expected: f64| found == expected || (found / expected - 1.0).abs() <= 3.0 * f64::EPSILON;
    let polygammas = [
        (1e-300, -9.999999999999999e+299, INF),
        (0.01, -100.56088545786868, 10001.621213528313),
        (1.0, -0.5772156649015329, 1.6449340668482264),
        (1.4616321449683622, -9.241265521729427e-17, 0.9676722454476212),
        (1.461632, -1.4028186996973047e-07, 0.9676723738209404),
        (2.5, 0.7031566406452432, 0.49035775610023485),
        (11.9, 2.4339335368825377, 0.08766320119000419),
        (100000.0, 11.512920464961896, 1.0000050000166667e-05),
        (1e+300, 690.7755278982137, 1e-300),
        (-0.25, 2.9141391202135276, 18.541879647671607),
        (-1e-20, 1e+20, 1.0000000000000002e+40),
        (-7.5, 2.08009081757942, 9.744766282170433),
        (-100.9, -5.049750846971445, 103.34597725726884),
    ];
    for (x, digamma, trigamma) in polygammas {
        let found = [Unary::Digamma, Unary::Trigamma].map(|op| unary(op, x));
        assert!(close(found[0], digamma) && close(found[1], trigamma), "{found:?} at {x}");
    }
    let zetas = [
        (1.0001, 0.5, 10001.963645377935),
        (1.5, 1.0, 2.612375348685488),
        (3.0, 1.0, 1.2020569031595942),
        (7.0, 30.25, 2.399216283144031e-10),
        (40.0, 50.0, 2.0318602442027246e-68),
        (200.0, 1.5, 6.049899898193749e-36),
        (2.0, 10000000000.0, 1.00000000005e-10),
        (3.0, -2.5, 0.0541020258208637),
        (4.0, -10.3, 128.16988890406645),
        (5.0, -0.1, -99998.25948140945),
    ];
    for (s, q, expected) in zetas {
        let found = binary(Binary::Zeta, s, q);
        assert!(close(found, expected), "{found} at {s} and {q}");
    }
}
