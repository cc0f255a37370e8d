//! Seeded arguments.

use fastrand::Rng;
use primfuse_ir::{DType, Literal};

/// Zeros, poles, the ends of each format, and the places where a formula changes, with their neighbours.
pub fn corners(dtype: DType) -> Vec<Literal> {
    let formats =
        [1e-45, f32::MIN_POSITIVE.into(), f32::MAX.into(), f64::MIN_POSITIVE, f64::MAX, f64::INFINITY];
    let exponentials =
        [87.336_54, 88.722_84, 103.972_08, 708.396_418_532_264, 709.782_712_893_384, 745.133_22];
    let powers = [-1, 0, 1, 7, 8, 15, 17, 23, 24, 31, 32, 40, 48, 50, 52, 53, 63, 125].map(|n| 2f64.powi(n));
    let magnitudes = [&[0.0, 1.5, 3.0, 10.0, f64::NAN][..], &formats, &exponentials, &powers].concat();
    let mut corners = Vec::new();
    for number in magnitudes.into_iter().flat_map(|magnitude| [magnitude, -magnitude]) {
        let bits = Literal::from_f64(dtype, number).bits();
        for neighbour in [-1, 0, 1].map(|step| Literal::from_bits(dtype, bits.wrapping_add_signed(step))) {
            if !corners.contains(&neighbour) {
                corners.push(neighbour);
            }
        }
    }
    corners
}

/// Any bits at all, an integer of any length, or a float of everyday size.
pub fn random(rng: &mut Rng, dtype: DType) -> Literal {
    match rng.u8(..4) {
        0 => Literal::from_bits(dtype, rng.u64(..)),
        _ if dtype.is_int() => Literal::from_i64(dtype, rng.i64(..) >> rng.u32(64 - dtype.bits()..64)),
        _ => Literal::from_f64(dtype, (rng.f64() * 2.0 - 1.0) * (rng.f64() * 14.0 - 4.0).exp2()),
    }
}

pub fn singles(dtype: DType) -> Vec<Literal> {
    let mut rng = Rng::with_seed(1);
    corners(dtype).into_iter().chain((0..40_000).map(|_| random(&mut rng, dtype))).collect()
}

/// `count` pairs that `draw` makes.
pub fn drawn_pairs(dtype: DType, count: usize, draw: impl Fn(&mut Rng) -> [f64; 2]) -> Vec<[Literal; 2]> {
    let mut rng = Rng::with_seed(2);
    (0..count).map(|_| draw(&mut rng).map(|number| Literal::from_f64(dtype, number))).collect()
}

pub fn all_pairs(values: &[Literal]) -> Vec<[Literal; 2]> {
    values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])).collect()
}

/// Every pair of the values that C's and PyTorch's functions single out.
pub fn special_pairs(dtype: DType) -> Vec<[Literal; 2]> {
    let largest = Literal::from_bits(dtype, Literal::from_f64(dtype, f64::INFINITY).bits() - 1).to_f64();
    let smallest = Literal::from_bits(dtype, 1).to_f64();
    let magnitudes = [0.0, smallest, 0.5, 1.0, 2.0, 2.5, 3.0, 1e30, largest, f64::INFINITY, f64::NAN];
    let numbers = magnitudes.into_iter().flat_map(|magnitude| [magnitude, -magnitude]);
    all_pairs(&numbers.map(|number| Literal::from_f64(dtype, number)).collect::<Vec<_>>())
}

pub fn random_pairs(dtype: DType, count: usize) -> Vec<[Literal; 2]> {
    let mut rng = Rng::with_seed(3);
    (0..count).map(|_| [random(&mut rng, dtype), random(&mut rng, dtype)]).collect()
}
