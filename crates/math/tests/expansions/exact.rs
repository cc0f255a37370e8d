//! The expansions that have no error at all.

use primfuse_ir::DType::{BF16, F32, F64, I8, I16, I32, I64, U8};
use primfuse_ir::{Binary, DType, Elementwise, Literal, evaluate};

use crate::samples::{all_pairs, corners, random_pairs, singles, special_pairs};
use crate::{FLOATS, expanded, identical};

fn assert_exact(op: &Elementwise, args: &[Literal]) {
    let (found, expected) = (expanded(op, args)[0], evaluate::element(op, args, 0));
    assert!(identical(found, expected), "{op:?} of {args:?} is {found}, not {expected}");
}

#[test]
fn integer_division() {
    for dtype in [U8, I8, I16, I32, I64] {
        let random = random_pairs(dtype, 3000);
        // A float quotient goes wrong next to an exact multiple.
        let near_multiples = random.iter().zip([-1, 0, 1].into_iter().cycle()).map(|(&[a, b], step)| {
            let multiple = a.to_i64() - a.to_i64().checked_rem(b.to_i64()).unwrap_or(0);
            [Literal::from_i64(dtype, multiple.wrapping_add(step)), b]
        });
        for args in near_multiples.chain(all_pairs(&corners(dtype))).chain(random.iter().copied()) {
            assert_exact(&Elementwise::Binary(Binary::Div), &args);
        }
        for args in [random_pairs(dtype, 500), extreme_pairs(dtype)].concat() {
            assert_exact(&Elementwise::Binary(Binary::Rem), &args);
        }
    }
}

fn extreme_pairs(dtype: DType) -> Vec<[Literal; 2]> {
    let lowest = -1 << (dtype.bits() - 1);
    all_pairs(&[lowest, -7, -1, 0, 1, 7, !lowest].map(|number| Literal::from_i64(dtype, number)))
}

#[test]
fn fmod() {
    for dtype in FLOATS {
        let near_denormals = corners(dtype).into_iter().filter(|corner| corner.to_f64().abs() < 1e-37);
        let tiny_divisors = near_denormals.cycle().zip(singles(dtype)).take(1000).map(|(b, a)| [a, b]);
        for args in tiny_divisors.chain(special_pairs(dtype)).chain(random_pairs(dtype, 5000)) {
            assert_exact(&Elementwise::Binary(Binary::Rem), &args);
        }
    }
}

#[test]
fn conversions() {
    for (from, to) in [(F32, BF16), (F32, I64), (F64, I64), (I64, F32), (I64, F64)] {
        for x in singles(from) {
            assert_exact(&Elementwise::Convert(to), &[x]);
        }
    }
}

#[test]
fn conversions_round_once_and_to_even() {
    for (to, precision) in [(F32, 24), (F64, 53)] {
        for top in precision..63 {
            let ties = [1, 3].map(|halves| (1 << top) + (halves << (top - precision)));
            for near_tie in ties.into_iter().flat_map(|tie| [tie, -tie]).flat_map(|tie| tie - 1..=tie + 1) {
                assert_exact(&Elementwise::Convert(to), &[Literal::from_i64(I64, near_tie)]);
            }
        }
    }
    for high in [0, 1, 0x3f80, 0x3f81, 0x7f7f, 0x7f80, 0x7fff, 0x8000, 0xbf81, 0xff7f, 0xffff] {
        for low in [1, 0x7fff, 0x8000, 0x8001] {
            assert_exact(&Elementwise::Convert(BF16), &[Literal::from_bits(F32, high << 16 | low)]);
        }
    }
}

/// The known answers that Random123 publishes.
#[test]
fn philox() {
    let known: [([u64; 6], [u64; 4]); 3] = [
        ([0; 6], [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
        ([0xffffffff; 6], [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]),
        (
            [0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0],
            [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1],
        ),
    ];
    let word = |bits| Literal::from_bits(I32, bits);
    for (counter_and_key, answer) in known {
        assert_eq!(expanded(&Elementwise::Philox, &counter_and_key.map(word)), answer.map(word));
    }
}
