//! Random permutations, and draws from categories.

use primfuse_ir::{Operand, Value, trace};

use super::factory::Blank;
use super::prelude::*;
use super::random::fine_unit;
use super::representation::precision;
use super::scan::cumsum;
use super::search::insertion_points;
use super::sort::{ranked, sort_keys};
use crate::randomness::{Generator, draw, joined};
use crate::shape::replaced;

/// Permutations of these lengths come from a cipher, which is many times faster than a sort.
const ENCIPHERED: [i64; 2] = [1 << 10, 1 << 30];
/// With halves of `side` values, the chances for a pair of positions are off by about `side^(2 - ROUNDS /
/// 2)`.
const ROUNDS: usize = 10;
/// The multipliers of MurmurHash3's finaliser.
const MIXERS: [i64; 2] = [0x85eb_ca6b, 0xc2b2_ae35];
/// More than the numbers that the cipher has beyond the permutation's length.
const LONGEST_WALK: i64 = 1 << 18;

/// A Feistel network, which permutes the numbers below `side²`.
fn encipher(number: Value, side: Value, keys: &[Value]) -> Value {
    let row = number / side;
    let [row, column] = keys.iter().fold([row, number - row * side], |[left, right], &key| {
        let word = (right + key) * MIXERS[0];
        let sum = left + ((word ^ word.shr_logical(15)) * MIXERS[1]).mul_high(side);
        [right, sum.lt(side).select(sum, sum - side)]
    });
    row * side + column
}

/// Each position is enciphered until it is below `n` again: Black and Rogaway's cycle walking. At least two
/// numbers are left over, without which the permutation might always be even.
fn enciphered_order(n: &Size) -> Tensor {
    let (keys, length) = (draw(&[(ROUNDS as i64).into()], |words| words), Tensor::from(n));
    let side = (length * 1.0).sqrt() + 2.0;
    let operands: [Tensor; 3 + ROUNDS] = std::array::from_fn(|number| match number {
        0 => Tensor::iota(DType::I32, n.clone()),
        1 => length.to(DType::I32),
        2 => side.to(DType::I32),
        _ => keys.slice(0, number as i64 - 3, 1, 1),
    });
    let [order] = formula("shuffle", operands, |[position, length, side, keys @ ..]| {
        let walked = trace::repeat_while(
            &[position.min(length - 1), 0.like(position)],
            |state| state[1].equal(0) | (state[0].ge(length) & state[1].lt(LONGEST_WALK)),
            |state| vec![encipher(state[0], side, &keys), state[1] + 1],
        );
        [walked[0]]
    });
    order
}

#[aten(randperm, randperm.generator)]
fn randperm(n: Size, _generator: Generator, #[default(DType::I64)] options: Options) -> Result<Tensor> {
    let blank = Blank::new(vec![n.clone()], options, DType::I64, None)?;
    let dtype = Promotion::Numbers.apply(blank.dtype)?;
    Scalar::of(Tensor::from(&n) - 1).cast(dtype)?;
    if matches!(dtype, DType::F16 | DType::F32) {
        let most = (1 << precision(dtype)) + 1;
        ensure!(!n.exceeds(most), Runtime, "n cannot be greater than {most} for {dtype}");
    }
    if !n.less(ENCIPHERED[0]) && n.less(ENCIPHERED[1]) {
        return Ok(blank.holding(enciphered_order(&n)));
    }
    // The keys have 64 bits, so that a tie hardly ever favours the first.
    let keys = draw(&blank.shape, |[a, b, c, d]| [joined(a, b), joined(c, d)]);
    Ok(blank.holding(ranked(keys, 0, 0, n)))
}

#[aten]
fn multinomial(
    x: Tensor,
    num_samples: Size,
    #[default(false)] replacement: bool,
    _generator: Generator,
) -> Result<Tensor> {
    ensure!(matches!(x.rank(), 1 | 2), Runtime, "the probabilities must have 1 or 2 dims");
    ensure!(x.dtype().is_float(), Runtime, "the probabilities must be floats");
    let (last, categories) = (x.rank() - 1, x.size(x.rank() - 1));
    ensure!(num_samples.exceeds(0), Runtime, "num_samples must be positive");
    let enough = replacement || !num_samples.exceeds(&categories);
    ensure!(enough, Runtime, "without replacement, num_samples cannot exceed the number of categories");
    ensure!(!categories.exceeds(1 << 24), Runtime, "the number of categories cannot exceed 2^24");
    let shape = replaced(&x.shape(), last, &num_samples);
    if last == 1 && x.size(0).equals(0) {
        return Ok(Tensor::full(0, DType::I64, &shape));
    }
    ensure!(categories.exceeds(0), Runtime, "there are no categories");
    require(x.ge(0) & x.lt(f64::INFINITY), || error!(Runtime, "a probability is infinite, NaN or negative"))?;
    let greatest = x.amax(&[last]).to(DType::F64);
    require(greatest.gt(0), || error!(Runtime, "the sum of the probabilities must be positive"))?;
    // Scaling keeps sums and quotients in range, which they are anyway for narrower floats.
    let weight = if x.dtype() == DType::F64 { x / greatest } else { x.to(DType::F64) };
    if replacement || num_samples.equals(1) {
        let totals = cumsum(weight, -1, None)?;
        let level = fine_unit(&shape) * totals.slice(last, categories - 1, 1, 1);
        return Ok(insertion_points(totals, level, true).to(DType::I64));
    }
    // The categories in the order in which they arrive, each after an exponential time at its own rate.
    let time = (-fine_unit(&x.shape()).log() / weight).min(f64::MAX);
    Ok(ranked(sort_keys(x.gt(0).select(time, f64::INFINITY)), last, 0, num_samples))
}
